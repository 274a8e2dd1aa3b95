"""The aggregator's visit to a collection."""

import contextlib

from secure_agg._parties.collected.agreement import Agreement
from secure_agg._parties.credentials import Credentials
from secure_agg._parties.recording_aggregator import RecordingAggregator
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.checks import reading
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.rounds import sealed, stored
from secure_agg_crypto.rounds.messages import ProtocolRun, Request
from secure_agg_crypto.terms.terms import Terms, describe_terms
from secure_agg_crypto.vectors.packing import Buffer


def release(
    terms: Terms,
    request: Buffer,
    *,
    roster: StrPath,
    key: StrPath,
    state: StrPath | None = None,
    passphrase: str | None = None,
) -> bytes:
    """The aggregator's answer to a closed `Collection`. It releases each name once.

    >>> terms, roster = sa.Terms(0, name="cases in May", max_input=1000), "roster.toml"
    >>> with sa.Collection(terms, roster=roster, key="hub.key") as collection:
    ...     for name in collection.missing:
    ...         receipt = collection.add(sa.submit(terms, 7, roster=roster, key=f"{name}.key"))
    ...     collection.close()
    ...     collection.receive(sa.release(terms, collection.request(), roster=roster, key="auditor.key"))
    >>> collection.result.value.item()
    21

    Args:
        terms: The aggregator's own copy of the agreed terms.
        request: What `Collection.request` returned, in any buffer such as an mmap.
        roster: The roster file.
        key: The aggregator's key file.
        state: The folder of its record. By default the key file's path with `.state` added.
        passphrase: For a key file that has one.

    Returns:
        Bytes for `Collection.receive`. The same request gives the same bytes.

    Raises:
        InputError: A file or setting is unusable.
        ProtocolError: The request is damaged, is for other terms, holds too few submissions, or asks
            for another set under a name that was already released.
    """  # noqa: E501
    own = Credentials.load("aggregator", roster, key, passphrase)
    return bytes(sealed_release(Agreement(terms, own), request, state))


def sealed_release(agreement: Agreement, request: Buffer, state: StrPath | None) -> Buffer:
    """What `release` returns, left in scratch."""
    terms, own = agreement.terms, agreement.own
    _, asked = agreement.sealer.open(sealed.Kind.REQUEST, request, [SERVER])
    with reading("the request"):
        protocol = agreement.cohort.accept(asked.header["protocol"])
        context = agreement.context_at_aggregator(protocol, asked.header["starting_model"])
        requests, guessed = sealed.unbundle(asked), set(asked.header["guessed"])
    if context.protocol != protocol.description:
        raise ProtocolError("the server would release a smaller sum than the terms' noise is for")
    run = ProtocolRun(protocol, context, agreement.cohort)
    with contextlib.closing(RoundRecord(own.default_state if state is None else state)) as record:
        own.warn_if_forgetful(record)
        visit = f"{context.round_id}/{asked.digest().hex()}"
        if (earlier := record.answer_to(visit, 0, b"")) is not None:
            return earlier
        side = RecordingAggregator(own, record, describe_terms(terms))

        def answer(message: Message) -> Message:
            return side.answer(Request(message=message, run=run)).message or Message(b"")

        replies = stored.run_aggregator(protocol, context, requests, guessed, answer)
        names = [stored.name_of(message) for message in requests[: len(replies)]]
        reply = sealed.bundle({"requests": names}, replies)
        sent = agreement.sealer.seal(sealed.Kind.RELEASE, SERVER, reply)
        return record.keep_answer(visit, 0, b"", sent)
