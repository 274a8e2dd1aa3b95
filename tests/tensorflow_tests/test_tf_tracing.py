"""`sa.tf_computation`: the types it takes and infers, and what the traced function computes."""

import dataclasses
import subprocess
import sys
from collections import OrderedDict
from typing import Any, NamedTuple

import federated_language as fl
import numpy as np
import pytest
import tensorflow as tf

import secure_agg as sa
from federating_strategies.backends.tensorflow import private_names


@pytest.fixture(autouse=True)
def context():
    with sa.context():
        yield


class Point(NamedTuple):
    y: Any
    x: Any


@dataclasses.dataclass
class Reading:
    value: Any
    label: Any


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (np.int32, "int32"),
        (tf.float64, "float64"),
        (tf.bfloat16, "bfloat16"),
        (tf.string, "str"),
        ((tf.int64, [None, 2]), "int64[?,2]"),
        ((np.float32, (3,)), "float32[3]"),
        (tf.TensorSpec([None], tf.bool), "bool[?]"),
        (tf.TensorSpec(None, tf.float32), str(fl.TensorType(np.float32, None))),
        ({"b": tf.int32, "a": [tf.float32, np.bool_]}, "<b=int32,a=<float32,bool>>"),
        ([("b", tf.int32), ("a", (tf.int32, [2]))], "<b=int32,a=int32[2]>"),
        ((tf.int32, ()), "int32"),
        (({"a": tf.int32}, ()), "<<a=int32>,<>>"),
        (Point(tf.int32, tf.string), "<y=int32,x=str>"),
        (Reading(tf.int32, tf.string), "<value=int32,label=str>"),
        (tf.data.DatasetSpec({"x": tf.TensorSpec([None], tf.int32)}), "<x=int32[?]>*"),
        (fl.SequenceType(np.int32), "int32*"),
    ],
)
def test_declared_types(spec, expected):
    identity = sa.tf_computation(lambda x: x, spec)
    assert str(identity.type_signature) == f"({expected} -> {expected})"


def test_arguments_by_position_and_name():
    @sa.tf_computation(np.int32, (np.int32, [None]))
    def scale(factor, vector):
        return {"scaled": factor * vector, "size": tf.size(vector), "nothing": ()}

    for result in scale(2, [1, 2, 3]), scale(vector=[1, 2, 3], factor=2):
        np.testing.assert_equal(result, {"scaled": [2, 4, 6], "size": 3, "nothing": ()})


def test_containers_go_in_and_come_out():
    @sa.tf_computation(Point(np.int32, np.str_))
    def convert(point):
        return Reading(point.y + 1, tf.strings.upper(point.x))

    assert convert(Point(1, "né\0")) == Reading(2, "Né\0".encode())


def test_types_are_inferred_for_each_call():
    @sa.tf_computation
    def double(x):
        return tf.nest.map_structure(lambda leaf: leaf + leaf, x)

    assert double(2) == 4
    assert double("ab") == b"abab"
    result = double({"t": tf.constant([1.5]), "n": np.arange(2, dtype=np.uint8)})
    np.testing.assert_equal(result, {"t": [3.0], "n": [0, 2]})
    assert result["n"].dtype == np.uint8
    assert sa.tf_computation(lambda d: d.cardinality())(tf.data.Dataset.range(7)) == 7


def test_constants_and_repeated_results():
    assert sa.tf_computation(lambda: (1, 2.5, "a", True, np.int64(4)))() == (1, 2.5, b"a", True, 4)
    assert sa.tf_computation(lambda x, unused: [x, x], np.int32, np.int32)(3, 4) == [3, 3]
    assert sa.tf_computation(lambda x: (), np.int32)(3) == ()


def test_python_control_flow_over_tensors():
    @sa.tf_computation(fl.SequenceType(np.int32))
    def sum_of_odd(numbers):
        total = 0
        for number in numbers:
            if number % 2 == 1:
                total += number
        return total

    assert sum_of_odd([1, 2, 3, 4, 5]) == 9
    assert sum_of_odd([]) == 0


