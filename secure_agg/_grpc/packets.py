"""Packets on a link. Parts travel in chunks, so no limit of gRPC or protobuf applies to them."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from secure_agg._grpc.network_pb2 import Frame
from secure_agg_crypto import progress
from secure_agg_crypto.errors import InputError, ProtocolError, public_reason
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.protocols.envelopes import Message, Streamed
from secure_agg_crypto.rounds.messages import Opening, Reply, Request, StepValues
from secure_agg_crypto.rounds.plan import describe_run, read_run
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.uploads import Upload

CHUNK_BYTES = 2**20
MAX_HEADER_BYTES = 2**21
MAX_PACKET_BYTES = 2**36
_IN_MEMORY_BYTES = 2**18
_PARTS = {"opening": 3, "step": 2, "request": 2, "consult": 3, "reply": 2, "result": 2}
Part = Sequence[Buffer | Upload]
"""Buffers that the receiver gets joined."""


@dataclass(frozen=True, repr=False)
class Packet:
    frame: Frame
    parts: Sequence[Part] = ()

    @classmethod
    def of(cls, *parts: Buffer | Upload | list[Buffer], **fields: Any) -> "Packet":
        split: list[Part] = [part if isinstance(part, list) else [part] for part in parts]
        return cls(Frame(sizes=[sum(map(len, part)) for part in split], **fields), split)

    @property
    def kind(self) -> str:
        return self.frame.WhichOneof("body") or ""

    @property
    def size(self) -> int:
        return sum(self.frame.sizes)

    @property
    def buffers(self) -> list[Buffer]:
        """A received packet's parts."""
        return [x.whole() if isinstance(x, Upload) else x for (x,) in self.parts]

    def with_ticket(self, ticket: bytes) -> "Packet":
        frame = Frame(ticket=ticket)
        frame.MergeFrom(self.frame)
        return Packet(frame, self.parts)

    def chunks(self) -> Iterator[bytes]:
        yield self.frame.SerializeToString()
        with progress.bar("sending", self.size) as advance:
            for chunk in self._body():
                yield chunk
                advance(len(chunk))

    def _body(self) -> Iterator[bytes]:
        pieces: list[memoryview] = []
        room = CHUNK_BYTES
        parts = itertools.chain.from_iterable(self.parts)
        for buffer in (y for x in parts for y in (x.pieces() if isinstance(x, Upload) else [x])):
            rest = memoryview(buffer)
            while rest:
                pieces.append(rest[:room])
                rest, room = rest[room:], room - len(pieces[-1])
                if not room:
                    yield b"".join(pieces)
                    pieces, room = [], CHUNK_BYTES
        if pieces:
            yield b"".join(pieces)


def of_request(request: Request) -> Packet:
    """On a link each request has one part, since clients compute first."""
    if opening := request.opening:
        names = {"task": opening.task, "round": opening.round, "attempt": opening.attempt}
        return Packet.of(
            opening.announcement, opening.computation, [*opening.public], opening=names
        )
    if values := request.values:
        return Packet.of(values.broadcast, values.personal, step=values.step, fine=True)
    message = request.message or Message(b"")
    if request.run:
        return Packet.of(describe_run(request.run), message.header, message.payload, consult={})
    return Packet.of(message.header, message.payload, request={})


def to_opening(packet: Packet) -> Opening:
    names, (announcement, computation, public) = packet.frame.opening, packet.buffers
    return Opening(names.task, names.round, names.attempt, announcement, computation, [public])


def to_request(packet: Packet) -> Request:
    """A client's request within a round."""
    if packet.kind == "step":
        frame, (broadcast, personal) = packet.frame, packet.buffers
        return Request(values=StepValues(frame.step, broadcast, personal))
    if packet.kind != "request":
        raise ProtocolError(f"the server sent a {packet.kind!r} packet out of turn")
    return Request(message=_message(packet))


def to_consultation(packet: Packet, roster: Roster) -> Request:
    """The aggregator's request."""
    if packet.kind != "consult":
        raise ProtocolError(f"the aggregator takes no {packet.kind!r} packet")
    return Request(message=_message(packet), run=read_run(packet.buffers[0], roster))


def of_reply(reply: Reply) -> Packet:
    message = reply.message or Message(b"", reply.clear)
    payload = message.source if isinstance(message, Streamed) else message.payload
    return Packet.of(message.header, payload, reply={})


def refusal(error: Exception, *, returning: bool = False) -> Packet:
    return Packet.of(declined=public_reason(error), returning=returning)


def to_reply(packet: Packet, *, clear: bool) -> Reply:
    return Reply(clear=packet.buffers[1]) if clear else Reply(_message(packet))


def _message(packet: Packet) -> Message:
    header, payload = packet.buffers[-2:]
    return Message(bytes(header), payload)


def read_frame(data: bytes) -> Frame:
    try:
        frame = Frame.FromString(data)
    except DecodeError:
        raise ProtocolError("a frame is malformed") from None
    kind = frame.WhichOneof("body")
    if kind is None or len(frame.sizes) != _PARTS.get(kind, 0):
        raise ProtocolError("a frame is malformed")
    if sum(frame.sizes) > MAX_PACKET_BYTES:
        raise ProtocolError(f"a message is over the limit of {MAX_PACKET_BYTES} bytes")
    return frame


class Assembly:
    """Gathers a packet's chunks. A large one waits in an unnamed temporary file, so that memory
    does not grow with the senders, and a half-sent vector never touches the sum.
    """

    def __init__(self, frame: Frame, *, discard: bool = False) -> None:
        self._frame = frame
        self.missing = sum(frame.sizes)
        self._fault: OSError | None = None
        self._room: NDArray[np.uint8] | None = None
        self._bar = contextlib.ExitStack()
        self._advance = self._bar.enter_context(progress.bar("receiving", self.missing))
        try:
            if not discard:
                large = self.missing > _IN_MEMORY_BYTES
                self._room = (scratch.spool if large else scratch.allocate)(self.missing)
        except OSError as error:  # The chunks are read and thrown away, so that the link lives on.
            self._fault = error

    def add(self, chunk: bytes) -> None:
        if not 0 < len(chunk) <= self.missing:
            raise ProtocolError("a message is not of the size that its frame gives")
        if self._room is not None:
            self._room[-self.missing :][: len(chunk)] = np.frombuffer(chunk, np.uint8)
        self.missing -= len(chunk)
        self._advance(len(chunk))

    def packet(self) -> Packet:
        """Raises `InputError` if this machine could not hold the packet."""
        if self._fault is not None:
            raise InputError(
                f"this machine cannot hold a message in {tempfile.tempdir or 'TMPDIR'}: "
                f"{self._fault.strerror}; make room there, or set TMPDIR to another disk"
            )
        whole = memoryview(b"") if self._room is None else self._room.data.toreadonly()
        ends = itertools.pairwise(itertools.accumulate(self._frame.sizes, initial=0))
        return Packet(self._frame, [[whole[start:stop]] for start, stop in ends])

    def close(self) -> None:
        self._bar.close()
        self._room = None
