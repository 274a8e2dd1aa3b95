"""Holds a sparse or ragged parameter to the shape in its spec.

A struct type has no place for the dense shape, so the graph asserts it. The traced function then
sees it as a static shape, which Keras needs to build a layer.
"""

from collections.abc import Iterator
from typing import Any

import federated_language as fl

from federating_strategies import composites
from federating_strategies.backends.tensorflow import assertions, type_specs
from federating_strategies.backends.tensorflow.lazy import tf


def find(spec: Any) -> Iterator[Any]:
    """Yields a shape or None for each sparse or ragged tensor in the order of the spec's type."""
    if isinstance(spec, fl.Type):
        yield from (None for _ in composites.kinds_in(spec))
    elif isinstance(spec, tf.data.DatasetSpec):
        yield from find(spec.element_spec)
    elif isinstance(spec, tf.SparseTensorSpec | tf.RaggedTensorSpec):
        if composites.kind_of_type(type_specs.to_type(spec)):
            yield spec.shape
    else:
        for _, member in type_specs.members(spec) or ():
            yield from find(member)


def impose(value: Any, shape: Any) -> Any:
    """Returns the tensor with that static shape. It fails at run time if it has another."""
    if shape is None or shape.rank is None:
        return value
    return _sparse(value, shape) if isinstance(value, tf.SparseTensor) else _ragged(value, shape)


def _sparse(value: Any, shape: Any) -> Any:
    if all(size is None for size in shape):
        return value
    pairs = list(zip(tf.unstack(value.dense_shape), shape, strict=True))
    matches = [tf.equal(found, size) for found, size in pairs if size is not None]
    with _asserting(matches, composites.SPARSE, shape):
        sizes = [found if size is None else tf.constant(size, tf.int64) for found, size in pairs]
        return tf.SparseTensor(
            tf.identity(value.indices), tf.identity(value.values), tf.stack(sizes)
        )


def _ragged(value: Any, shape: Any) -> Any:
    # The type has the number of rows and the dense dimensions. That leaves uniform row lengths.
    levels = list(zip(value.nested_row_splits, shape[1:], strict=False))
    matches = [
        tf.reduce_all(tf.equal(splits[1:] - splits[:-1], length))
        for splits, length in levels
        if length is not None
    ]
    if not matches:
        return value
    with _asserting(matches, composites.RAGGED, shape):
        result = tf.identity(value.flat_values)
        for splits, length in reversed(levels):
            if length is None:
                result = tf.RaggedTensor.from_row_splits(result, splits, validate=False)
            else:
                rows = tf.size(splits, out_type=splits.dtype) - 1
                result = tf.RaggedTensor.from_uniform_row_length(
                    result, tf.constant(length, splits.dtype), rows, validate=False
                )
        return result


def _asserting(conditions: list[Any], kind: str, shape: Any) -> Any:
    text = f"a tf.{kind} does not have the declared shape {shape.as_list()}"
    return assertions.asserting(conditions, text)
