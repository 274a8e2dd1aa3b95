"""A round's messages inside Flower's, which splits and de-duplicates only `Array`s.

| Record | Holds |
|---|---|
| `secure-agg` | The fields, and `letter` if that is small or its reader is of an older revision |
| `secure-agg-letter` | Otherwise the letter, as one array of bytes |
| `secure-agg-broadcast` | A large broadcast, as a secret stream that is the same for every node |

The stream's opener takes the broadcast's place in each letter. So a roster hides the model from the
SuperLink, as it hides the letters. Every node could forge such a stream, but the round holds a
broadcast to the hash that the server announced.
"""

from collections.abc import Mapping
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from secure_agg.flower._instructions import RECORD
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.primitives import streams
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer

_LETTER, _BROADCAST = f"{RECORD}-letter", f"{RECORD}-broadcast"
_FIRST_WITH_ARRAYS = 2
_LARGE = 2**16
"""Flower makes three more requests for an array, which less than this does not repay."""


def reads_arrays(fields: Mapping[str, Any]) -> bool:
    """Whether the peer that sent these fields can take a letter or a broadcast as an array."""
    revision = fields.get("revision")
    return isinstance(revision, int) and revision >= _FIRST_WITH_ARRAYS


def write(fields: Mapping[str, Any], *, arrays: bool) -> RecordDict:
    """`arrays` is whether the recipient reads them."""
    content, small = RecordDict(), dict(fields)
    if arrays and len(small.get("letter", b"")) >= _LARGE:
        content[_LETTER] = _as_record(small.pop("letter"))
    content[RECORD] = ConfigRecord(small)
    return content


def read(content: RecordDict) -> dict[str, Any] | None:
    """The fields with their letter, or None if the message is not ours."""
    if RECORD not in content.config_records:
        return None
    letter = _bytes_in(content, _LETTER)
    return dict(content[RECORD]) | ({} if letter is None else {"letter": letter})


class SharedBroadcast:
    """The broadcast of one exchange, encrypted once for all the nodes that read arrays."""

    def __init__(self) -> None:
        self._opener = b""
        self._record: ArrayRecord | None = None

    def stand_in(self, broadcast: Buffer) -> Buffer:
        """What such a node's letter holds in its place."""
        if len(broadcast) < _LARGE:
            return broadcast
        if self._record is None:
            self._opener, chunks = streams.encrypt([broadcast])
            self._record = _as_record(b"".join(chunks))
        return self._opener

    def add_to(self, content: RecordDict) -> None:
        if self._record is not None:
            content[_BROADCAST] = self._record


def broadcast_in(content: RecordDict, held: Buffer) -> Buffer:
    """The broadcast of a message whose letter `held` this in its place."""
    if (stream := _bytes_in(content, _BROADCAST)) is None:
        return held
    try:
        if len(held) != streams.OPENER_BYTES:
            raise ProtocolError("its letter has no key to it")
        return scratch.joined(streams.decrypt(bytes(held), memoryview(stream)), len(stream))
    except ProtocolError as error:
        raise ProtocolError("the server's broadcast is refused: ", *error.parts) from None


def _as_record(data: bytes) -> ArrayRecord:
    return ArrayRecord({"bytes": Array("uint8", (len(data),), RECORD, data)})


def _bytes_in(content: RecordDict, name: str) -> bytes | None:
    array = content.array_records.get(name, {}).get("bytes")
    return None if array is None else bytes(array.data)
