"""The messages of a collection as bytes, encrypted from one party of the roster to another.

| Bytes | Hold |
|---|---|
| 5 | `SAC-` and the version, `1` |
| 1 | The kind |
| 8 and 8 | The start of the roster's digest and of the terms' fingerprint, only to explain a refusal |
| 4 and 4 | The sender's and the recipient's numbers in the roster, signed and big-endian |
| 152 | A box between the two: the stream's key and header, and the content's size in 8 bytes |
| The rest | The content, as a secret stream: a `CarriedMessage`'s body |

So the first 182 bytes, the prelude, prove who sent a message and say how long it is.
"""  # noqa: E501

import enum
import itertools
import struct
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from secure_agg_crypto.checks import reading
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.primitives import boxes, streams
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.rounds import buffers
from secure_agg_crypto.rounds.carried import CarriedMessage
from secure_agg_crypto.terms.fingerprints import fingerprint
from secure_agg_crypto.terms.terms import Terms
from secure_agg_crypto.vectors.packing import Buffer

_START, _VERSION = b"SAC-", b"1"
_CLEAR = struct.Struct(">4scc8s8sii")
PRELUDE_BYTES = _CLEAR.size + boxes.OVERHEAD + streams.OPENER_BYTES + 8


class Kind(bytes, enum.Enum):
    SUBMISSION = b"S"
    RECEIPT = b"C"
    QUESTION = b"Q"
    """A member asks for what the server has for it: a request, or the result."""
    REQUEST = b"A"
    RELEASE = b"R"
    RESULT = b"T"

    @property
    def words(self) -> str:
        return "a request to the aggregator" if self is Kind.REQUEST else f"a {self.name.lower()}"


@dataclass(frozen=True)
class Prelude:
    sender: int
    size: int
    """Of the whole message, this included."""
    opener: bytes = field(repr=False)


def sealed_size(content: int) -> int:
    return PRELUDE_BYTES + streams.encrypted_size(content)


class Sealer:
    """One party's end of the messages about one collection."""

    def __init__(self, roster: Roster, terms: Terms, keys: Keyring) -> None:
        self._roster, self._keys = roster, keys
        self._terms = bytes.fromhex(fingerprint(terms))

    def seal(self, kind: Kind, recipient: int, message: CarriedMessage) -> Buffer:
        body = message.body()
        opener, chunks = streams.encrypt(body)
        ends = self._keys.party, recipient
        clear = _CLEAR.pack(_START, _VERSION, kind, self._roster.digest, self._terms, *ends)
        size = sum(map(len, body))
        secret = opener + size.to_bytes(8)
        box = self._keys.box(recipient).seal(Label.SEALED, self._subject(kind), secret)
        parts = itertools.chain([clear, box], chunks)
        return buffers.gathered("encrypting", parts, sealed_size(size))

    def prelude(self, kind: Kind, data: Buffer, senders: Container[int]) -> Prelude:
        """Authenticates the first `PRELUDE_BYTES` of a message. Raises `ProtocolError`."""
        head, _ = buffers.head_of(data, PRELUDE_BYTES, kind.words)
        try:
            sender = self._sender(kind, head, senders)
            box = self._keys.box(sender)
            secret = box.open(Label.SEALED, self._subject(kind), head[_CLEAR.size :])
        except ProtocolError as error:
            raise _refusal(kind, error.named(self._keys.name_of)) from None
        return Prelude(sender, sealed_size(int.from_bytes(secret[-8:])), secret[:-8])

    def open(self, kind: Kind, data: Buffer, senders: Container[int]) -> tuple[int, CarriedMessage]:
        """Returns the sender and the content. Raises `ProtocolError`."""
        prelude = self.prelude(kind, data, senders)
        data = buffers.readable(data, kind.words)
        try:
            if len(data) != prelude.size:
                fault = "it is cut short" if len(data) < prelude.size else "it goes on past its end"
                raise ProtocolError(f"{fault}: it has {len(data):,} bytes, not {prelude.size:,}")
            chunks = streams.decrypt(prelude.opener, memoryview(data)[PRELUDE_BYTES:])
            content = buffers.gathered("decrypting", chunks, len(data))
        except ProtocolError as error:
            raise _refusal(kind, error) from None
        with reading(kind.words):
            return prelude.sender, CarriedMessage.parse(content)

    def _subject(self, kind: Kind) -> bytes:
        return digest(Label.SEALED, self._roster.digest, self._terms, kind)

    def _sender(self, kind: Kind, head: bytes, senders: Container[int]) -> int:
        if not head.startswith(_START):
            raise ProtocolError(
                "it is not from a collection of secure-agg, or was changed on the way"
            )
        if len(head) < PRELUDE_BYTES:
            raise ProtocolError("it is cut short")
        _, version, found, roster, terms, sender, recipient = _CLEAR.unpack_from(head)
        if version != _VERSION:
            raise ProtocolError("it is damaged, or this secure-agg is too old for its format")
        if found != kind:
            raise ProtocolError(
                f"it is {Kind(found).words}" if found in set(Kind) else "it is damaged"
            )
        if roster != self._roster.digest[:8]:
            raise ProtocolError("it was made with another roster; compare their fingerprints")
        if terms != self._terms[:8]:
            raise ProtocolError(
                "it was made under other terms or another study; compare their fingerprints"
            )
        if recipient != self._keys.party or sender not in senders:
            raise ProtocolError("it is between other parties")
        return int(sender)


def _refusal(kind: Kind, error: ProtocolError) -> ProtocolError:
    return ProtocolError(f"this is refused as {kind.words}: ", *error.parts)


class _Bundle(CarriedMessage):
    """Its parts arrive as one, with no copy made to join them."""

    def sizes(self) -> list[int]:
        return [sum(super().sizes())]


def bundle(header: dict[str, object], messages: Sequence[Message]) -> CarriedMessage:
    """Any number of a protocol's messages as one."""
    sizes = [(len(message.header), len(message.payload)) for message in messages]
    parts = [part for message in messages for part in (message.header, message.payload)]
    return _Bundle({**header, "messages": sizes}, parts)


def unbundle(carried: CarriedMessage) -> list[Message]:
    """Call this where a peer's faults are caught, as in `reading`."""
    (joined,), messages, start = carried.parts, [], 0
    for header, payload in carried.header["messages"]:
        middle, end = start + header, start + header + payload
        if not start <= middle <= end <= len(joined):
            raise ValueError("a size is out of range")
        messages.append(Message(bytes(joined[start:middle]), joined[middle:end]))
        start = end
    return messages