@pytest.mark.parametrize("sizes", [[], [2], [2, 2, 1], [1, 3, 0, 2, 2]])
@pytest.mark.parametrize("container", [dict, OrderedDict, Point, Reading])
def test_datasets_keep_their_members_apart(container, sizes):
    def make(first, second):
        is_mapping = issubclass(container, dict)
        return container(y=first, x=second) if is_mapping else container(first, second)

    def split(element):
        if container is Reading:  # a dataset holds it as a dict
            return element["value"], element["label"]
        return element if container is Point else (element["y"], element["x"])

    vector = tf.TensorSpec([None], tf.int32)
    element_type = sa.tf_computation(lambda x: x, make(vector, vector)).type_signature.parameter

    @sa.tf_computation(fl.SequenceType(element_type))
    def transform(dataset):
        difference = dataset.reduce(0, lambda t, e: t + tf.reduce_sum(split(e)[0] - split(e)[1]))
        return dataset.map(lambda e: Point(split(e)[0] + 1, split(e)[1])), difference, len(dataset)

    elements, difference, length = transform([make([10] * n, [3] * n) for n in sizes])
    assert [(e.y.tolist(), e.x.tolist()) for e in elements] == [([11] * n, [3] * n) for n in sizes]
    assert (difference, length) == (7 * sum(sizes), len(sizes))


def test_variables_start_afresh_and_may_depend_on_arguments():
    @sa.tf_computation(np.float32)
    def count(start):
        total, step = tf.Variable(start), tf.Variable(2.0)
        for _ in tf.range(3):
            total.assign_add(step)
        return total

    assert [count(1.0), count(1.0), count(5.0)] == [7.0, 7.0, 11.0]


def test_captured_values_are_copied():
    variable = tf.Variable([1.0, 2.0])
    large = tf.range(1000.0)
    dataset = tf.data.Dataset.range(4).map(lambda x: x * x)

    @sa.tf_computation
    def use():
        variable.assign_add([1.0, 1.0])
        return variable, tf.reduce_sum(large), dataset

    variable.assign([50.0, 50.0])
    for _ in range(2):
        np.testing.assert_equal(use(), ([2.0, 3.0], 499500.0, [0, 1, 4, 9]))
    assert variable.numpy().tolist() == [50.0, 50.0]


def make_table():
    entries = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
    return tf.lookup.StaticHashTable(entries, default_value=-1)


def test_lookup_tables_from_inside_and_outside():
    outside = make_table()
    mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, default_value=0)
    mutable.insert("b", 5)

    def count(keys):
        mutable.insert(keys, mutable.lookup(keys) + 1)
        return mutable.lookup(keys)

    for lookup, expected in [
        (lambda keys: make_table()[keys], [2, -1]),
        (lambda keys: outside[keys], [2, -1]),
        (count, [6, 1]),
    ]:
        computation = sa.tf_computation(lookup, (np.str_, [None]))
        assert [computation(["b", "z"]).tolist() for _ in range(2)] == [expected] * 2


def test_an_iterator_cannot_be_captured():
    iterator = iter(tf.data.Dataset.range(3))
    with pytest.raises(sa.InputError, match="make it inside the function"):
        sa.tf_computation(lambda: iterator.get_next())


def test_computations_call_computations():
    @sa.tf_computation(np.int32)
    def bump(x):
        variable = tf.Variable(10)
        variable.assign_add(x)
        return {"bumped": variable}

    @sa.tf_computation
    def total(numbers):
        return numbers.reduce(0, lambda a, b: a + b)

    @sa.tf_computation(fl.SequenceType(np.int32))
    def outer(numbers):
        return bump(1)["bumped"], bump(total(numbers))["bumped"]

    assert outer([1, 2, 3]) == (11, 16)


def ints(*shape):
    return tf.TensorSpec(shape, tf.int32)


def rows(count):
    return tf.RaggedTensorSpec([count, None], tf.int32)


def last_size(dataset):
    return dataset.reduce(0, lambda _, x: x.shape[0])


