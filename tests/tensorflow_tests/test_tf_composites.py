"""Sparse and ragged tensors as parameters, results and elements of sequences."""

import dataclasses
from collections import OrderedDict
from pathlib import Path
from typing import Any

import federated_language as fl
import numpy as np
import pytest
import tensorflow as tf
from tff_calls import assert_matches, open_call

import secure_agg as sa
from deployment import CLIENTS, Deployment

CASES = Path(__file__).resolve().parents[1] / "tff_cases"
MATRICES = [[[1, 0, 2], [0, 0, 3]], [[0, 0, 0], [0, 0, 0]], [[0, 4, 0], [5, 0, 0]], [[6, 0, 0]] * 2]
ROWS = [[1, 2], [], [3]]
SPARSE = tf.SparseTensorSpec([2, 3], tf.int32)
RAGGED = tf.RaggedTensorSpec([None, None], tf.int32)
sparse, ragged = tf.sparse.from_dense, tf.ragged.constant


@pytest.fixture(autouse=True)
def context():
    with sa.context():
        yield


def identity(spec):
    return sa.tf_computation(lambda x: x, spec)


def type_of(spec):
    return identity(spec).type_signature.parameter


def at_clients(member):
    return fl.FederatedType(member, fl.CLIENTS)


def listed(value):
    """Nested lists, with the zeros of a sparse tensor filled in."""
    if isinstance(value, tf.SparseTensor):
        return tf.sparse.to_dense(value).numpy().tolist()
    return value.to_list()


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert found.dtype == expected.dtype
    assert listed(found) == listed(expected)
    if isinstance(expected, tf.RaggedTensor):
        assert found.ragged_rank == expected.ragged_rank
        assert found.row_splits.dtype == expected.row_splits.dtype


@pytest.mark.parametrize(
    ("spec", "value", "signature"),
    [
        (SPARSE, sparse(MATRICES[0]), "<indices=int64[?,2],values=int32[?],dense_shape=int64[2]>"),
        (
            tf.SparseTensorSpec(None, tf.string),
            sparse([[["", ""]]]),
            "<indices=int64[?,?],values=str[?],dense_shape=int64[?]>",
        ),
        (
            tf.SparseTensorSpec([None], tf.bfloat16),
            sparse(tf.constant([0, 1.5], tf.bfloat16)),
            "<indices=int64[?,1],values=bfloat16[?],dense_shape=int64[1]>",
        ),
        (
            tf.RaggedTensorSpec([3, None], tf.int32),
            ragged(ROWS),
            "<flat_values=int32[?],nested_row_splits=<int64[4]>>",
        ),
        (
            tf.RaggedTensorSpec([None, None, None], tf.string, row_splits_dtype=tf.int32),
            ragged([[["pêche", ""], []], []], row_splits_dtype=tf.int32),
            "<flat_values=str[?],nested_row_splits=<int32[?],int32[?]>>",
        ),
        (
            tf.RaggedTensorSpec([None, None], tf.string),
            ragged([], tf.string, ragged_rank=1),
            "<flat_values=str[?],nested_row_splits=<int64[?]>>",
        ),
        (
            tf.RaggedTensorSpec([None, None, 2], tf.float32, ragged_rank=1),
            ragged([[[1.0, 2.0]], []], ragged_rank=1),
            "<flat_values=float32[?,2],nested_row_splits=<int64[?]>>",
        ),
        (
            tf.RaggedTensorSpec([1, 3, None], tf.int32),
            ragged([ROWS]),
            "<flat_values=int32[?],nested_row_splits=<int64[2],int64[4]>>",
        ),
        (
            tf.RaggedTensorSpec(None, tf.int32, ragged_rank=1),
            ragged(ROWS),
            "<flat_values='int32'(shape=None),nested_row_splits=<int64[?]>>",
        ),
    ],
)
def test_a_value_crosses_alone_and_in_a_sequence(spec, value, signature):
    seen = []
    alone = sa.tf_computation(lambda x: seen.append(x.shape) or x, spec)
    assert str(alone.type_signature.parameter) == signature
    assert seen[0] == spec.shape or spec.shape.rank is None
    assert_same(alone(value), value)
    assert_same(sa.tf_computation(lambda x: x)(value), value)

    many = identity(tf.data.DatasetSpec(spec))
    assert_same(*many([value]), value)
    for graphs in (False, True):
        message, type_spec = sa.serialize_value(
            [value], many.type_signature.parameter, dataset_graphs=graphs
        )
        assert_same(*sa.deserialize_value(message, type_spec)[0], value)


