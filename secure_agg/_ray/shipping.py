"""Sends a workload to the caller's own actors, in Ray's own way: by cloudpickle.

Only code and data that the caller gave go this way, never a peer's message or a secret key.
"""

import functools
import io
from typing import Any

import federated_language as fl
from federated_language.proto import computation_pb2
from ray import cloudpickle

from federating_strategies.serialization import deep_messages


def ship(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def unship(data: bytes) -> Any:
    return cloudpickle.loads(data)


class _Pickler(cloudpickle.CloudPickler):
    """federated-language's objects do not survive pickling, so they go as their messages."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, fl.Type | fl.framework.ComputationBuildingBlock):
            return _rebuild, (isinstance(obj, fl.Type), obj.to_proto().SerializeToString())
        return super().reducer_override(obj)


@functools.lru_cache(maxsize=1024)
def _rebuild(is_type: bool, data: bytes) -> Any:
    message = computation_pb2.Type() if is_type else computation_pb2.Computation()
    deep_messages.parse_into(message, data, "the computation")
    return (fl.Type if is_type else fl.framework.ComputationBuildingBlock).from_proto(message)