@pytest.mark.parametrize(
    ("size", "declared", "given", "right", "wrong"),
    [
        (lambda x: x.shape[0], ints(3), ints(None), [6, 6, 6], [6, 6]),
        (lambda x: tf.reduce_sum(x) // x.shape[0], ints(3), ints(None), [3, 3, 3], [6, 6]),
        (lambda x: x.shape[1], ints(None, 3), ints(1, None), [[1, 2, 3]], [[1, 2]]),
        (lambda x: x.shape[0], ints(3), tf.TensorSpec(None, tf.int32), [1, 2, 3], [[1], [2], [3]]),
        (lambda x: x.shape[1], ints(None, 3), tf.TensorSpec(None, tf.int32), [[1, 2, 3]], 1),
        (lambda x: 3, ints(), tf.TensorSpec(None, tf.int32), 1, [1]),
        (lambda x: x["a"].shape[0], {"a": ints(3)}, {"a": ints(None)}, {"a": [1] * 3}, {"a": []}),
        (
            lambda x: x.nrows(),
            rows(3),
            rows(None),
            tf.ragged.constant([[1], [], [2]]),
            tf.ragged.constant([[1], [2]]),
        ),
        (
            last_size,
            tf.data.DatasetSpec(ints(3)),
            tf.data.DatasetSpec(ints(None)),
            [[1, 2, 3]],
            [[1, 2, 3], [1, 2]],
        ),
        (
            last_size,
            tf.data.DatasetSpec(rows(3)),
            tf.data.DatasetSpec(rows(None)),
            [tf.ragged.constant([[1], [], [2]])],
            [tf.ragged.constant([[1], [2]])],
        ),
    ],
)
def test_an_inner_call_checks_sizes_that_were_open(size, declared, given, right, wrong):
    inner = sa.tf_computation(size, declared)
    outer = sa.tf_computation(lambda x: inner(x), given)
    assert outer(right) == 3
    with pytest.raises(sa.InputError, match="inner call.*declared shape"):
        outer(wrong)


def test_a_checked_inner_call_works_in_a_branch_and_under_a_tape():
    square = sa.tf_computation(lambda x: tf.reduce_sum(x * x), (np.float32, [2]))

    @sa.tf_computation((np.float32, [None]))
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cond(tf.size(x) == 2, lambda: square(x), lambda: tf.reduce_sum(x))
        return tape.gradient(y, x)

    assert slope([1.0, 2.0]).tolist() == [2, 4]
    assert slope([5.0]).tolist() == [1]


def test_the_same_function_gives_the_same_bytes():
    def trace():
        outside = tf.Variable(2)

        def function(numbers):
            inside = tf.Variable(0)
            for number in numbers.map(lambda x: x * outside).shuffle(3):
                if number > 2:
                    inside.assign_add(number + make_table()[tf.constant("a")])
            return inside

        return sa.tf_computation(function, fl.SequenceType(np.int32))

    first, second = trace(), trace()
    assert first([1, 2, 3]) == 12
    assert first.to_proto().SerializeToString() == second.to_proto().SerializeToString()


@pytest.mark.parametrize(
    ("function", "spec", "message"),
    [
        (lambda x: None, np.int32, "returns None"),
        (lambda x: (x, None), np.int32, "cannot take or return a NoneType"),
        (lambda x: {1: x}, np.int32, "keys of a dict"),
        (lambda x: x, tf.OptionalSpec(tf.TensorSpec([])), "OptionalSpec"),
        (lambda x: x, tf.variant, "tensor of variant"),
        (lambda x: x, fl.FederatedType(np.int32, fl.CLIENTS), "fl.federated_map"),
    ],
)
def test_what_cannot_be_traced(function, spec, message):
    with pytest.raises(sa.InputError, match=message):
        sa.tf_computation(function, spec)


def test_without_tensorflow_the_error_says_how_to_install_it():
    program = """
import sys
sys.modules["tensorflow"] = None
import secure_agg as sa
try:
    sa.tf_computation(lambda x: x)
except sa.InputError as error:
    print(error)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[tensorflow]"' in output.stdout, output.stderr


def test_a_private_name_that_is_gone_is_named(monkeypatch):
    private_names._find.cache_clear()
    monkeypatch.delattr(tf.__internal__.autograph, "tf_convert")
    with pytest.raises(sa.InputError, match="lacks tensorflow.__internal__.autograph.tf_convert"):
        sa.tf_computation(lambda x: x + 1, np.int32)
