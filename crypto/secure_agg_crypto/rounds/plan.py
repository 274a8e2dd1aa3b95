"""The public facts of a round, from which each party builds every context hash for itself."""

import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from secure_agg_crypto.checks import check_integer, quoted, reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.parties import ClientId
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import Protocol, protocol_class
from secure_agg_crypto.protocols.pairwise.protocol import Pairwise
from secure_agg_crypto.rounds.messages import Opening, ProtocolRun
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Ring, Segment

MAX_JSON_BYTES = 2**26
MAX_VECTOR_BYTES = 2**36


@dataclass(frozen=True)
class Cohort:
    """The clients of a round, in the order in which protocols number them."""

    names: Sequence[ClientId]
    digest: bytes
    roster: Roster | None = None
    """None where identities are throwaway."""

    @classmethod
    def of_roster(cls, roster: Roster) -> Self:
        return cls([client.name for client in roster.clients], roster.digest, roster)

    @classmethod
    def of_names(cls, names: Sequence[str]) -> Self:
        return cls(names, digest(Label.ROSTER, *names))

    def __len__(self) -> int:
        return len(self.names)

    def name_of(self, client: int) -> ClientId:
        return self.names[client] if client < len(self.names) else client

    def settle(self, protocol: Protocol) -> Protocol:
        """The server's protocol with every setting fixed, if the members would accept it."""
        settled = protocol.settle(len(self), self.roster.floors if self.roster else None)
        try:
            return self.accept(settled.description)
        except ProtocolError as error:
            raise InputError(f"members would refuse these settings: {error}") from None

    def accept(self, description: str) -> Protocol:
        """Builds the protocol that the server proposes, if a member's own floors allow it."""
        name, version, settings = json.loads(description)
        if self.roster is None and (name != Pairwise.name or settings.get("active")):
            raise ProtocolError("with no roster there is only pairwise masking, and no active mode")
        if self.roster and name not in self.roster.floors.protocols:
            raise ProtocolError(f"the roster does not allow the protocol {quoted(str(name))}")
        kind = protocol_class(name)
        if version != kind.version:
            raise ProtocolError(f"the server runs another version of the {name} protocol")
        protocol = kind(**settings)
        if self.roster:
            protocol.check_floors(len(self), self.roster.floors)
        else:  # A server that names the cohort can invent neighbours, so no graph is a floor.
            Protocol.check_floors(protocol, len(self), Floors())
        if protocol.settle(len(self)) != protocol:
            raise ProtocolError("the server left some of the protocol's settings open")
        if protocol.uses_aggregator and not (self.roster and self.roster.aggregator):
            raise ProtocolError(f"the {name} protocol needs an aggregator in the roster")
        return protocol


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
        content = digest(Label.CONTENT, derived, *map(hash_of, parts))
        return cls(cohort, protocol, opening.task, opening.round, opening.attempt, content)

    def context(self, step: int, secure: SumSpec, broadcasts: bytes) -> Context:
        """`broadcasts` is the `chain` of all that was broadcast up to this step."""
        return Context(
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
        )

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
    return json.dumps({**fields, "layout": layout}).encode()


def read_run(data: Buffer, roster: Roster) -> ProtocolRun:
    with reading("the server's context"):
        fields, cohort = read_json(data), Cohort.of_roster(roster)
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
        return ProtocolRun(protocol, plan.context(step, SumSpec(layout, tensors), broadcasts))


def _segment(modulus: int, length: int, largest: int) -> Segment:
    ring = Ring(check_integer("a modulus", modulus, least=2, most=2**128))
    length = check_integer("a length", length, least=0, most=MAX_VECTOR_BYTES)
    return Segment(ring, length, check_integer("a bound", largest, least=0, most=ring.modulus - 1))
