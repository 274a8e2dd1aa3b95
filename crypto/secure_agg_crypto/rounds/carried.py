"""Requests, replies and saved state as bytes, for transports that know nothing of rounds.

A message is five bytes that name its kind and version, then a body: the length of a JSON header in
four bytes, the header, and the parts whose `sizes` it lists. With a roster the body is boxed
between the server and the member. Otherwise its SHA-256 follows, which catches damage only.
"""

import itertools
import json
from dataclasses import dataclass
from typing import Any, Self

from secure_agg_crypto.checks import check_integer, reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.identities import checked_name
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.primitives.boxes import OVERHEAD, Box
from secure_agg_crypto.primitives.derivation import Label
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.rounds import buffers
from secure_agg_crypto.rounds.messages import Opening, Preview, Reply, Request, StepValues
from secure_agg_crypto.rounds.plan import describe_run, hash_of, read_json, read_run
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer

_CHECKED, _BOXED, _SAVED = b"SAM-", b"SAB-", b"SAS-"
_VERSION = b"1"
_HASH_BYTES = 32
_MAX_PARTS = 4
_MAX_ID_BYTES = 64


@dataclass(frozen=True, repr=False)
class CarriedMessage:
    header: dict[str, Any]
    parts: list[Buffer]
    arrived_as: bytes = b""
    """The digest of the body that it was parsed from, if that has been worked out."""

    @classmethod
    def parse(cls, body: Buffer, digest: bytes = b"") -> Self:
        view = memoryview(body)
        start = 4 + int.from_bytes(view[:4])
        header = read_json(view[4:start])
        if len(sizes := header.pop("sizes")) > _MAX_PARTS:
            raise ValueError("there are too many parts")
        sizes = [check_integer("a size", n, least=0, most=len(view)) for n in sizes]
        ends = list(itertools.accumulate(sizes, initial=start))
        if ends[-1] != len(view):
            raise ValueError("the parts are not of the sizes that the header gives")
        return cls(header, [view[a:b] for a, b in itertools.pairwise(ends)], digest)

    def sizes(self) -> list[int]:
        return [len(part) for part in self.parts]

    def body(self) -> list[Buffer]:
        header = json.dumps({**self.header, "sizes": self.sizes()}).encode()
        return [len(header).to_bytes(4), header, *self.parts]

    def digest(self) -> bytes:
        return hash_of(self.body())


class MessageBox:
    """Protects the messages between the server and one member."""

    def __init__(self, box: Box | None = None, roster: Roster | None = None) -> None:
        self._box = box
        self._context = roster.digest if roster else b""

    def close(self, message: CarriedMessage) -> bytes:
        if self._box is None:
            return _checked(_CHECKED, message)
        body = message.body()
        room = scratch.allocate(5 + OVERHEAD + sum(map(len, body))).data
        room[:5] = _BOXED + _VERSION
        self._box.seal_into(room[5:], Label.LETTER, self._context, body)
        return bytes(room)

    def open(self, data: Buffer) -> CarriedMessage:
        data = buffers.readable(data, "a round's message")
        kind = bytes(data[:4])
        if kind == (_BOXED if self._box is None else _CHECKED):
            raise ProtocolError("only one side of this round has a roster; give it to all, or none")
        with reading("the message"):
            if self._box is None:
                return _read_checked(_CHECKED, data)
            _check_start(_BOXED, data)
            room, box = scratch.allocate(len(data)).data, memoryview(data)[5:]
            return CarriedMessage.parse(self._box.open_into(room, Label.LETTER, self._context, box))


def write_saved(message: CarriedMessage) -> bytes:
    return _checked(_SAVED, message)


def read_saved(data: Buffer) -> CarriedMessage:
    return _read_checked(_SAVED, data)


def write_request(request: Request, address: dict[str, Any]) -> CarriedMessage:
    """`address` names the recipient, the round, and how many replies the recipient has sent."""
    opening, preview, values = request.opening, request.preview, request.values
    inner = request.message or Message(b"")
    header = {
        **address,
        "opens": opening and [opening.task.hex(), opening.round],
        "broadcast_hash": preview and preview.broadcast_hash.hex(),
        "computes": values is not None,
    }
    about = describe_run(request.run) if request.run else opening.announcement if opening else b""
    broadcast = values.broadcast if values else b""
    return CarriedMessage(header, [about, broadcast, inner.header, inner.payload])


def read_opening(message: CarriedMessage) -> Opening | None:
    if message.header["opens"] is None:
        return None
    task, number = message.header["opens"]
    number = check_integer("the round", number, least=0, most=2**64 - 1)
    return Opening(
        _read_id(task), number, _read_id(message.header["attempt"]), bytes(message.parts[0])
    )


def read_request(message: CarriedMessage, secure: SumSpec) -> Request:
    """A client's request in a round of arrays, which has one step."""
    _, broadcast, header, payload = message.parts
    announced = message.header["broadcast_hash"]
    return Request(
        preview=None if announced is None else Preview(0, secure, bytes.fromhex(announced)),
        values=StepValues(0, broadcast, b"") if message.header["computes"] else None,
        message=Message(bytes(header), payload),
    )


def read_consultation(message: CarriedMessage, roster: Roster) -> Request:
    """The aggregator's request."""
    about, _, header, payload = message.parts
    return Request(message=Message(bytes(header), payload), run=read_run(about, roster))


def address_of(message: CarriedMessage) -> dict[str, Any]:
    header = message.header
    return {
        "member": checked_name(header["member"]),
        "attempt": _read_id(header["attempt"]).hex(),
        "turn": check_integer("the turn", header["turn"], least=0, most=2**64 - 1),
    }


def write_reply(reply: Reply, address: dict[str, Any]) -> CarriedMessage:
    inner = reply.message or Message(b"")
    return CarriedMessage(address, [inner.header, inner.payload])


def read_reply(message: CarriedMessage) -> Reply:
    header, payload = message.parts
    return Reply(Message(bytes(header), payload))


def _read_id(text: str) -> bytes:
    if len(text) > 2 * _MAX_ID_BYTES:
        raise InputError(f"the id of a task or attempt is over the limit of {_MAX_ID_BYTES} bytes")
    return bytes.fromhex(text)


def _checked(kind: bytes, message: CarriedMessage) -> bytes:
    body = message.body()
    return b"".join([kind, _VERSION, *body, hash_of(body)])


def _check_start(kind: bytes, data: Buffer) -> None:
    if data[:4] != kind:
        raise InputError("it is of another kind, or not from secure-agg")
    if data[4:5] != _VERSION:
        raise InputError("it is of a newer format; upgrade secure-agg")


def _read_checked(kind: bytes, data: Buffer) -> CarriedMessage:
    _check_start(kind, data)
    view = memoryview(data)
    body = view[5:-_HASH_BYTES]
    if (digest := hash_of([body])) != view[-_HASH_BYTES:]:
        raise InputError("it is damaged or cut short")
    return CarriedMessage.parse(body, digest)
