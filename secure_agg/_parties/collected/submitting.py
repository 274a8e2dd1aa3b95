"""A client's one message.

The record holds each submission, under its counter, before the bytes leave. Beside it stand the
context and a keyed hash of the input, so asking again gives the same bytes or an error, and never
a second upload under the same masks.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from secure_agg._parties.client_driver import ClientDriver, ClientSetup
from secure_agg._parties.collected.agreement import Agreement, CollectedRound
from secure_agg._parties.consent import MemberConsent
from secure_agg._parties.credentials import Credentials
from secure_agg._parties.input_hashes import HASH_PREFIX, keyed_hash, released_hash
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.checks import check_flag
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.errors import InputError, Option, Party, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds import sealed, stored
from secure_agg_crypto.rounds.arrays import CallbackWork, read_input, read_records
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening, Request, StepValues
from secure_agg_crypto.rounds.policy import Policy
from secure_agg_crypto.rounds.steps import Contribution, SitOutError
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms.terms import Terms, schemes_of
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer

log = logging.getLogger("secure_agg")


def submit(
    terms: Terms,
    value: Any,
    *,
    roster: StrPath,
    key: StrPath,
    state: StrPath | None = None,
    passphrase: str | None = None,
    policy: Policy | None = None,
    protocol: Protocol | str | None = None,
    broadcast: Any = None,
    replace: bool = False,
) -> bytes:
    """Makes a client's submission to a `Collection`. It needs no connection.

    >>> terms = sa.Terms(0, name="cases in May", max_input=1000)
    >>> own = {"roster": "roster.toml", "key": "north.key"}
    >>> sa.submit(terms, 12, **own) == sa.submit(terms, 12, **own)
    True

    Args:
        terms: The agreed terms, which need a name.
        value: This client's value, or its `Weighted` if the terms have weights.
        roster: The roster file.
        key: This client's key file.
        state: The folder of its record. By default the key file's path with `.state` added.
            Warning: with a lost or restored folder, a second submission can reveal both inputs'
            difference.
        passphrase: For a key file that has one.
        policy: This client's privacy budget and other limits. The terms count as approved, unless
            it lists others.
        protocol: A protocol, or its name. By default "two-server" if the roster has an aggregator,
            and otherwise "all-or-nothing".
        broadcast: With `updates`, the starting model that all parties hold.
        replace: Correct an earlier submission, which two-server and prio3 allow. Each replacement
            is charged to the privacy budget.

    Returns:
        Bytes that only the server can read, and so are safe to mail. The same value gives the same
        bytes again, as do any `Records` of the same count.

    Raises:
        InputError: A file or setting is unusable, the value does not fit, or another value was
            already submitted.
        ProtocolError: The policy refuses, or this name was used in another round.
    """
    own = Credentials.load("clients", roster, key, passphrase)
    made = sealed_submission(
        terms,
        value,
        own,
        state,
        policy=policy,
        protocol=protocol,
        broadcast=broadcast,
        replace=replace,
    )
    return bytes(made)


def sealed_submission(
    terms: Terms,
    value: Any,
    own: Credentials,
    state: StrPath | None,
    *,
    policy: Policy | None,
    protocol: Protocol | str | None,
    broadcast: Any,
    replace: bool,
) -> Buffer:
    """What `submit` returns, left in scratch."""
    agreement = Agreement(terms, own)
    collected = CollectedRound(agreement, protocol, broadcast)
    if check_flag("replace", replace) and not collected.protocol.allows_replacement:
        raise InputError(
            *(Option("replace"), f" cannot go with the {collected.protocol.name} protocol, "),
            "where two submissions would reveal their difference; collect under a new name",
        )
    if value is None:
        raise InputError("there is no value to submit")
    consent = MemberConsent(Policy() if policy is None else policy, own.input_key, strict=True)
    if consent.policy.terms is None:
        consent.policy = dataclasses.replace(consent.policy, terms=[terms])
    round_id, context = collected.plan.round_id, collected.context.digest
    with contextlib.closing(RoundRecord(own.default_state if state is None else state)) as record:
        own.warn_if_forgetful(record)
        earlier = record.requests_answered(round_id)
        if earlier and not earlier[-1].startswith(context):
            raise ProtocolError(
                f"this member already submitted to {terms.name!r} with other terms, or another "
                "roster, protocol or starting model; two sums can reveal their difference, so "
                "collect under a new name"
            )
        size, start = collected.upload_bytes, sum(map(len, collected.opening.public))
        kept_bytes = size if replace or not earlier else 0
        record.check_room("submitting", kept_bytes, collected.working_bytes + 2 * (size + start))
        driver = _driver(agreement, collected, consent, value, record)
        work = driver.workload
        if earlier and not replace:
            known = earlier[-1].removeprefix(context)
            hashed = keyed_hash if known.startswith(HASH_PREFIX.encode()) else released_hash
            if known != hashed(own.input_key(), work.compared(value, Party(own.name))).encode():
                raise _changed(terms.name, collected.protocol)
            if schemes_of(terms).sampled:
                log.warning(
                    "%r: these are the bytes of the earlier submission, whatever the records now "
                    "hold; only their count is compared",
                    terms.name,
                )
            return record.answer_to(round_id, len(earlier) - 1, earlier[-1]) or b""
        upload = _upload(driver, collected)
        message = sealed.bundle(collected.described() | {"counter": len(earlier)}, [upload])
        submission = agreement.sealer.seal(sealed.Kind.SUBMISSION, SERVER, message)
        about = (
            context + keyed_hash(own.input_key(), work.compared(value, Party(own.name))).encode()
        )
        try:
            kept = record.keep_answer(round_id, len(earlier), about, submission)
        except ProtocolError:
            driver.close("not submitted: another process was first")
            raise _changed(terms.name, collected.protocol) from None
        record.keep_digest(round_id, len(earlier), kept)
        driver.close("replacement made" if earlier else "submission made")
        return kept


class _Work(CallbackWork):
    inputs: Sequence[Array] = ()
    """What went into the upload."""

    def step(self, *arguments: Any, **named: Any) -> Contribution:
        contribution = super().step(*arguments, **named)
        self.inputs = contribution.inputs
        return contribution

    def compared(self, value: Any, who: Party) -> list[Array]:
        """The same under equal terms, whatever the order of their keys. A weight stays last."""
        if schemes_of(self.terms).sampled:  # Only a sample is ever read.
            return [np.array(read_records(value, who).count)]
        inputs = self.inputs or read_input(self.terms, value, who)
        places = self.terms.like.places_by_key()
        return [*(inputs[i] for i in places), *inputs[len(places) :]]


def _driver(
    agreement: Agreement,
    collected: CollectedRound,
    consent: MemberConsent,
    value: Any,
    record: RoundRecord,
) -> ClientDriver[_Work]:
    def accept(cohort: Cohort, described: Any, opening: Opening) -> _Work:
        work = _Work(lambda _: value, cohort, described, opening)
        work.use_encoding(ArrayEncoding(work.terms, len(cohort), by_key=True))
        return work

    own, opening = agreement.own, collected.opening
    setup = ClientSetup(own.name, own.identity, consent, lambda _: agreement.cohort)
    opening = dataclasses.replace(opening, public=[scratch.joined(opening.public)])
    driver = ClientDriver(setup, opening, accept, record)
    driver.claimed = True  # The counter's place in the record does that: only one can take it.
    return driver


def _upload(driver: ClientDriver[_Work], collected: CollectedRound) -> Message:
    driver.agree()
    client = driver.plan.cohort.number_of(driver.name)
    invitation = stored.upload_stage(collected.protocol, collected.context).request(client)
    try:
        reply = driver.answer(Request(values=StepValues(0, b"", b""), message=invitation))
    except SitOutError:
        driver.close("not included: it sat this round out")
        raise InputError(
            "this input is unchanged since its last upload, and ",
            *(Option("skip_unchanged"), " keeps it from being submitted"),
        ) from None
    return reply.message or Message(b"")


def _changed(name: str, protocol: Protocol) -> InputError:
    found = f"this member already submitted another value to {name!r}"
    if protocol.allows_replacement:
        return InputError(f"{found}; to correct it, give ", Option("replace", True))
    return InputError(
        f"{found}, and under {protocol.name} a second would reveal their difference. Submit the "
        "first value again to get its bytes, or collect under a new name"
    )
