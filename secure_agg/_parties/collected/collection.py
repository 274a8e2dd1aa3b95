"""The server of a collection.

Its whole state is on disk: the submissions as they came, whether it is closed, and the aggregator's
releases. The result is worked out from those by the ordinary server, as often as it is asked for.
"""

import hashlib
import logging
import math
import threading
import weakref
from collections.abc import Container, Iterator, Mapping
from typing import Any, Self

from secure_agg._parties.collected.agreement import Agreement, CollectedRound
from secure_agg._parties.credentials import Credentials
from secure_agg._parties.opened_round import OpenedRound
from secure_agg._records.collection_store import CollectionStore
from secure_agg._records.server_record import ServerRecord
from secure_agg_crypto.checks import check_integer, reading
from secure_agg_crypto.errors import InputError, Party, ProtocolError, TooFewClientsError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.evidence import Evidence
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds import buffers, sealed, stored
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.rounds.sealed import Kind
from secure_agg_crypto.terms.terms import Terms
from secure_agg_crypto.vectors.packing import Buffer

_HEADER_BYTES = 2**12
"""Room in a message for what stands beside one upload, or beside one client's verdict."""
_NAMES_SHOWN = 10
_MESSAGES_HELD = 4
"""While it adds up: a release, the last upload, and the next both sealed and open."""
_RESULT_BYTES = 8
"""For each value: the result, and a copy in the dtypes of the terms."""
log = logging.getLogger("secure_agg")