@dataclasses.dataclass
class Example:
    tokens: Any
    features: Any


def test_in_structures_each_keeps_its_own_declared_shape():
    wide = tf.SparseTensorSpec([None, 5], tf.int32)
    seen = []

    @sa.tf_computation(type_of(SPARSE), Example(RAGGED, [wide]), tf.data.DatasetSpec({"x": SPARSE}))
    def swap(first, example, data):
        seen.extend([first.shape, example.features[0].shape, data.element_spec["x"].shape])
        return {"b": Example(example.tokens + 1, first), "a": example.features}

    result = swap(sparse([[7]]), Example(ragged(ROWS), [sparse([[0, 0, 0, 0, 8]])]), data=[])
    assert [shape.as_list() for shape in seen] == [[None, None], [None, 5], [2, 3]]
    assert listed(result["b"].tokens) == [[2, 3], [], [4]]
    assert listed(result["b"].features) == [[7]]
    assert listed(result["a"][0]) == [[0, 0, 0, 0, 8]]


def test_one_computation_calls_another_and_traces_to_the_same_bytes():
    def trace():
        double = sa.tf_computation(lambda x, y: (x * 2, y * 2), SPARSE, RAGGED)
        return sa.tf_computation(lambda x: double(*double(x, ragged(ROWS))), SPARSE)

    first, second = trace(), trace()
    assert list(map(listed, first(sparse(MATRICES[0])))) == [
        [[4, 0, 8], [0, 0, 12]],
        [[4, 8], [], [12]],
    ]
    assert sa.computation_digest(first) == sa.computation_digest(second)


def test_a_dataset_is_batched_mapped_and_reduced():
    data = tf.data.Dataset.zip(
        tf.data.Dataset.from_tensor_slices(sparse(MATRICES)),
        tf.data.Dataset.from_tensor_slices(ragged([ROWS, [], [[4]], [[], []]])),
    )

    @sa.tf_computation(tf.data.DatasetSpec(data.element_spec))
    def summarize(data):
        total = data.reduce(tf.zeros([2, 3], tf.int32), lambda t, e: t + tf.sparse.to_dense(e[0]))
        return total, data.batch(3).map(lambda x, y: {"y": -y, "x": x})

    total, batches = summarize(data)
    assert total.tolist() == np.sum(MATRICES, axis=0).tolist()
    assert [listed(batch["x"]) for batch in batches] == [MATRICES[:3], MATRICES[3:]]
    assert [listed(batch["y"]) for batch in batches] == [
        [[[-1, -2], [], [-3]], [], [[-4]]],
        [[[], []]],
    ]
    assert summarize([])[1] == []


def test_the_rows_of_a_ragged_matrix_are_dense():
    rows = sa.tf_computation(lambda x: tf.data.Dataset.from_tensor_slices(x), RAGGED)
    assert str(rows.type_signature.result) == "int32[?]*"
    assert [row.tolist() for row in rows(ragged(ROWS))] == ROWS
    again = sa.tf_computation(lambda data: data.ragged_batch(3))
    assert listed(*again(tf.data.Dataset.from_tensor_slices(ragged(ROWS)))) == ROWS


