"""Turns TensorFlow's dtypes, specs and values into types."""

from collections.abc import Callable, Mapping
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import composites
from federating_strategies.backends.tensorflow.lazy import tf
from secure_agg_crypto.errors import InputTypeError
from secure_agg_crypto.structure.containers import contents


def members(value: Any) -> list[tuple[str | None, Any]] | None:
    """Lists the names and members of a container. Returns None for anything else."""
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        raise InputTypeError("the keys of a dict in a computation must be strings")
    found = None if isinstance(value, fl.Type | fl.TypedObject) else contents(value)
    return None if found is None else found.items()


def map_struct(value: Any, leaf_type: Callable[[Any], fl.Type]) -> fl.Type:
    """The type of nested containers, given a function for what they hold."""
    items = members(value)
    if items is None:
        return leaf_type(value)
    container = type(value)
    if container.__module__.startswith(("keras.", "tensorflow.")):  # wrappers that track variables
        container = next((c for c in (dict, list) if isinstance(value, c)), container)
    types = [(name, map_struct(member, leaf_type)) for name, member in items]
    return fl.StructWithPythonType([(n, t) if n else t for n, t in types], container)


def to_type(spec: Any) -> fl.Type:
    """`fl.to_type`, which also takes a `tf.DType`, and the spec of any tensor or of a dataset."""
    if isinstance(spec, tf.DType):
        return _tensor_type(spec, ())
    if isinstance(spec, tf.TensorSpec):
        return _tensor_type(spec.dtype, spec.shape)
    if isinstance(spec, tf.data.DatasetSpec):
        return fl.SequenceType(to_type(spec.element_spec))
    if isinstance(spec, tf.SparseTensorSpec):
        return _sparse_type(spec)
    if isinstance(spec, tf.RaggedTensorSpec):
        return _ragged_type(spec)
    if isinstance(spec, tf.TypeSpec):
        raise _unsupported(spec)
    items = members(spec)
    if type(spec) is tuple and len(spec) == 2 and _is_dtype(spec[0]) and _is_shape(spec[1]):
        return _tensor_type(*spec)
    if items and all(name is None and _is_named(member) for name, member in items):
        return fl.StructType([(name, to_type(member)) for name, member in spec])
    if items is not None:
        container = type(spec)
        types = [(name, to_type(member)) for name, member in items]
        return fl.StructWithPythonType([(n, t) if n else t for n, t in types], container)
    try:
        return fl.to_type(spec)
    except (TypeError, NotImplementedError) as error:
        raise InputTypeError(str(error)) from None


def infer_type(value: Any) -> fl.Type:
    """The type of an argument, for a computation that declares none."""
    return map_struct(value, _infer_leaf)


def _infer_leaf(value: Any) -> fl.Type:
    if isinstance(value, tf.data.Dataset):
        return fl.SequenceType(to_type(value.element_spec))
    if kind := composites.kind_of_value(value):
        return _composite_type(kind, *map(infer_type, composites.components(value, kind).values()))
    if isinstance(value, fl.TypedObject | bool | int | float | complex | str | bytes):
        return fl.framework.infer_type(value)
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return _tensor_type(value.dtype, value.shape)
    raise _unsupported(value)


def _sparse_type(spec: Any) -> fl.Type:
    rank = spec.shape.rank
    return _composite_type(
        composites.SPARSE,
        _tensor_type(tf.int64, [None, rank]),
        _tensor_type(spec.dtype, [None]),
        _tensor_type(tf.int64, [rank]),
    )


def _ragged_type(spec: Any) -> fl.Type:
    if spec.ragged_rank == 0:  # one row of a ragged matrix, which is a dense tensor
        return _tensor_type(spec.dtype, spec.shape)
    count, splits = spec.shape[0], []
    for length in (spec.shape[1 + level] for level in range(spec.ragged_rank)):
        splits.append(_tensor_type(spec.row_splits_dtype, [None if count is None else count + 1]))
        count = None if count is None or length is None else count * length
    shape = tf.TensorShape([count]).concatenate(spec.shape[1 + spec.ragged_rank :])
    return _composite_type(
        composites.RAGGED, _tensor_type(spec.dtype, shape), fl.StructWithPythonType(splits, tuple)
    )


def _composite_type(kind: str, *components: fl.Type) -> fl.Type:
    named = list(zip(composites.FIELDS[kind], components, strict=True))
    return fl.StructWithPythonType(named, getattr(tf, kind))


def _tensor_type(dtype: Any, shape: Any) -> fl.TensorType:
    dtype = tf.as_dtype(np.str_ if getattr(dtype, "kind", "") in ("S", "U") else dtype).base_dtype
    if not dtype.is_numpy_compatible or dtype.is_quantized:
        raise InputTypeError(f"a computation cannot take or return a tensor of {dtype.name}")
    shape = tf.TensorShape(shape)
    return fl.TensorType(
        np.str_ if dtype == tf.string else dtype.as_numpy_dtype,
        None if shape.rank is None else shape.as_list(),
    )


def _is_dtype(spec: Any) -> bool:
    return isinstance(spec, type | np.dtype | tf.DType)


def _is_shape(spec: Any) -> bool:
    if isinstance(spec, list | tuple):
        return all(dim is None or isinstance(dim, int) for dim in spec)
    return spec is None or isinstance(spec, tf.TensorShape)


def _is_named(spec: Any) -> bool:
    return isinstance(spec, list | tuple) and len(spec) == 2 and isinstance(spec[0], str)


def _unsupported(value: Any) -> InputTypeError:
    return InputTypeError(
        f"a computation cannot take or return a {type(value).__name__}; use dense, sparse or "
        "ragged tensors, datasets, and dicts, lists, tuples or dataclasses of them"
    )
