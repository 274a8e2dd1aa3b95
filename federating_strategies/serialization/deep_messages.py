"""Takes over when protobuf refuses a message, which it does alike for damage and for depth.

Protobuf stops at 100 levels, and TFF's distributed differential privacy needs 114. Its only switch
lifts the limit for the whole process, hostile input included. So we measure the message first, and
then hand protobuf the parts that are shallow enough for it.
"""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from secure_agg_crypto.errors import InputError

MAX_DEPTH = 150
MAX_FIELDS = 500_000

_SHALLOW = 90
_FIXED_WIDTHS = {1: 8, 5: 4}


def parse_into(message: Any, data: bytes, what: str) -> None:
    """Fills an empty message, or raises an `InputError` that names the cause."""
    parser = _Parser(data, what)
    try:
        parser.measure(message.DESCRIPTOR, 0, len(data), 1)
        parser.merge(message, 0, len(data))
    except DecodeError:
        raise InputError(f"{what} is truncated, damaged or in another format") from None


class _Parser:
    def __init__(self, data: bytes, what: str) -> None:
        self._data = data
        self._what = what
        self._fields_left = MAX_FIELDS
        self._deep: set[tuple[int, int]] = set()

    def measure(self, descriptor: Any, start: int, end: int, depth: int) -> int:
        """Returns how many levels a message has, and notes each part with too many for protobuf."""
        if depth > MAX_DEPTH:
            raise InputError(
                f"{self._what} is nested deeper than {MAX_DEPTH} levels of messages; "
                "build it from fewer layers of computations or structs"
            )
        levels = 1
        for field, _, body, stop in self._fields(descriptor, start, end):
            self._fields_left -= 1
            if self._fields_left < 0:
                raise InputError(
                    f"{self._what} is damaged, or has both over 100 levels of messages "
                    f"and over {MAX_FIELDS} fields"
                )
            if field is not None:
                levels = max(levels, 1 + self.measure(field.message_type, body, stop, depth + 1))
        if levels > _SHALLOW:
            self._deep.add((start, end))
        return levels

    def merge(self, message: Any, start: int, end: int) -> None:
        for field, tag, body, stop in self._fields(message.DESCRIPTOR, start, end):
            if field is None or (body, stop) not in self._deep:
                message.MergeFromString(self._data[tag:stop])
            else:
                child = getattr(message, field.name)
                self.merge(child.add() if field.is_repeated else child, body, stop)

    def _fields(self, descriptor: Any, start: int, end: int) -> Iterator[tuple[Any, int, int, int]]:
        """Yields each field's descriptor if it is a message, and its start, body and end."""
        while start < end:
            tag, body = self._varint(start, end)
            field = None
            if tag & 7 == 0:
                _, stop = self._varint(body, end)
            elif tag & 7 == 2 and tag < 2**32:
                size, body = self._varint(body, end)
                field, stop = descriptor.fields_by_number.get(tag >> 3), body + size
            elif tag & 7 in _FIXED_WIDTHS:
                stop = body + _FIXED_WIDTHS[tag & 7]
            else:
                raise DecodeError("unknown wire type")
            if stop > end or tag < 8:
                raise DecodeError("a field has no number, or overruns its message")
            yield (field if field and field.message_type else None), start, body, stop
            start = stop

    def _varint(self, start: int, end: int) -> tuple[int, int]:
        number = 0
        for count, byte in enumerate(self._data[start : min(start + 10, end)]):
            number |= (byte & 0x7F) << (7 * count)
            if byte < 0x80:
                return number, start + count + 1
        raise DecodeError("a number does not end")
