"""Writes values as `Value` messages."""

from typing import Any

import federated_language as fl
from federated_language.proto import computation_pb2

from federating_strategies import composites, values
from federating_strategies.serialization import arrays, executor_pb2, protos
from secure_agg_crypto.errors import InputTypeError


def serialize_value(
    value: Any, type_spec: Any = None, *, dataset_graphs: bool = False
) -> tuple[executor_pb2.Value, fl.Type]:
    """Returns the `Value` message for a Python value or a computation, and its type.

    Args:
        value: What to serialize.
        type_spec: Its type, or anything `fl.to_type` takes. Only a computation may leave it out.
        dataset_graphs: Write sequences as dataset graphs, the only form that TFF 0.87 reads.
            This needs TensorFlow.

    Raises:
        InputError: The type is missing or is not one, or the value does not fit it.

    Example:
        >>> message, type_spec = sa.serialize_value([1, 2], fl.TensorType(np.int32, [2]))
        >>> print(type_spec)
        int32[2]
        >>> sa.deserialize_value(message)[0].tolist()
        [1, 2]
    """
    if type_spec is not None:
        type_spec = as_type(type_spec)
    elif isinstance(value, fl.framework.ConcreteComputation):
        type_spec = value.type_signature
    elif isinstance(value, computation_pb2.Computation):
        type_spec = protos.read_type(value.type, "value")
    else:
        raise InputTypeError(f"serializing a {type(value).__name__} needs a type_spec")
    proto = executor_pb2.Value()
    _write(proto, _canonical(value, type_spec, "value"), type_spec, dataset_graphs, 0)
    return proto, type_spec


def to_bytes(value: Any, type_spec: fl.Type) -> bytes:
    """Serializes a canonical value. Equal values give equal bytes."""
    proto = executor_pb2.Value()
    _write(proto, value, type_spec, False, 0)
    return protos.dump(proto, "the value")


def as_type(spec: Any) -> fl.Type:
    try:
        return fl.to_type(spec)
    except (TypeError, ValueError, NotImplementedError):
        raise InputTypeError(
            f"expected a federated-language type, found a {type(spec).__name__} that is not one"
        ) from None


def _canonical(value: Any, type_spec: fl.Type, path: str) -> Any:
    """Like `values.from_python`, but a computation may stand alone or in a struct."""
    if isinstance(value, fl.framework.ConcreteComputation):
        value = value.to_proto()
    if isinstance(value, computation_pb2.Computation):
        found = protos.read_type(value.type, path)
        if not type_spec.is_assignable_from(found):
            raise InputTypeError(f"{path}: expected {type_spec}, found {found}")
        return value
    if isinstance(type_spec, fl.StructType) and not composites.kind_of(value, type_spec):
        members = zip(
            values.struct_elements(value, type_spec, path), type_spec.items(), strict=True
        )
        return tuple(
            _canonical(member, member_type, f"{path}[{name or index!r}]")
            for index, (member, (name, member_type)) in enumerate(members)
        )
    return values.from_python(value, type_spec, path)


def _write(
    target: executor_pb2.Value, value: Any, type_spec: fl.Type, graphs: bool, depth: int
) -> None:
    # Messages are filled in place: passing one to a constructor copies it at every level.
    protos.check_depth(depth, "value")
    if isinstance(value, computation_pb2.Computation):
        target.computation.CopyFrom(value)
    elif isinstance(type_spec, fl.TensorType):
        arrays.write_array(target.array, value, type_spec)
    elif isinstance(type_spec, fl.StructType):
        target.struct.SetInParent()
        for member, (name, member_type) in zip(value, type_spec.items(), strict=True):
            element = target.struct.element.add(name=name)
            _write(element.value, member, member_type, graphs, depth + 1)
    elif isinstance(type_spec, fl.FederatedType):
        protos.check_type_depth(type_spec, depth)
        target.federated.type.CopyFrom(type_spec.to_proto().federated)
        for member in [value] if type_spec.all_equal else value:
            _write(target.federated.value.add(), member, type_spec.member, graphs, depth + 1)
    elif isinstance(type_spec, fl.SequenceType):
        protos.check_type_depth(type_spec, depth)
        _write_sequence(target.sequence, value, type_spec.element, graphs)
    else:
        raise InputTypeError(f"a value of type {type_spec} cannot be serialized")


def _write_sequence(
    target: executor_pb2.Value.Sequence, elements: list[Any], element_type: fl.Type, graphs: bool
) -> None:
    tensor_types = element_tensor_types(element_type, "value")
    target.element_type.CopyFrom(element_type.to_proto())
    if graphs:
        from federating_strategies.backends.tensorflow import datasets

        target.serialized_graph_def = datasets.graph_from_elements(elements, element_type)
        return
    for element in elements:
        flat = target.element.add().flat_value
        for tensor, tensor_type in zip(values.flatten(element), tensor_types, strict=True):
            arrays.write_array(flat.add(), tensor, tensor_type)


def element_tensor_types(element_type: fl.Type, path: str) -> list[fl.TensorType]:
    """Lists the tensors in one element of a sequence."""
    found = [leaf_type for _, _, leaf_type in values.leaves(None, element_type)]
    if not all(isinstance(leaf_type, fl.TensorType) for leaf_type in found):
        raise InputTypeError(
            f"{path}: a sequence's elements must be tensors or structs of them, not {element_type}"
        )
    return found