def test_sequence_intrinsics():
    negate = sa.tf_computation(lambda x: -x, RAGGED)
    append = sa.tf_computation(lambda a, b: tf.concat([a, b], 0), RAGGED, RAGGED)
    empty = sa.tf_computation(lambda: ragged([], tf.int32, ragged_rank=1))

    @fl.federated_computation(fl.SequenceType(type_of(RAGGED)))
    def joined(parts):
        zero = identity(RAGGED)(empty())  # Its type must leave the sizes open.
        return fl.sequence_reduce(fl.sequence_map(negate, parts), zero, append)

    assert listed(joined([ragged(ROWS), ragged([[4]])])) == [[-1, -2], [], [-3], [-4]]


def test_clients_densify_and_sum_securely(tmp_path):
    densify = sa.tf_computation(lambda x: tf.sparse.to_dense(x), SPARSE)
    transpose = sa.tf_computation(lambda x: tf.sparse.transpose(x))
    assert str(densify.type_signature.result) == "int32[2,3]"

    @fl.federated_computation(at_clients(densify.type_signature.parameter))
    def run(matrices):
        total = fl.federated_secure_sum(fl.federated_map(densify, matrices), 10)
        return total, fl.federated_map(transpose, matrices)

    clients = [sparse(matrix) for matrix in MATRICES]
    total, transposed = run(clients)
    assert total.tolist() == np.sum(MATRICES, axis=0).tolist()
    assert list(map(listed, transposed)) == np.transpose(MATRICES, (0, 2, 1)).tolist()

    sa.save_computation(run, tmp_path / "run.pb")
    loaded = sa.load_computation(tmp_path / "run.pb")
    total, parts = loaded(clients)
    assert total.tolist() == np.sum(MATRICES, axis=0).tolist()
    assert listed(tf.SparseTensor(**parts[0])) == [[1, 0], [0, 0], [2, 3]]
    with pytest.raises(sa.InputError, match="outside dense_shape"):
        loaded([*clients, tf.SparseTensor([[5, 5]], [1], [2, 3])])


def test_results_have_the_types_and_values_of_tffs(tmp_path):
    @sa.tf_computation((np.int32, [2, 3]), (np.str_, [None]))
    def convert(matrix, lines):
        words = tf.strings.split(lines)
        return OrderedDict(
            sparse=sparse(matrix),
            fixed=tf.SparseTensor([[0, 1]], [1.5], [2, 3]),
            nothing=sparse(0 * matrix),
            words=(words, words.to_sparse()),
            letters=tf.strings.bytes_split(words).with_row_splits_dtype(tf.int32),
            pairs=tf.RaggedTensor.from_row_lengths(tf.transpose(matrix), [2, 0, 1]),
        )

    call = open_call(CASES / "sparse_and_ragged_results", tmp_path)
    assert str(convert.type_signature) == str(call.computation.type_signature)
    message, _ = sa.serialize_value(convert(*call.arguments), convert.type_signature.result)
    assert_matches(sa.deserialize_value(message)[0], call.expected)


def test_tffs_computations_take_the_tensors_themselves(tmp_path):
    matrices = [sparse(matrix) for matrix in MATRICES]
    tokens = [ragged([[x for x in row if x] for row in matrix], tf.int32) for matrix in MATRICES]
    arguments = {
        "sparse_at_clients": matrices,
        "ragged_argument": ragged([[["fig", "plum"], []], [], [["pêche"]]]),
        "sparse_and_ragged_elements": [
            {"x": x, "tokens": t} for x, t in zip(matrices, tokens, strict=True)
        ],
    }
    for name, argument in arguments.items():
        call = open_call(CASES / name, tmp_path)
        assert_matches(call.computation(argument), call.expected)


def sparse_parts(indices, values, dense_shape=(2, 3)):
    return {"indices": indices, "values": values, "dense_shape": dense_shape}


def ragged_parts(splits):
    return {"flat_values": [1, 2, 3], "nested_row_splits": [splits]}


