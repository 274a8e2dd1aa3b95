"""Python containers to and from flat lists of JAX arrays.

JAX's own tree functions sort a dict's keys, and a struct's order is part of its type.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import composites, values
from federating_strategies.backends.jax import artifact
from secure_agg_crypto.errors import InputTypeError
from secure_agg_crypto.structure.containers import contents, map_members


def tensor_types(type_spec: fl.Type | None, path: str) -> list[fl.TensorType]:
    """Lists a type's tensors, and refuses what JAX cannot hold."""
    found = [] if type_spec is None else values.leaves(None, type_spec, path)
    for where, _, leaf in found:
        if not isinstance(leaf, fl.TensorType) or leaf.dtype.kind == "U" or leaf.shape is None:
            raise InputTypeError(
                f"{where}: a JAX computation takes and returns numeric tensors of known rank, "
                f"and structs of them, not {leaf}"
            )
    return [leaf for _, _, leaf in found]


def build(flat: Iterator[Any], type_spec: fl.Type) -> Any:
    """Puts arrays in the containers that the type names."""
    if not isinstance(type_spec, fl.StructType):
        return next(flat)
    if kind := composites.kind_of_type(type_spec):
        raise InputTypeError(
            f"a JAX computation does not take a tf.{kind}; densify it first, with "
            f"{composites.DENSIFY[kind]} in a tf_computation"
        )
    return values.pack_struct([build(flat, member) for member in type_spec.children()], type_spec)


def take_apart(
    value: Any, like: fl.Type | None, describe: Callable[[Any, str], fl.Type], path: str = "result"
) -> fl.Type:
    """Returns the type of `value`, calling `describe` on each leaf in the type's order.

    A dict with the keys of a struct in `like` takes that struct's order, which undoes the sorting
    by `jax.grad` and `jax.tree.map`: an updated model has the type of the model that came in.
    """
    items = _items(value, path)
    if items is None:
        return describe(value, path)
    if type(value) is dict and like is not None:
        for struct in fl.framework.preorder_types(like):
            if isinstance(struct, fl.StructType) and set(struct.fields()) == set(value):
                items = [(name, value[name]) for name in struct.fields()]
                break
    members = [
        (name, take_apart(member, like, describe, f"{path}[{name or index!r}]"))
        for index, (name, member) in enumerate(items)
    ]
    return fl.StructWithPythonType(members, type(value))


def to_type(spec: Any) -> fl.Type:
    """`fl.to_type`, which also takes `jax.ShapeDtypeStruct` and dtypes such as `jnp.float32`."""
    return fl.to_type(map_members(_without_jax, spec))


def infer_type(value: Any) -> fl.Type:
    """`fl.framework.infer_type`, which also takes JAX arrays."""
    return fl.framework.infer_type(map_members(_without_jax, value))


def _without_jax(value: Any) -> Any:
    jax = artifact.import_jax()
    if isinstance(value, jax.ShapeDtypeStruct):
        return fl.TensorType(value.dtype.type, value.shape)
    if isinstance(value, jax.Array):
        return np.asarray(value)
    if isinstance(value, type(jax.numpy.float32)):
        return np.dtype(value).type
    return value


def _items(value: Any, path: str) -> list[tuple[str | None, Any]] | None:
    if isinstance(value, Mapping) and not all(isinstance(name, str) and name for name in value):
        raise InputTypeError(f"{path}: a dict's keys must be non-empty strings")
    return None if (found := contents(value)) is None else found.items()
