"""Turns bytes into messages and types, and says why when it cannot."""

from typing import Any, TypeVar

import federated_language as fl
from google.protobuf.message import DecodeError, EncodeError, Message

from federating_strategies.serialization import deep_messages
from secure_agg_crypto.errors import InputError, InputTypeError

MAX_MESSAGE_BYTES = 2**31 - 1
# A struct takes three levels of messages, so values stay within protobuf's own limit of 100.
MAX_VALUE_DEPTH = 30

M = TypeVar("M", bound=Message)


def parse(message_class: type[M], data: bytes | bytearray | memoryview, what: str) -> M:
    """Parses `data`. `what` names it in errors."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputTypeError(f"{what}: expected bytes, found {type(data).__name__}")
    try:
        return message_class.FromString(bytes(data))
    except DecodeError:
        pass
    message = message_class()
    deep_messages.parse_into(message, bytes(data), what)
    return message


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


def check_type_depth(type_spec: fl.Type, depth: int = 0) -> None:
    check_depth(depth, "value")
    for child in type_spec.children():
        check_type_depth(child, depth + 1)
