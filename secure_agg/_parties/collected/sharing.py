"""What passes between a collection's server and its members beside the submissions.

A member asks, with a question that proves who it is. The aggregator then gets the server's request,
and a contributor the signed result. Each answer is sealed for the one who asked.
"""

import contextlib
import hashlib
from typing import Any, NamedTuple

import numpy as np

from secure_agg._parties.collected.agreement import Agreement, digest_of_tensors, round_id_of
from secure_agg._parties.collected.collection import Collection
from secure_agg._parties.credentials import Credentials
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.checks import reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.evidence import Evidence
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.rounds.broadcasts import read_result, shared_result
from secure_agg_crypto.rounds.carried import CarriedMessage
from secure_agg_crypto.rounds.plan import read_json
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.rounds.revisions import REVISION
from secure_agg_crypto.rounds.sealed import Kind, Prelude
from secure_agg_crypto.structure.labelling import Labelled
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer

EXCLUDED = "excluded"
"""In a signed result, the patterns of the tensors that a file may hold unsigned."""
REJECTED = "rejected"
"""In a signed result, why each absent member that holds a receipt is left out."""


class ServedCollection(Collection):
    """A collection, with what a transport and the command line need of it besides."""

    _shared: list[Buffer] | None = None

    @property
    def agreement(self) -> Agreement:
        return self._agreement

    @property
    def protocol_name(self) -> str:
        return self._round.protocol.name

    @property
    def closed_at(self) -> str | None:
        return self._store.closed_at()

    @property
    def state(self) -> StrPath:
        return self._state

    def limit(self, kind: Kind) -> int:
        """The most bytes that a submission, a release or a question may have."""
        return self._limit(kind)

    def admit(self, kind: Kind, head: Buffer) -> Prelude:
        """From a message's first `PRELUDE_BYTES`: who sent it, and a size within the limit."""
        return self._admit(kind, head)

    def add_sealed(self, submission: Buffer) -> Buffer:
        """Like `add`, with the receipt sealed for its owner."""
        receipt = self.add(submission)
        sender = self._admit(Kind.SUBMISSION, submission).sender
        return self._agreement.sealer.seal(Kind.RECEIPT, sender, CarriedMessage({}, [receipt]))

    def has_release(self, reply: Buffer) -> bool:
        return self._read_release(reply).keys() <= self._replies().keys()

    def asker(self, question: Buffer) -> int:
        self._admit(Kind.QUESTION, question)
        return self._agreement.sealer.open(Kind.QUESTION, question, self._senders(Kind.QUESTION))[0]

    def published(self, result: Result) -> Result:
        """All of the result that is signed and shared."""
        return result

    def signed_result(self) -> Evidence:
        """Ties the result's digest to the terms, and to each contributor's submission."""
        if (result := self.result) is None:
            raise InputError("the collection has no result yet")
        kept = {self._names[client]: x.digest for client, x in self._store.submissions().items()}
        fields = {
            "protocol": self.protocol_name,
            "time": self.closed_at,
            "contributors": {str(name): kept[str(name)] for name in result.report.included},
            "absent": list(result.report.dropped),
            "result": result_digest(self.published(result).value),
        }
        optional = {
            EXCLUDED: list(self._agreement.terms.exclude or ()),
            REJECTED: {str(x): why for x, why in result.report.reasons.items() if x in kept},
        }
        return self._signed("result", fields | {name: x for name, x in optional.items() if x})

    def result_for(self, client: int) -> Buffer:
        """The signed result, sealed for a client that is in it."""
        evidence, result = self.signed_result(), self.result
        if result is None or client < 0 or self._names[client] not in result.report.included:
            raise ProtocolError("the result is shared only with the clients that are in it")
        with self._lock:  # One copy serves every member.
            self._shared = shared = self._shared or shared_result(self.published(result))(REVISION)
        scratch.check_room(sum(map(len, shared)), "sharing the result")
        content = CarriedMessage({}, [evidence.text, *shared])
        return self._agreement.sealer.seal(Kind.RESULT, client, content)


class SharedResult(NamedTuple):
    value: Any
    labels: Labelled | None
    evidence: Evidence


def question(agreement: Agreement) -> Buffer:
    return agreement.sealer.seal(Kind.QUESTION, SERVER, CarriedMessage({}, []))


def open_receipt(agreement: Agreement, data: Buffer) -> bytes:
    """The receipt in what `add_sealed` returned."""
    _, content = agreement.sealer.open(Kind.RECEIPT, data, [SERVER])
    with reading("the receipt"):
        return bytes(content.parts[0])


def open_result(agreement: Agreement, data: Buffer) -> SharedResult:
    """Checks that the server has signed this very value, for this collection."""
    _, content = agreement.sealer.open(Kind.RESULT, data, [SERVER])
    with reading("the server's result"):
        text, described, raw = content.parts
        value, labels = read_result(read_json(described), raw, agreement.terms.like)
        found = result_digest(value)
    evidence = Evidence.read(bytes(text), agreement.own.roster.server)
    expected = agreement.stated() | {"result": found}
    if evidence.kind != "result" or any(evidence.fields[k] != x for k, x in expected.items()):
        raise ProtocolError("the server's signature is for another result or collection")
    return SharedResult(value, labels, evidence)


def keep_evidence(text: bytes, own: Credentials, state: StrPath | None) -> Evidence:
    """Puts a receipt or a signed result in a client's record, if it is about its own submission."""
    evidence = Evidence.read(text, own.roster.server)
    fields = evidence.fields
    round_id = round_id_of(fields["name"])
    named = (
        fields["contributors"]
        if evidence.kind == "result"
        else {fields["member"]: fields["submission"]}
    )
    with contextlib.closing(RoundRecord(own.default_state if state is None else state)) as record:
        made, digest = record.digests(round_id), named.get(own.name)
        if digest is None or digest not in made:
            raise ProtocolError(f"the {evidence.kind} is for no submission in this member's record")
        record.keep_evidence(round_id, text)
        entries = Entries(record)
        entry = entries.last_upload_in(round_id)
        if entry and evidence.kind == "receipt" and digest == made[-1]:
            entries.advance(entry, ("submission made", "replacement made"), "submitted")
        if entry and evidence.kind == "result":
            outcome = "included" if digest == made[-1] else "included, with an earlier submission"
            entries.update(entry, outcome=outcome, contributors=list(named))
    return evidence


def receipt_on_record(submission: Buffer, name: str, state: StrPath) -> Evidence | None:
    """The receipt for these very bytes, if the client has kept one."""
    digest = hashlib.sha256(submission).hexdigest()
    with contextlib.closing(RoundRecord(state)) as record:
        own = [text for round_id, text in record.evidence() if round_id == round_id_of(name)]
    return next((x for x in map(Evidence.read, own) if x.fields.get("submission") == digest), None)


def result_digest(value: Any) -> str:
    """What a signed result states: the digest of its tensors, each under its path."""
    form, arrays = Structure.of_broadcast(value)
    paths = (leaf.path for leaf in form.leaves)
    return digest_of_tensors(dict(zip(paths, map(np.asarray, arrays), strict=True)))
