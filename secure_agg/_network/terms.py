"""The terms of a round, from which the server and each member compute the context themselves."""

import dataclasses
import hashlib
import json
from typing import Any

from secure_agg._network.packets import MAX_PACKET_BYTES, Packet
from secure_agg_crypto.checks import check_integer, quoted, reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import Protocol, protocol_class
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Ring, Segment

MAX_JSON_BYTES = 2**26
_BYTE_FIELDS = ("task", "attempt", "tensors", "computation", "broadcast")


class RoundTerms:
    """Binds the opening and every broadcast so far into each run's context."""

    def __init__(self, roster: Roster, protocol: Protocol, opening: Packet, derived: bytes) -> None:
        """`derived` is a hash of the unplaced values that each party computed for itself."""
        self.protocol = protocol
        self._roster = roster
        self._opening = opening.frame.opening
        hashes = [hashlib.sha256() for _ in opening.parts]
        for hashed, part in zip(hashes, opening.parts, strict=True):
            for buffer in part:
                hashed.update(buffer)
        self._computation = digest(Label.CONTENT, derived, *(hashed.digest() for hashed in hashes))
        self._broadcasts = b""

    def bind(self, broadcast: Buffer) -> None:
        latest = hashlib.sha256(broadcast).digest()
        self._broadcasts = digest(Label.CONTENT, self._broadcasts, latest)

    def context(self, step: int, spec: SumSpec) -> Context:
        return Context(
            protocol=self.protocol.description,
            clients=len(self._roster.clients),
            layout=spec.layout,
            roster=self._roster.digest,
            task=self._opening.task,
            attempt=self._opening.attempt,
            round=self._opening.round,
            run=step,
            tensors=spec.tensors,
            computation=self._computation,
            broadcast=self._broadcasts,
        )


def read_json(data: Buffer) -> Any:
    if len(data) > MAX_JSON_BYTES:
        raise InputError(f"it is over the limit of {MAX_JSON_BYTES} bytes")
    return json.loads(bytes(data))


def accept_protocol(description: str, roster: Roster) -> Protocol:
    """Builds the protocol that the server proposes, if the member's own floors allow it."""
    name, version, settings = json.loads(description)
    if name not in roster.floors.protocols:
        raise ProtocolError(f"the roster does not allow the protocol {quoted(str(name))}")
    kind = protocol_class(name)
    if version != kind.version:
        raise ProtocolError(f"the server runs another version of the {name} protocol")
    protocol = kind(**settings)
    protocol.check_floors(len(roster.clients), roster.floors)
    if protocol.settle(len(roster.clients)) != protocol:
        raise ProtocolError("the server left some of the protocol's settings open")
    if protocol.uses_aggregator and roster.aggregator is None:
        raise ProtocolError(f"the {name} protocol needs an aggregator in the roster")
    return protocol


def describe_context(context: Context) -> bytes:
    """What the aggregator needs for the context, beside its own roster."""
    fields = {name: getattr(context, name).hex() for name in _BYTE_FIELDS}
    layout = [(s.ring.modulus, s.length, s.largest) for s in context.layout]
    fields |= {"protocol": context.protocol, "round": context.round, "run": context.run}
    return json.dumps({**fields, "layout": layout}).encode()


def read_context(data: Buffer, roster: Roster) -> tuple[Protocol, Context]:
    with reading("the server's context"):
        fields = read_json(data)
        protocol = accept_protocol(fields["protocol"], roster)
        context = Context(
            protocol=protocol.description,
            clients=len(roster.clients),
            layout=tuple(_segment(*numbers) for numbers in fields["layout"]),
            roster=roster.digest,
            task=b"",
            attempt=b"",
            round=check_integer("the round", fields["round"], least=0, most=2**64),
            run=check_integer("the run", fields["run"], least=0, most=2**32),
        )
        if sum(s.length * s.ring.value_bytes for s in context.layout) > MAX_PACKET_BYTES:
            raise InputError(f"its vector is over the limit of {MAX_PACKET_BYTES} bytes")
        hashes: dict[str, Any] = {name: bytes.fromhex(fields[name]) for name in _BYTE_FIELDS}
        return protocol, dataclasses.replace(context, **hashes)


def _segment(modulus: int, length: int, largest: int) -> Segment:
    ring = Ring(check_integer("a modulus", modulus, least=2, most=2**128))
    length = check_integer("a length", length, least=0, most=MAX_PACKET_BYTES)
    return Segment(ring, length, check_integer("a bound", largest, least=0, most=ring.modulus - 1))