class Collection(Secret):
    """The server's side of a sum whose members submit whenever they like.

    It opens the collection of this name, or reopens it from the state folder. Leaving a `with`
    block does not close it.

    >>> terms, roster = sa.Terms(0, name="cases in May", max_input=1000), "roster.toml"
    >>> setting = {"roster": roster, "protocol": "all-or-nothing"}
    >>> with sa.Collection(terms, key="hub.key", **setting) as collection:
    ...     for name in collection.missing:
    ...         receipt = collection.add(sa.submit(terms, 7, key=f"{name}.key", **setting))
    ...     collection.close()
    >>> collection.result.value.item()
    21

    Args:
        terms: The agreed terms, which need a name.
        roster: The roster file. All of its clients may submit.
        key: The server's key file.
        state: The folder of the submissions and the record. By default the key file's path with
            `.state` added.
        passphrase: For a key file that has one.
        protocol: A protocol, or its name. By default "two-server" if the roster has an aggregator,
            and otherwise "all-or-nothing".
        broadcast: With `updates`, the starting model that all parties hold.

    Raises:
        InputError: A file or setting is unusable, the protocol needs more than one message, the
            folder holds submissions under this name for other terms, or the disk is too small.

    With `updates`, every party but the aggregator gives the same `broadcast`. Messages may be taken
    in as any buffer, but `submit` and `release` return bytes, which are in memory.
    """

    def __init__(
        self,
        terms: Terms,
        *,
        roster: StrPath,
        key: StrPath,
        state: StrPath | None = None,
        passphrase: str | None = None,
        protocol: Protocol | str | None = None,
        broadcast: Any = None,
    ) -> None:
        own = Credentials.load("server", roster, key, passphrase)
        self._agreement = Agreement(terms, own)
        self._round = CollectedRound(self._agreement, protocol, broadcast)
        self._names = [str(name) for name in self._agreement.cohort.names]
        self._state = own.default_state if state is None else state
        self._store = CollectionStore(self._state, self._round.plan.task)
        weakref.finalize(self, self._store.close)
        self._store.bind(terms.name, self._round.context.digest)
        self._lock = threading.RLock()
        self._outcome: Result | bytes | None = None
        """The result, or the request that it waits for."""
        self._releases_seen = 0
        self._rejected: dict[str, str] = {}
        """Why each submission that has a receipt is left out, as far as the releases tell."""
        self._check_room()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Nothing is held back from the disk, so there is nothing to finish."""

    @property
    def missing(self) -> tuple[str, ...]:
        """The names of the clients that have not submitted."""
        present = self._store.submissions()
        return tuple(name for client, name in enumerate(self._names) if client not in present)

    @property
    def result(self) -> Result | None:
        """None until the collection is closed, and any aggregator has released it."""
        outcome = self._progress()
        return outcome if isinstance(outcome, Result) else None

    def add(self, submission: Buffer) -> bytes:
        """Stores a submission. Adding it again changes nothing.

        Args:
            submission: What `submit` returned, in any buffer such as an mmap.

        Returns:
            A receipt for its sender, as JSON that the server has signed. The submission is on the
            disk by then. The aggregator may yet reject it, as for a failed proof: the result's
            `report.reasons` then says so.

        Raises:
            ProtocolError: It is damaged, foreign, stale, late or too large. Nothing has changed.
            InputError: The state folder cannot be written.
        """
        submission = self._taken(Kind.SUBMISSION, submission)
        client, counter = self._read_submission(submission, trying=True)[:2]
        digest = hashlib.sha256(submission).hexdigest()
        try:
            kept = self._store.add(client, counter, digest, submission)
        except ProtocolError as error:
            raise self._refusal(client, error) from None
        fields = {"member": self._names[client], "counter": counter, "submission": digest}
        return self._signed("receipt", fields | {"time": kept.time}).text

    def close(self) -> None:
        """Takes no more submissions, for good.

        Raises:
            TooFewClientsError: Too few have submitted. The collection stays open.
        """
        clients = len(self._names)
        try:
            self._store.mark_closed(self._round.protocol.clients_needed(clients), clients)
        except TooFewClientsError as error:
            missing = self.missing
            more = " and more" * (len(missing) > _NAMES_SHOWN)
            error.add_note(f"it stays open for {', '.join(missing[:_NAMES_SHOWN])}{more}")
            raise

    def request(self) -> bytes | None:
        """Returns what the aggregator must pass to `release`, or None if nothing is needed of it.

        Raises:
            InputError: The collection is still open.
            TooFewClientsError: The aggregator has rejected too many submissions.
        """
        if (outcome := self._progress()) is None:
            raise InputError("the collection is still open; close it first")
        return outcome if isinstance(outcome, bytes) else None

    def receive(self, reply: Buffer) -> None:
        """Takes the aggregator's answer. Taking it again changes nothing.

        Args:
            reply: What `release` returned, in any buffer such as an mmap.

        Raises:
            ProtocolError: It is damaged or foreign. Nothing has changed.
            InputError: The collection is still open.
            TooFewClientsError: The aggregator has rejected too many submissions.
        """
        reply = self._taken(Kind.RELEASE, reply)
        fresh = self._read_release(reply)
        if self._store.closed_at() is None:
            raise InputError("the collection is still open; close it first")
        with self._lock:
            known = self._replies()
            if fresh.keys() <= known.keys():
                return
            try:
                self._outcome = self._run(fresh | known)
            except (TooFewClientsError, InputError):  # The reply is sound, and is the last word.
                self._outcome = None
                self._store.add_release(hashlib.sha256(reply).hexdigest(), reply)
                raise
            self._store.add_release(hashlib.sha256(reply).hexdigest(), reply)

    def _check_room(self) -> None:
        """Members may come one at a time or not at all, so only the sum's own room is a must."""
        size, leaves = self._round.upload_bytes, self._agreement.terms.like.leaves
        result = _RESULT_BYTES * sum(math.prod(leaf.shape) for leaf in leaves)
        temporary = self._round.working_bytes + _MESSAGES_HELD * size + result
        self._store.check_room("this collection", 0, temporary)
        if not self._store.closed_at():
            awaited = len(self.missing) + self._round.protocol.uses_aggregator
            try:
                self._store.check_room("the rest of this collection", awaited * size, temporary)
            except InputError as error:
                log.warning("%s", error)

    def _taken(self, kind: Kind, data: Buffer) -> Buffer:
        self._admit(kind, data)
        return buffers.readable(data, kind.words)

    def _signed(self, kind: Any, fields: dict[str, Any]) -> Evidence:
        own = self._agreement.own
        return Evidence.signed(kind, self._agreement.stated() | fields, own.identity, own.name)

    def _limit(self, kind: Kind) -> int:
        """The most bytes that a message to this server may have."""
        payload = self._round.protocol.max_payload(self._round.context)
        headers = len(self._names) + 3 if kind is Kind.RELEASE else 1
        return sealed.sealed_size(headers * _HEADER_BYTES + payload * (kind is not Kind.QUESTION))

    def _senders(self, kind: Kind) -> Container[int]:
        """Only a client submits, and only the aggregator releases."""
        members = self._agreement.own.roster.members.keys()
        if kind is Kind.SUBMISSION:
            return range(len(self._names))
        return members & {AGGREGATOR} if kind is Kind.RELEASE else members - {SERVER}

    def _admit(self, kind: Kind, head: Buffer) -> sealed.Prelude:
        prelude = self._agreement.sealer.prelude(kind, head, self._senders(kind))
        _, size = buffers.head_of(head, 0, kind.words)
        if max(prelude.size, size) > (limit := self._limit(kind)):
            raise ProtocolError(f"this is too large for {kind.words}: the limit is {limit:,} bytes")
        return prelude

    def _read_submission(self, data: Buffer, *, trying: bool) -> tuple[int, int, Message]:
        """With `trying`, the upload is put to a server, so that the close will not refuse it."""
        senders, protocol = self._senders(Kind.SUBMISSION), self._round.protocol
        client, content = self._agreement.sealer.open(Kind.SUBMISSION, data, senders)
        try:
            with reading("its content"):
                most = 2**32 * protocol.allows_replacement
                for name, ours in self._round.described().items():
                    if content.header[name] != ours:
                        other = f"it was made with another {name.replace('_', ' ')}"
                        own = f"; this collection's is {protocol.name}" * (name == "protocol")
                        raise ProtocolError(other + own)
                counter = check_integer(
                    "its counter", content.header["counter"], least=0, most=most
                )
                (upload,) = sealed.unbundle(content)
            if trying:
                keys = self._agreement.cohort.keyring(SERVER, self._agreement.own.identity)
                role = stored.upload_stage(protocol, self._round.context, keys)
                try:
                    role.receive(client, upload)
                except ProtocolError:
                    raise role.faults[client] from None
        except ProtocolError as error:
            raise self._refusal(client, error) from None
        return client, counter, upload

    def _refusal(self, client: int, error: ProtocolError) -> ProtocolError:
        who = Party(self._names[client])
        return ProtocolError("the submission of ", who, " is refused: ", *error.parts)

    def _read_release(self, data: Buffer) -> dict[str, Message]:
        _, content = self._agreement.sealer.open(Kind.RELEASE, data, self._senders(Kind.RELEASE))
        with reading("the aggregator's release"):
            return dict(zip(content.header["requests"], sealed.unbundle(content), strict=True))

    def _replies(self) -> dict[str, Message]:
        releases = (self._read_release(self._store.read(x)) for x in self._store.releases())
        return {name: reply for release in releases for name, reply in release.items()}

    def _progress(self) -> Result | bytes | None:
        """Another process may have closed the collection, or taken a release."""
        with self._lock:
            if not isinstance(self._outcome, Result) and self._store.closed_at():
                releases = len(self._store.releases())
                if self._outcome is None or releases != self._releases_seen:
                    self._outcome, self._releases_seen = self._run(self._replies()), releases
            return self._outcome

    def _uploads(self) -> Iterator[tuple[int, Message]]:
        for kept in self._store.submissions().values():
            client, _, upload = self._read_submission(self._store.read(kept.digest), trying=False)
            yield client, upload

    def _run(self, replies: Mapping[str, Message]) -> Result | bytes:
        collected, own = self._round, self._agreement.own
        keys, unrecorded = (
            collected.plan.cohort.keyring(SERVER, own.identity),
            ServerRecord(None, None),
        )
        missing = set(self.missing)

        def note_drop(name: object, reason: str) -> None:
            if name not in missing and name not in self._rejected:
                self._rejected[str(name)] = reason
                log.warning("%s dropped: %s", name, reason)

        planned = collected.content, collected.plan, collected.opening
        opened = OpenedRound(*planned, keys, unrecorded, on_drop=note_drop)
        with opened.recording():
            requests = stored.run_server(opened.side, collected.context, self._uploads(), replies)
        if requests is None and (result := opened.side.result):
            if self._store.mark_recorded():
                record = ServerRecord(None, self._state)
                record.begin(collected.plan, collected.content.arrays)
                record.succeeded(result.report)
            return result
        asked = requests or []
        guessed = [i for i, message in enumerate(asked) if stored.name_of(message) not in replies]
        content = sealed.bundle(collected.described() | {"guessed": guessed}, asked)
        return bytes(self._agreement.sealer.seal(Kind.REQUEST, AGGREGATOR, content))
