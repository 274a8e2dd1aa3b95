"""Carries sequences into and out of a graph, in which they are datasets.

A dataset's element is a flat list of components. `tf.data` orders the members of a dict by key,
whatever the dict's own order, so a struct whose members all have names is laid out that way.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import federated_language as fl
import numpy as np
from numpy.typing import NDArray

from federating_strategies import values
from federating_strategies.backends.tensorflow import tensors
from federating_strategies.backends.tensorflow.lazy import tf
from secure_agg_crypto.errors import InputError


class ElementSchema:
    """The components of one element type, in the order of `tf.data`."""

    def __init__(self, element_type: fl.Type) -> None:
        self._element_type = element_type
        leaf_types = [leaf_type for _, _, leaf_type in values.leaves(None, element_type)]
        if not leaf_types or not all(isinstance(t, fl.TensorType) for t in leaf_types):
            raise InputError(f"a dataset's elements must hold tensors, found {element_type}")
        self._order = _order(element_type, itertools.count())
        self._inverse = np.argsort(self._order).tolist()
        self.types = [leaf_types[index] for index in self._order]
        self.specs = tuple(tensors.spec(tensor_type) for tensor_type in self.types)

    def stacks(self, elements: list[Any]) -> list[list[NDArray[Any]]]:
        """Stacks the components of each stretch of elements of one shape. Gives at least one."""
        if not elements:
            return [[_no_rows(tensor_type) for tensor_type in self.types]]
        rows = ([flat[index] for index in self._order] for flat in map(values.flatten, elements))
        return [
            [np.stack(column) for column in zip(*stretch, strict=True)]
            for _, stretch in itertools.groupby(rows, lambda row: [x.shape for x in row])
        ]

    def element(self, components: Sequence[Any]) -> Any:
        return values.unflatten((components[i] for i in self._inverse), self._element_type)


def _no_rows(tensor_type: fl.TensorType) -> NDArray[Any]:
    shape = [dim or 0 for dim in tensor_type.shape or ()]
    return np.empty([0, *shape], tensors.array_dtype(tensor_type))


def _order(type_spec: fl.Type, counter: Iterator[int]) -> list[int]:
    if not isinstance(type_spec, fl.StructType):
        return [next(counter)]
    members = [(name, _order(member, counter)) for name, member in type_spec.items()]
    if all(name for name, _ in members):
        members.sort()
    return [index for _, indices in members for index in indices]


def fed_dataset(schema: ElementSchema) -> tuple[Any, list[Any]]:
    """Adds a dataset to the default graph. Returns its variant, and placeholders for `feeds`.

    Elements may differ in shape. So each component arrives as its stacks' values end to end, their
    dimensions end to end, and a table of where each stack's part of both starts and stops.
    """
    placeholder = tf.compat.v1.placeholder
    length = placeholder(tf.int64, [])
    flats = [placeholder(spec.dtype, [None]) for spec in schema.specs]
    dims = [placeholder(tf.int64, [None]) for _ in schema.specs]
    tables = [placeholder(tf.int64, [None, 4]) for _ in schema.specs]

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def unstack(*rows: Any) -> Any:
        stacks = []
        for flat, dim, row, spec in zip(flats, dims, rows, schema.specs, strict=True):
            start, stop, first_dim, last_dim = tf.split(row, 4)
            shape = tf.strided_slice(dim, first_dim, last_dim)
            stacks.append(tf.reshape(tf.strided_slice(flat, start, stop), shape))
            stacks[-1].set_shape(tf.TensorShape([None]).concatenate(spec.shape))
        return tf.data.Dataset.from_tensor_slices(tuple(stacks))

    def two_stacks() -> Any:
        # Batches and a shorter last one. This spares `flat_map`, which compiles on every run.
        first, second = (unstack(*(table[row] for table in tables)) for row in range(2))
        return first.concatenate(second)

    def many_stacks() -> Any:
        dataset = tf.data.Dataset.from_tensor_slices(tuple(tables)).flat_map(unstack)
        return dataset.apply(tf.data.experimental.assert_cardinality(length))

    dataset = tf.cond(tf.equal(tf.size(tables[0]), 2 * 4), two_stacks, many_stacks)
    # The data is in memory already, and tuning a pipeline costs milliseconds on every run.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    variant = tf.data.experimental.to_variant(dataset.with_options(options))
    placeholders = itertools.chain(*zip(flats, dims, tables, strict=True))
    return variant, [length, *placeholders]


def feeds(schema: ElementSchema, elements: list[Any]) -> list[NDArray[Any]]:
    """The values of the placeholders of `fed_dataset`."""
    stacks = schema.stacks(elements)
    if len(stacks) == 1:
        stacks.append([x[:0] for x in stacks[0]])
    result = [np.array(len(elements), np.int64)]
    for column in zip(*stacks, strict=True):
        sizes = np.array([(x.size, x.ndim) for x in column], np.int64)
        stops = sizes.cumsum(axis=0)
        result += [
            np.concatenate([x.ravel() for x in column]),
            np.array([dim for x in column for dim in x.shape], np.int64),
            np.stack([stops - sizes, stops], axis=2).reshape(-1, 4),
        ]
    return result


def add_reader(schema: ElementSchema, variant: Any) -> tuple[Any, list[Any]]:
    """Adds an iterator to the default graph.

    Returns a tensor that starts it and gives the dataset's cardinality, and the next components.
    """
    structure = {
        "output_types": [spec.dtype for spec in schema.specs],
        "output_shapes": [spec.shape for spec in schema.specs],
    }
    iterator = tf.raw_ops.IteratorV2(shared_name="", container="", **structure)
    with tf.control_dependencies([tf.raw_ops.MakeIterator(dataset=variant, iterator=iterator)]):
        start = tf.raw_ops.DatasetCardinality(input_dataset=variant)
    return start, tf.raw_ops.IteratorGetNext(iterator=iterator, **structure)


def read(
    schema: ElementSchema, cardinality: int, get_next: Callable[[], Sequence[Any]]
) -> list[Any]:
    """Lists the elements of a started reader."""
    elements: list[Any] = []
    size = 0
    too_long = (
        cardinality == tf.data.INFINITE_CARDINALITY or cardinality > values.MAX_SEQUENCE_ELEMENTS
    )
    while not too_long:
        try:
            fetched = get_next()
        except tf.errors.OutOfRangeError:
            return elements
        components = [tensors.result(x, t) for x, t in zip(fetched, schema.types, strict=True)]
        elements.append(schema.element(components))
        size += values.size_in_bytes(components)
        too_long = len(elements) > values.MAX_SEQUENCE_ELEMENTS or size > values.MAX_SEQUENCE_BYTES
    raise InputError(
        f"a dataset is endless, or exceeds the limit of {values.MAX_SEQUENCE_ELEMENTS:,} elements "
        f"and {values.MAX_SEQUENCE_BYTES:,} bytes for a sequence; batch it, or shorten it with "
        "take()"
    )
