"""Pairs the leaves of a type with the tensors of a graph that hold them."""

from collections.abc import Iterator
from typing import Any

import federated_language as fl
from federated_language.proto import computation_pb2

from secure_agg_crypto.errors import InputError

Leaves = list[tuple[str, fl.Type]]


def read(binding: Any, type_spec: fl.Type | None) -> Leaves:
    """Lists the tensor name and the type of each tensor or sequence, in the type's order."""
    if type_spec is None:
        return []
    if isinstance(type_spec, fl.StructType) and len(binding.struct.element) == len(type_spec):
        members = zip(binding.struct.element, type_spec.items(), strict=True)
        return [leaf for member, (_, member_type) in members for leaf in read(member, member_type)]
    if isinstance(type_spec, fl.TensorType) and binding.tensor.tensor_name:
        return [(binding.tensor.tensor_name, type_spec)]
    if isinstance(type_spec, fl.SequenceType) and binding.sequence.variant_tensor_name:
        return [(binding.sequence.variant_tensor_name, type_spec)]
    raise InputError(
        f"a TensorFlow computation does not bind {type_spec} to tensors and dataset variants"
    )


def write(names: Iterator[str], type_spec: fl.Type) -> Any:
    """The inverse of `read`."""
    binding = computation_pb2.TensorFlow.Binding()
    if isinstance(type_spec, fl.StructType):
        binding.struct.SetInParent()
        binding.struct.element.extend(write(names, member) for _, member in type_spec.items())
    elif isinstance(type_spec, fl.SequenceType):
        binding.sequence.variant_tensor_name = next(names)
    else:
        binding.tensor.tensor_name = next(names)
    return binding
