"""Checks that a traced graph makes when it runs, so that they are saved with it.

A graph's results wait for all of its assertions, even those on a tensor that it does not use.
Their texts are constants, and quote no value.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import federated_language as fl

from federating_strategies import composites
from federating_strategies.backends.tensorflow.lazy import tf

_Rules = Iterator[tuple[list[Any], str]]


def asserting(conditions: list[Any], text: str) -> Any:
    """A context whose operations run only if all the conditions hold."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=[text])
    return tf.control_dependencies([check])


def with_shape(tensor: Any, shape: Any) -> Any:
    """Holds an inner call's argument to its parameter's shape, where tracing could not."""
    if tensor.shape.is_subtype_of(shape):
        return tensor
    # The padding leaves a size to compare on every axis, even if the rank is too low.
    found = tf.pad(tf.shape(tensor, tf.int64), [[0, shape.rank]])
    matches = [tf.equal(tf.rank(tensor), shape.rank)]
    matches += [tf.equal(found[axis], size) for axis, size in enumerate(shape) if size is not None]
    text = f"an argument of an inner call does not have the declared shape {shape.as_list()}"
    # `ensure_shape` alone is pruned if the callee reads nothing but the static shape.
    with asserting(matches, text):
        return tf.ensure_shape(tensor, shape)


def valid_components(members: list[Any], type_spec: fl.StructType, kind: str) -> list[Any]:
    """Returns the members of a sparse or ragged tensor, held to the rules of `composites.check`."""
    named = dict(zip(type_spec.fields(), members, strict=True))
    rules = _sparse_rules(**named) if kind == composites.SPARSE else _ragged_rules(**named)
    with contextlib.ExitStack() as passed:  # Each rule relies on those before it.
        for conditions, fault in rules:
            passed.enter_context(asserting(conditions, f"not a valid tf.{kind}: {fault}"))
        return list(tf.nest.map_structure(tf.identity, members))


def _sparse_rules(indices: Any, values: Any, dense_shape: Any) -> _Rules:
    yield (
        [tf.equal(tf.rank(x), rank) for x, rank in ((indices, 2), (values, 1), (dense_shape, 1))],
        "indices must be a matrix, and values and dense_shape vectors",
    )
    yield (
        [
            tf.equal(_length(indices), _length(values)),
            tf.equal(_length(indices, 1), _length(dense_shape)),
        ],
        "indices must have a row for each value, and a column for each dimension",
    )
    yield [tf.reduce_all(dense_shape >= 0)], "dense_shape has a negative size"
    yield (
        [tf.reduce_all(indices >= 0), tf.reduce_all(indices < dense_shape)],
        "an index lies outside dense_shape",
    )


def _ragged_rules(flat_values: Any, nested_row_splits: Any) -> _Rules:
    yield [tf.rank(flat_values) > 0], "flat_values is a scalar"
    count = _length(flat_values)
    for level, splits in reversed(list(enumerate(composites.levels(nested_row_splits)))):
        name = f"nested_row_splits[{level}]"
        first = tf.reshape(splits, [-1])[:1]
        yield (
            [tf.equal(tf.rank(splits), 1), tf.reduce_any(tf.equal(first, 0))],
            f"{name} must be a vector that starts at 0",
        )
        yield [tf.reduce_all(splits[1:] >= splits[:-1])], f"{name} must not decrease"
        yield (
            [tf.equal(tf.cast(splits[-1], tf.int64), count)],
            f"{name} must end at the number of items that it splits",
        )
        count = _length(splits) - 1


def _length(tensor: Any, axis: int = 0) -> Any:
    return tf.shape(tensor, tf.int64)[axis]
