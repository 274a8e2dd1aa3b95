"""Values and computations in TensorFlow Federated's wire format."""

from federating_strategies.serialization.computations import (
    computation_from_bytes,
    load_computation,
    save_computation,
)
from federating_strategies.serialization.decoding import deserialize_value, from_bytes
from federating_strategies.serialization.encoding import serialize_value, to_bytes

__all__ = [
    "computation_from_bytes",
    "deserialize_value",
    "from_bytes",
    "load_computation",
    "save_computation",
    "serialize_value",
    "to_bytes",
]