@pytest.mark.parametrize(
    ("spec", "value", "message"),
    [
        (SPARSE, np.eye(3, dtype=np.int32), "expected a tf.SparseTensor.*tf.sparse.from_dense"),
        (SPARSE, ragged(ROWS), "expected a tf.SparseTensor, found a tf.RaggedTensor"),
        (SPARSE, sparse([1, 0]), r"\['indices'\]: expected int64\[\?,2\]"),
        (SPARSE, sparse([[0.5] * 3] * 2), r"\['values'\]: expected int32\[\?\], found float32"),
        (SPARSE, sparse([[1, 0]]), r"declared shape \[2, 3\]"),
        (SPARSE, tf.SparseTensor([[0, 3]], [1], [2, 3]), "outside dense_shape"),
        (SPARSE, sparse_parts([[0, -1]], [1]), "outside dense_shape"),
        (SPARSE, sparse_parts([[0, 1]], [1, 2]), "a row for each value"),
        (SPARSE, sparse_parts([[0, 1]], [1], [-2, 3]), "negative size"),
        (tf.data.DatasetSpec(SPARSE), [sparse([[1, 0]])], r"declared shape \[2, 3\]"),
        (RAGGED, [[1, 2], [3]], "expected a tf.RaggedTensor.*tf.ragged.constant"),
        (RAGGED, ragged([ROWS]), "ragged rank 1, found one of ragged rank 2"),
        (RAGGED, ragged_parts([1, 3]), "starts at 0"),
        (RAGGED, ragged_parts([0, 2, 1, 3]), "must not decrease"),
        (RAGGED, ragged_parts([0, 2]), "must end at"),
        (tf.RaggedTensorSpec([None, 2], tf.int32, 1), ragged(ROWS), r"declared shape \[None, 2\]"),
        ((np.int32, [2, 3]), sparse(MATRICES[0]), "found a tf.SparseTensor; densify"),
        ((np.int32, [3, None]), ragged(ROWS), "found a tf.RaggedTensor; densify"),
        ([np.int32] * 3, sparse(MATRICES[0]), "found a tf.SparseTensor"),
    ],
)
def test_bad_arguments(spec, value, message):
    with pytest.raises(sa.InputError, match=message):
        identity(spec)(value)


def test_components_are_checked_beside_other_arguments_and_on_the_wire():
    bad = ragged_parts([0, 9])
    with pytest.raises(sa.InputError, match="must end at"):
        sa.tf_computation(lambda n, x: n, np.int32, RAGGED)(1, bad)
    with pytest.raises(sa.InputError, match="must end at"):
        sa.serialize_value(bad, type_of(RAGGED))
    message, _ = sa.serialize_value(bad, fl.StructType(list(type_of(RAGGED).items())))
    with pytest.raises(sa.InputError, match="must end at"):
        sa.deserialize_value(message, type_of(RAGGED))


def test_an_inner_call_does_not_densify():
    inner = identity((np.int32, [2, 3]))
    # AutoGraph raises an error from within the traced function as one of its own.
    with pytest.raises(Exception, match="found a tf.SparseTensor; densify"):
        sa.tf_computation(lambda x: inner(x), SPARSE)


def test_a_container_needs_its_own_members():
    with pytest.raises(sa.InputError, match="not the type of a tf.SparseTensor"):
        identity(fl.StructWithPythonType([("values", np.int32)], tf.SparseTensor))


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: fl.federated_secure_sum(x, 10),
        lambda x: fl.federated_secure_sum_bitwidth(fl.federated_zip({"a": [x]}), 8),
        lambda x: sa.federated_secure_modular_sum(x, 16),
        lambda x: sa.federated_secure_mean(x, float_bound=1.0),
        fl.federated_sum,
        fl.federated_max,
        lambda x: x + x,
        lambda x: x * 0.5,
    ],
)
@pytest.mark.parametrize("value", [sparse(MATRICES[0]), ragged(ROWS)], ids=["sparse", "ragged"])
def test_arithmetic_is_refused(operation, value):
    make = sa.tf_computation(lambda _: value, np.int32)
    with pytest.raises(sa.InputError, match=f"tf.{type(value).__name__}.*densify"):
        fl.federated_computation(
            lambda n: operation(fl.federated_map(make, n)), at_clients(np.int32)
        )


