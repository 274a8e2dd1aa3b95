"""The public facts of a round, from which each party builds every context hash for itself."""

import functools
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from secure_agg_crypto.checks import check_integer, reading
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.context import Claim, Context
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening, ProtocolRun
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Layout, Ring, Segment

MAX_JSON_BYTES = 2**26
MAX_VECTOR_BYTES = 2**36
COLLECTED = -1
"""The number of a collection's round. No server can open a live round with it."""


@dataclass(frozen=True)
class RoundPlan:
    cohort: Cohort
    protocol: Protocol
    task: bytes
    round: int
    attempt: bytes
    content: bytes = b""
    """A hash of the opening: the terms or the computation, and the public values."""

    @classmethod
    def opened(cls, cohort: Cohort, protocol: Protocol, opening: Opening, derived: bytes) -> Self:
        parts = [opening.announcement], [opening.computation], opening.public
        content = opening.agreed or digest(Label.CONTENT, derived, *map(hash_of, parts))
        return cls(cohort, protocol, opening.task, opening.round, opening.attempt, content)

    @property
    def round_id(self) -> str:
        return Opening(self.task, self.round, self.attempt, b"").round_id

    @property
    def title(self) -> str:
        """For a log."""
        return "the collection" if self.round == COLLECTED else f"round {self.round}"

    def context(self, step: int, secure: SumSpec, broadcasts: bytes) -> Context:
        """`broadcasts` is the `chain` of all that was broadcast up to this step."""
        claims = secure.claims(self.protocol.name) if self.protocol.proves_inputs else ()
        return self.context_with(claims, step, secure, broadcasts)

    def context_with(
        self, claims: tuple[Claim, ...], step: int, secure: SumSpec, broadcasts: bytes
    ) -> Context:
        context = Context(
            protocol=self._description,
            clients=len(self.cohort),
            layout=secure.layout,
            roster=self.cohort.digest,
            task=self.task,
            attempt=self.attempt,
            round=self.round,
            run=step,
            tensors=secure.tensors,
            computation=self.content,
            broadcast=broadcasts,
            claims=claims,
        )
        self.protocol.check_context(context)
        return context

    @functools.cached_property
    def _description(self) -> str:
        return self.protocol.description


def hash_of(buffers: Iterable[Buffer]) -> bytes:
    hashed = hashlib.sha256()
    for buffer in buffers:
        hashed.update(buffer)
    return hashed.digest()


def chain(broadcasts: bytes, broadcast_hash: bytes) -> bytes:
    """Adds a step's broadcast to the hash of the earlier ones, which starts empty."""
    return digest(Label.CONTENT, broadcasts, broadcast_hash)


def read_json(data: Buffer) -> Any:
    if len(data) > MAX_JSON_BYTES:
        raise InputError(f"it is over the limit of {MAX_JSON_BYTES} bytes")
    return json.loads(bytes(data))


def describe_run(run: ProtocolRun) -> bytes:
    """What the aggregator needs for the context, beside its own roster."""
    context, hashes = run.context, ("task", "attempt", "tensors", "computation", "broadcast")
    fields = {name: getattr(context, name).hex() for name in hashes}
    layout = [(s.ring.modulus, s.length, s.largest) for s in context.layout]
    fields |= {"protocol": context.protocol, "round": context.round, "run": context.run}
    if context.claims:
        fields["claims"] = context.claims
    if run.cohort is not None and run.cohort.is_sample:
        fields["cohort"] = run.cohort.names
    return json.dumps({**fields, "layout": layout}).encode()


def read_run(data: Buffer, roster: Roster) -> ProtocolRun:
    with reading("the server's context"):
        fields = read_json(data)
        cohort = Cohort.of_roster(roster, fields.get("cohort"))
        protocol = cohort.accept(fields["protocol"])
        layout = tuple(_segment(*numbers) for numbers in fields["layout"])
        if sum(s.length * s.ring.value_bytes for s in layout) > MAX_VECTOR_BYTES:
            raise InputError(f"its vector is over the limit of {MAX_VECTOR_BYTES} bytes")
        task, attempt, tensors, content, broadcasts = (
            bytes.fromhex(fields[name])
            for name in ("task", "attempt", "tensors", "computation", "broadcast")
        )
        number = check_integer("the round", fields["round"], least=0, most=2**64)
        step = check_integer("the run", fields["run"], least=0, most=2**32)
        plan = RoundPlan(cohort, protocol, task, number, attempt, content)
        claims = tuple(_claim(layout, *numbers) for numbers in fields.get("claims", ()))
        context = plan.context_with(claims, step, SumSpec(layout, tensors), broadcasts)
        return ProtocolRun(protocol, context, cohort)


def _claim(
    layout: Layout, segment: int, start: int, length: int, largest: int, total: int | None
) -> Claim:
    own = layout[check_integer("a claim's segment", segment, least=0, most=len(layout) - 1)]
    check_integer("a claim's start", start, least=0, most=own.length)
    check_integer("a claim's length", length, least=0, most=own.length - start)
    check_integer("a claim's bound", largest, least=0, most=min(own.largest, 2**64))
    if total is not None:
        check_integer("a claim's total", total, least=1, most=2**128)
    return Claim(segment, start, length, largest, total)


def _segment(modulus: int, length: int, largest: int) -> Segment:
    ring = Ring(check_integer("a modulus", modulus, least=2, most=2**128))
    length = check_integer("a length", length, least=0, most=MAX_VECTOR_BYTES)
    return Segment(ring, length, check_integer("a bound", largest, least=0, most=ring.modulus - 1))
