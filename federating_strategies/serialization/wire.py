"""Turns bytes into messages and types, and says why when it cannot."""

from typing import Any, TypeVar

import federated_language as fl
from google.protobuf.message import DecodeError, EncodeError, Message

from secure_agg_crypto.errors import InputError, InputTypeError

MAX_MESSAGE_DEPTH = 100  # Protobuf's own limit.
MAX_MESSAGE_BYTES = 2**31 - 1
# A struct takes three levels of messages, and a request and a tensor take a few more.
MAX_VALUE_DEPTH = 30

_MAX_FIELDS_DIAGNOSED = 200_000
_FIXED_WIDTHS = {1: 8, 5: 4}
_TOO_DEEP = (
    f"is nested deeper than protobuf's limit of {MAX_MESSAGE_DEPTH} levels; "
    "build it from fewer layers of nested computations or structs"
)
_DAMAGED = "is truncated, damaged or in another format"

M = TypeVar("M", bound=Message)


def parse(message_class: type[M], data: bytes | bytearray | memoryview, what: str) -> M:
    """Parses `data`. `what` names it in errors."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputTypeError(f"{what}: expected bytes, found {type(data).__name__}")
    try:
        return message_class.FromString(bytes(data))
    except DecodeError:
        raise InputError(f"{what} {_diagnose(bytes(data), message_class.DESCRIPTOR)}") from None


def dump(message: Message, what: str) -> bytes:
    """Serializes `message`, always to the same bytes."""
    try:
        data = message.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        data = None
    if data is None or len(data) > MAX_MESSAGE_BYTES:
        raise InputError(f"{what} is too large for one message (2 GiB); send it in parts")
    return data


def read_type(proto: Any, path: str) -> fl.Type:
    """Converts a `Type` message."""
    try:
        return fl.Type.from_proto(proto)
    except (ValueError, TypeError, NotImplementedError, RecursionError) as error:
        raise InputError(f"{path}: the type is missing or malformed ({error!s:.200})") from None


def check_depth(depth: int, path: str) -> None:
    if depth > MAX_VALUE_DEPTH:
        raise InputError(
            f"{path:.60}...: the value is nested deeper than {MAX_VALUE_DEPTH} levels; flatten it"
        )


def _diagnose(data: bytes, descriptor: Any) -> str:
    """Walks refused bytes, because protobuf gives one error for damage and for depth."""
    position, open_messages = 0, [(descriptor, len(data))]
    try:
        for _ in range(_MAX_FIELDS_DIAGNOSED):
            descriptor, end = open_messages[-1]
            if position == end:
                open_messages.pop()
                continue
            tag, position = _varint(data, position)
            size = _FIXED_WIDTHS.get(tag & 7, 0)
            if tag & 7 == 0:
                _, position = _varint(data, position)
            elif tag & 7 == 2:
                size, position = _varint(data, position)
            elif not size:
                return _DAMAGED
            if position + size > end:
                return _DAMAGED
            field = descriptor.fields_by_number.get(tag >> 3) if tag < 2**32 else None
            if tag & 7 != 2 or field is None or field.message_type is None:
                position += size
            elif len(open_messages) > MAX_MESSAGE_DEPTH:
                return _TOO_DEEP
            else:
                open_messages.append((field.message_type, position + size))
    except IndexError:
        return _DAMAGED
    return f"{_DAMAGED}, or {_TOO_DEEP}"


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        byte = data[position + count]
        number |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return number, position + count + 1
    raise IndexError("a varint has at most ten bytes")
