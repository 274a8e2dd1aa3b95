"""TensorFlow's sparse and ragged tensors, which a computation holds as structs of dense ones.

| Class | Struct, as in TFF |
|---|---|
| `tf.SparseTensor` | `<indices=int64[?,rank], values=T[?], dense_shape=int64[rank]>` |
| `tf.RaggedTensor` | `<flat_values=T[?,...], nested_row_splits=<int64[?], ...>>` |

The class is the struct's Python container, which a serialized type does not keep. TensorFlow is not
imported here: whoever holds one of its classes or objects has imported it already.
"""

import sys
from collections.abc import Sequence
from typing import Any

import federated_language as fl
import numpy as np

from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.structure.containers import is_instance
from secure_agg_crypto.structure.tensors import Array

SPARSE, RAGGED = "SparseTensor", "RaggedTensor"
FIELDS = {
    SPARSE: ("indices", "values", "dense_shape"),
    RAGGED: ("flat_values", "nested_row_splits"),
}
DENSIFY = {SPARSE: "tf.sparse.to_dense", RAGGED: "its to_tensor method"}
_MAKE = {SPARSE: "tf.sparse.from_dense", RAGGED: "tf.ragged.constant"}


def kind_of_value(value: Any) -> str | None:
    """`SPARSE`, `RAGGED`, or None for any other value."""
    if type(value) in (tuple, list, dict):
        return None
    return next((kind for kind in FIELDS if is_instance(value, "tensorflow", kind)), None)


def kind_of_type(type_spec: fl.Type) -> str | None:
    """`SPARSE` or `RAGGED` for a struct with that Python container, and otherwise None."""
    container = type_spec.python_container if isinstance(type_spec, fl.StructType) else None
    if container is None or container.__name__ not in FIELDS:
        return None
    kind: str = container.__name__
    if container is not getattr(sys.modules.get("tensorflow"), kind, None):
        return None
    if not _has_layout(type_spec, kind):
        raise InputTypeError(
            f"{type_spec} is not the type of a tf.{kind}, whose members are {list(FIELDS[kind])}; "
            f"declare it with a tf.{kind}Spec"
        )
    return kind


def kind_of(value: Any, type_spec: fl.Type) -> str | None:
    """The kind of a value that is given for a type, if either of them tells."""
    return kind_of_type(type_spec) or kind_of_value(value)


def kinds_in(type_spec: fl.Type) -> list[str]:
    """The kind of each sparse or ragged tensor within a type, in the type's order."""
    if kind := kind_of_type(type_spec):
        return [kind]
    return [kind for child in type_spec.children() for kind in kinds_in(child)]


def components(value: Any, kind: str) -> dict[str, Any]:
    """The dense parts of a sparse or ragged tensor, by name."""
    return {name: getattr(value, name) for name in FIELDS[kind]}


def take_apart(value: Any, type_spec: fl.StructType, path: str) -> Any:
    """Gives the components of a sparse or ragged tensor that suits the type, or `value` itself."""
    expected, found = kind_of_type(type_spec), kind_of_value(value)
    if found is None:
        if expected and _looks_dense(value, expected):
            raise InputTypeError(
                f"{path}: expected a tf.{expected} or a dict of its components, found "
                f"{type(value).__name__}; make one with {_MAKE[expected]}"
            )
        return value
    if not _has_layout(type_spec, found):
        wanted = f"a tf.{expected}" if expected else type_spec
        raise InputTypeError(f"{path}: expected {wanted}, found a tf.{found}")
    if found == RAGGED and value.ragged_rank != (rank := len(type_spec["nested_row_splits"])):
        raise InputTypeError(
            f"{path}: expected a tf.RaggedTensor of ragged rank {rank}, found one of ragged rank "
            f"{value.ragged_rank}"
        )
    return components(value, found)


def not_dense(kind: str, type_spec: fl.TensorType, path: str) -> InputTypeError:
    """The error for a sparse or ragged tensor in the place of a dense one."""
    return InputTypeError(
        f"{path}: expected {type_spec}, found a tf.{kind}; densify it with {DENSIFY[kind]}, or "
        f"declare it with a tf.{kind}Spec"
    )


def build(members: Sequence[Any], type_spec: fl.StructType) -> Any:
    """Makes the type's sparse or ragged tensor from arrays or tensors, which it does not check."""
    named = dict(zip(type_spec.fields(), members, strict=True))
    container: Any = type_spec.python_container
    if kind_of_type(type_spec) == SPARSE:
        return container(**named)
    splits = levels(named["nested_row_splits"])
    return container.from_nested_row_splits(named["flat_values"], splits, validate=False)


def levels(splits: Any) -> list[Any]:
    """Lists packed `nested_row_splits`, which are a dict if their type names them."""
    return list(splits.values() if isinstance(splits, dict) else splits)


def check(value: tuple[Any, ...], type_spec: fl.StructType, kind: str, path: str) -> None:
    """Refuses canonical components that contradict each other. The error quotes none of them."""
    named = dict(zip(type_spec.fields(), value, strict=True))
    if fault := _sparse_fault(**named) if kind == SPARSE else _ragged_fault(**named):
        raise InputError(f"{path}: not a valid tf.{kind}: {fault}")


def _has_layout(type_spec: fl.StructType, kind: str) -> bool:
    members = dict(type_spec.items())
    if len(type_spec) != len(FIELDS[kind]) or set(members) != set(FIELDS[kind]):
        return False
    if kind == SPARSE:
        data, positions = members["values"], [members["indices"], members["dense_shape"]]
    else:
        data, splits = members["flat_values"], members["nested_row_splits"]
        positions = list(splits.children()) if isinstance(splits, fl.StructType) else []
    return (
        isinstance(data, fl.TensorType)
        and bool(positions)
        and all(isinstance(t, fl.TensorType) and t.dtype.kind == "i" for t in positions)
    )


def _looks_dense(value: Any, kind: str) -> bool:
    if isinstance(value, list):  # Two rows of a ragged tensor could pass for its two components.
        return kind == RAGGED or len(value) != len(FIELDS[kind])
    return hasattr(value, "shape") or np.isscalar(value)


def _sparse_fault(indices: Array, values: Array, dense_shape: Array) -> str | None:
    if (indices.ndim, values.ndim, dense_shape.ndim) != (2, 1, 1):
        return "indices must be a matrix, and values and dense_shape vectors"
    if indices.shape != (len(values), len(dense_shape)):
        return "indices must have a row for each value, and a column for each dimension"
    if np.any(dense_shape < 0):
        return "dense_shape has a negative size"
    if np.any(indices < 0) or np.any(indices >= dense_shape):
        return "an index lies outside dense_shape"
    return None


def _ragged_fault(flat_values: Array, nested_row_splits: Sequence[Array]) -> str | None:
    if flat_values.ndim == 0:
        return "flat_values is a scalar"
    count = len(flat_values)
    for level, splits in reversed(list(enumerate(nested_row_splits))):
        name = f"nested_row_splits[{level}]"
        if splits.ndim != 1 or not splits.size or splits[0] != 0:
            return f"{name} must be a vector that starts at 0"
        if np.any(splits[1:] < splits[:-1]):
            return f"{name} must not decrease"
        if splits[-1] != count:
            return f"{name} must end at the number of items that it splits"
        count = len(splits) - 1
    return None