def test_a_dict_with_the_same_names_is_summed_as_any_other():
    member = fl.StructType(list(type_of(RAGGED).items()))
    total = fl.federated_computation(lambda x: fl.federated_secure_sum(x, 9), at_clients(member))
    assert total([ragged_parts([0, 3])] * 3)["flat_values"].tolist() == [3, 6, 9]


def reloaded(computation, folder):
    sa.save_computation(computation, folder / "saved.pb")
    return sa.load_computation(folder / "saved.pb")


@pytest.mark.parametrize(
    ("spec", "value", "message"),
    [
        (SPARSE, sparse_parts([[0, 3]], [1]), "outside dense_shape"),
        (SPARSE, sparse_parts([[0, -1]], [1]), "outside dense_shape"),
        (SPARSE, sparse_parts([[0, 1]], [1, 2]), "a row for each value"),
        (SPARSE, sparse_parts([[0, 1]], [1], [-2, 3]), "negative size"),
        (tf.SparseTensorSpec(None, tf.int32), sparse_parts([[0]], [1]), "a column for each"),
        (RAGGED, ragged_parts([1, 3]), "starts at 0"),
        (RAGGED, ragged_parts([]), "starts at 0"),
        (RAGGED, ragged_parts([0, 2, 1, 3]), "must not decrease"),
        (RAGGED, ragged_parts([0, 2]), "must end at"),
        (RAGGED, ragged_parts([0, 98765]), "must end at"),
        (
            tf.RaggedTensorSpec([None] * 3, tf.int32, row_splits_dtype=tf.int32),
            {"flat_values": [1, 2, 3], "nested_row_splits": [[0, 1], [0, 1, 3]]},
            r"splits\[0\] must end at",
        ),
        (
            tf.RaggedTensorSpec(None, tf.int32, ragged_rank=1),
            {"flat_values": 1, "nested_row_splits": [[0, 1]]},
            "is a scalar",
        ),
    ],
)
def test_a_saved_computation_checks_components(spec, value, message, tmp_path):
    unused = sa.tf_computation(lambda x: 0, spec)
    nested = sa.tf_computation(lambda x: x, {"a": [spec]})
    count = sa.tf_computation(lambda d: d.reduce(0, lambda n, _: n + 1), tf.data.DatasetSpec(spec))
    for computation, argument in (unused, value), (nested, {"a": [value]}), (count, [value]):
        with pytest.raises(sa.InputError, match=f"not a valid tf.*{message}") as caught:
            reloaded(computation, tmp_path)(argument)
        assert "98765" not in str(caught.value)


def test_components_are_checked_for_a_function_that_takes_them_apart(tmp_path):
    last = sa.tf_computation(lambda flat_values, nested_row_splits: flat_values[2], RAGGED)
    assert reloaded(last, tmp_path)(ragged(ROWS)) == 3
    with pytest.raises(sa.InputError, match="must end at"):
        reloaded(last, tmp_path)(ragged_parts([0, 2]))


def test_between_machines_malformed_components_stay_out_of_the_sum(tmp_path):
    add_up = sa.tf_computation(lambda x: tf.reduce_sum(x.to_tensor()), RAGGED)

    @fl.federated_computation(at_clients(type_of(RAGGED)))
    def total(rows):
        return fl.federated_secure_sum(fl.federated_map(add_up, rows), 100)

    with Deployment(tmp_path) as deployment:
        server, digest = deployment.server(timeout=60), sa.computation_digest(total)
        for name, end in zip(CLIENTS, [3, 3, 3, 2], strict=True):
            run = deployment.client(name).run_computations
            deployment.threads.submit(run, ragged_parts([0, end]), digest, rounds=1)
        result = server.run(total, None)
    assert (result.value, result.report.included) == (18, CLIENTS[:3])
