"""Converts between what a traced function handles and the flat tensors at its graph's edge.

At the edge a dataset is a variant tensor, with its components in the order of `ElementSchema`.
They are all dense there, so that its layout follows from a type that has lost its containers.
"""

import dataclasses
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import federated_language as fl

from federating_strategies import composites, values
from federating_strategies.backends.tensorflow import (
    assertions,
    declared_shapes,
    tensors,
    type_specs,
)
from federating_strategies.backends.tensorflow.lazy import tf

_DICTS = (dict, OrderedDict)
_NO_SHAPES = itertools.repeat(None)


def edge_spec(leaf_type: fl.Type) -> Any:
    """The spec of the tensor that carries a tensor or a sequence."""
    is_sequence = isinstance(leaf_type, fl.SequenceType)
    return tf.TensorSpec([], tf.variant) if is_sequence else tensors.spec(leaf_type)


def pack(flat: Iterator[Any], type_spec: fl.Type, shapes: Iterator[Any] = _NO_SHAPES) -> Any:
    """Puts the next edge tensors in their containers, and makes datasets of variants.

    Each sparse or ragged tensor takes the next of `shapes`, which `declared_shapes.find` gives.
    """
    if isinstance(type_spec, fl.StructType):
        return pack_struct([pack(flat, t, shapes) for t in type_spec], type_spec, shapes)
    if not isinstance(type_spec, fl.SequenceType):
        return next(flat)
    element = type_spec.element
    specs = (tensors.spec(leaf_type) for _, _, leaf_type in values.leaves(None, element))
    dataset = tf.data.experimental.from_variant(next(flat), _plain(specs, element))
    if _is_plain(element):
        return dataset
    own = [next(shapes) for _ in composites.kinds_in(element)]
    return _map(dataset, element, lambda leaves: _nest(leaves, element, iter(own)))


def pack_struct(members: list[Any], type_spec: fl.StructType, shapes: Iterator[Any]) -> Any:
    """The last step of `pack` for a struct whose members are packed."""
    if kind := composites.kind_of_type(type_spec):
        members = assertions.valid_components(members, type_spec, kind)
        return declared_shapes.impose(values.pack_struct(members, type_spec), next(shapes))
    return values.pack_struct(members, type_spec)


def unpack(value: Any, type_spec: fl.Type, *, check: bool = False) -> list[Any]:
    """The inverse of `pack`. With `check`, the graph asserts the sizes that `value` leaves open."""
    if isinstance(type_spec, fl.StructType):
        members = zip(values.struct_elements(value, type_spec, "value"), type_spec, strict=True)
        return [leaf for member, t in members for leaf in unpack(member, t, check=check)]
    if not isinstance(type_spec, fl.SequenceType):
        if kind := composites.kind_of_value(value):
            raise composites.not_dense(kind, type_spec, "value")
        spec = tensors.spec(type_spec)
        tensor = tf.convert_to_tensor(value, spec.dtype)
        tensor.shape.assert_is_compatible_with(spec.shape)
        return [assertions.with_shape(tensor, spec.shape) if check else tensor]
    element = type_spec.element
    # A dataset holds the rows of a ragged matrix in variants, though their type is a dense one.
    dense = all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(value.element_spec))
    if not (dense and _is_plain(element) and type_specs.to_type(value.element_spec) == element):
        value = _map(value, element, lambda leaves: _plain(leaves, element), check=check)
    return [tf.data.experimental.to_variant(value)]


def _nest(leaves: Iterator[Any], type_spec: fl.Type, shapes: Iterator[Any]) -> Any:
    """Nests leaves in the type's containers, but for dataclasses, which a dataset cannot hold."""
    if not isinstance(type_spec, fl.StructType):
        return next(leaves)
    members = [_nest(leaves, member_type, shapes) for member_type in type_spec]
    if dataclasses.is_dataclass(type_spec.python_container):
        type_spec = fl.StructType(list(type_spec.items()))
    return pack_struct(members, type_spec, shapes)


def _plain(leaves: Iterator[Any], type_spec: fl.Type) -> Any:
    """Nests leaves in dicts and tuples, whose layout in a dataset the type alone determines."""
    if not isinstance(type_spec, fl.StructType):
        return next(leaves)
    members = [(name, _plain(leaves, member_type)) for name, member_type in type_spec.items()]
    if members and all(name for name, _ in members):
        container = type_spec.python_container
        return (container if container in _DICTS else dict)(members)
    return tuple(member for _, member in members)


def _is_plain(type_spec: fl.Type) -> bool:
    if not isinstance(type_spec, fl.StructType):
        return True
    named = any(name for name, _ in type_spec.items())
    containers = (None, *_DICTS) if named else (None, tuple)
    return type_spec.python_container in containers and all(map(_is_plain, type_spec))


def _map(
    dataset: Any,
    element_type: fl.Type,
    nest: Callable[[Iterator[Any]], Any],
    *,
    check: bool = False,
) -> Any:
    spreads = type(dataset.element_spec) is tuple  # `map` passes a tuple as several arguments

    def renest(*args: Any) -> Any:
        return nest(iter(unpack(args if spreads else args[0], element_type, check=check)))

    return dataset.map(tf.autograph.experimental.do_not_convert(renest))
