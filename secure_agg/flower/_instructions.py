"""A strategy's message as a round's broadcast, which binds it: every node gets the same one."""

from collections.abc import Mapping, Sequence
from typing import Any

from flwr.app import Array, ArrayRecord, Message, RecordDict
from flwr.common import serde
from flwr.proto import recorddict_pb2

from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.structure import tensors

VERSION = 1
RECORD = "secure-agg"
"""The name of our record, in messages and in `Context.state`."""
REVISION = 2
"""What peers of one `VERSION` add to it. Release 0.2 names none: it knows no round with metrics but
without weights, and no refusal but an error. From 2, large parts may travel as arrays."""
SECURED = ("train", "evaluate")
_NUMPY = "numpy.ndarray"


def category(message: Message) -> str:
    return str(message.metadata.message_type).partition(".")[0]


def summable(record: Mapping[str, Array]) -> dict[str, tensors.Array]:
    arrays = {key: x.numpy() for key, x in record.items() if x.stype == _NUMPY and x.data}
    return {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}


def model_record(content: RecordDict, usual: str = "arrays") -> str | None:
    """The name of the record that holds the model."""
    return usual if usual in content.array_records else next(iter(content.array_records), None)


def shared_content(messages: Sequence[Message]) -> RecordDict:
    contents = list({id(message.content): message.content for message in messages}.values())
    first = _comparable(contents[0])
    if any(_comparable(other) != first for other in contents[1:]):
        raise InputError(
            "the strategy sends the nodes of one round different arrays or config, with which a "
            "server could single one out; put a node's own settings in its node_config"
        )
    return contents[0]


def to_broadcast(content: RecordDict, message_type: str) -> dict[str, Any]:
    """The model's arrays stand apart, where `updates` finds them, and leave blanks behind."""
    name, rest, arrays = model_record(content), RecordDict(dict(content)), {}
    if name is not None:
        arrays, blank = summable(content[name]), Array("", (), _NUMPY, b"")
        rest[name] = ArrayRecord({k: blank if k in arrays else x for k, x in content[name].items()})
    return {"arrays": arrays, "record": name, "rest": _to_bytes(rest), "type": message_type}


def from_broadcast(broadcast: Any, message_type: str) -> RecordDict:
    if broadcast["type"] != message_type:
        raise ProtocolError("the message's type is not that of its round")
    content = serde.recorddict_from_proto(recorddict_pb2.RecordDict.FromString(broadcast["rest"]))
    for key, array in broadcast["arrays"].items():
        content[broadcast["record"]][key] = Array(array)
    return content


def _comparable(content: RecordDict) -> object:
    """Equal for contents that serialise alike, without a copy of their arrays."""
    arrays = [
        (name, [(key, x.dtype, tuple(x.shape), x.stype, x.data) for key, x in record.items()])
        for name, record in content.array_records.items()
    ]
    rest = {name: x for name, x in content.items() if not isinstance(x, ArrayRecord)}
    return list(content), arrays, _to_bytes(RecordDict(rest))


def _to_bytes(content: RecordDict) -> bytes:
    return bytes(serde.recorddict_to_proto(content).SerializeToString(deterministic=True))
