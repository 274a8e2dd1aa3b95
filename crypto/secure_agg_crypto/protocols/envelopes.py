"""A protocol message, and the strict reading of the built-in protocols' envelopes."""

from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.messages_pb2 import Envelope
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.uploads import Upload

_WITH_PAYLOAD = {"upload", "submission", "forward", "released"}


@dataclass(frozen=True, repr=False, slots=True)
class Message:
    """What one role of a protocol sends another.

    Args:
        header: Up to 2 MiB, in a form of the protocol's choice.
        payload: Bulk data such as a packed vector, up to the protocol's `max_payload`.

    Example:
        >>> from secure_agg.protocols import Message
        >>> Message(b"upload", bytes(100)).size
        106
    """

    header: bytes
    payload: Buffer = b""

    @property
    def size(self) -> int:
        return len(self.header) + len(self.payload)

    def __repr__(self) -> str:
        return f"Message({self.size} bytes)"


class Streamed(Message):
    """A message whose payload is masked only as it is read, so that a link can send meanwhile."""

    source: Buffer | Upload

    def __init__(self, header: bytes, payload: Buffer | Upload) -> None:
        object.__setattr__(self, "header", header)
        object.__setattr__(self, "source", payload)

    @property
    def payload(self) -> Buffer:
        return self.source.whole() if isinstance(self.source, Upload) else self.source


def write(context: Context, payload: Buffer | Upload = b"", **body: Any) -> Message:
    header = Envelope(context=context.digest, **body).SerializeToString()
    return Streamed(header, payload) if isinstance(payload, Upload) else Message(header, payload)


def read(context: Context, message: Message, *kinds: str) -> Envelope:
    """Parses a message, and checks that it is of an expected kind and belongs to this run."""
    try:
        envelope = Envelope.FromString(message.header)
    except DecodeError:
        raise ProtocolError("the message is malformed") from None
    kind = envelope.WhichOneof("body")
    if kind not in kinds:
        expected = " or ".join(map(repr, kinds)) or "no"
        raise ProtocolError(f"expected {expected} message, found {kind!r}")
    if envelope.context != context.digest:
        raise ProtocolError(
            "the message has another context: the parties disagree on the round, roster, "
            "parameters, bounds, shapes, computation or broadcast"
        )
    if len(message.payload) and kind not in _WITH_PAYLOAD:
        raise ProtocolError(f"a {kind!r} message takes no payload")
    return envelope
