import collections
import json
from pathlib import Path

import federated_language as fl
import ml_dtypes
import numpy as np
import pytest

import secure_agg as sa
from federating_strategies import serialization, values
from federating_strategies.serialization.executor_pb2 import LegacyTensor, Value

CORPUS = Path(__file__).parents[3] / "shared" / "tff_corpus"
CASES = sorted(path.parent for path in CORPUS.glob("*/computation.pb")) or [
    pytest.param(None, marks=pytest.mark.skip(reason=f"no TFF corpus at {CORPUS}"))
]
DTYPES = [
    *(np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
    *(np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.complex64, np.complex128),
]
AT_CLIENTS = fl.FederatedType(np.int32, fl.CLIENTS)


def message(value, type_spec):
    return sa.serialize_value(value, type_spec)[0]


def untyped_clients(*members):
    proto = Value(federated=Value.Federated(value=members))
    proto.federated.type.placement.value.uri = "clients"
    return proto


def legacy(**fields):
    proto = Value()
    proto.tensor.type_url = "type.googleapis.com/tensorflow.TensorProto"
    proto.tensor.value = LegacyTensor(**fields).SerializeToString()
    return proto


def numbers(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [number for member in value for number in numbers(member)]
    return np.ravel(value).tolist()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case and case.name)
def test_tffs_values_are_read_and_its_results_rewritten_byte_for_byte(case):
    signature = sa.load_computation(case / "computation.pb").type_signature
    for name, type_spec in [("argument", signature.parameter), ("expected", signature.result)]:
        if type_spec is not None:
            data = (case / f"{name}.pb").read_bytes()
            value, _ = sa.deserialize_value(data, type_spec)
            recorded = json.loads((case / f"{name}.json").read_text())
            np.testing.assert_allclose(numbers(value), numbers(recorded), rtol=1e-6)
    assert message(value, type_spec).SerializeToString() == data
    assert type_spec.is_assignable_from(sa.deserialize_value(data)[1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (2, 0, 3)])
def test_tensors_keep_their_dtype_and_shape(dtype, shape):
    array = (np.arange(np.prod(shape, dtype=int)) + 1).astype(dtype).reshape(shape)
    type_spec = fl.TensorType(dtype, shape)
    listed = Value(array=fl.array_to_proto(array))
    for proto in (message(array, type_spec), listed, listed.SerializeToString()):
        value, found = sa.deserialize_value(proto)
        assert found == type_spec
        np.testing.assert_array_equal(value, array, strict=True)


def test_extreme_integers_strings_and_strided_arrays():
    type_spec = fl.to_type([np.uint64, np.int64, np.str_, (np.str_, [None]), (np.int32, [3, 2])])
    strided = np.arange(6, dtype=np.int32).reshape(2, 3).T
    proto = message([2**64 - 1, -(2**63), b"a\0", ["é", b"\xff\0"], strided], type_spec)
    high, low, text, texts, matrix = sa.deserialize_value(proto)[0]
    assert (high, low, text) == (2**64 - 1, -(2**63), b"a\0")
    assert texts.tolist() == ["é".encode(), b"\xff\0"]
    assert matrix.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_hint_supplies_names_and_containers():
    Point = collections.namedtuple("Point", "y x")
    hint = fl.to_type(Point(np.int32, np.float32))
    value, found = sa.deserialize_value(message([1, 2.5], [np.int32, np.float32]), hint)
    assert (value, type(value), found) == ((1, 2.5), Point, hint)


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("count", [0, 3])
def test_sequences_in_both_encodings(graphs, count):
    type_spec = fl.SequenceType(fl.StructType([("y", np.int64), ("x", (np.float32, [None]))]))
    elements = [{"y": n, "x": [0.5] * (n + 1)} for n in range(count)]
    proto, _ = sa.serialize_value(elements, type_spec, dataset_graphs=graphs)
    assert proto.sequence.HasField("serialized_graph_def") == graphs
    value, found = sa.deserialize_value(proto)
    assert found == type_spec
    assert [{"y": x["y"], "x": x["x"].tolist()} for x in value] == elements


def test_computations_alone_and_in_structs():
    identity = fl.federated_computation(lambda x: x, np.int32)
    assert sa.deserialize_value(sa.serialize_value(identity)[0]) == (
        identity.to_proto(),
        identity.type_signature,
    )
    pair = message([identity, 4], [identity.type_signature, np.int32])
    assert sa.deserialize_value(pair)[0] == (identity.to_proto(), 4)
    with pytest.raises(TypeError, match="expected"):
        sa.serialize_value(identity, fl.FunctionType(np.float32, np.float32))
    with pytest.raises(TypeError, match="type_spec"):
        sa.serialize_value(4)


def test_a_federated_value_takes_its_type_from_its_members():
    proto = untyped_clients(message(1, np.int32), message(2, np.int32))
    assert sa.deserialize_value(proto) == ([1, 2], AT_CLIENTS)
    assert sa.deserialize_value(proto, fl.FederatedType(np.int32, fl.CLIENTS, True))[0] == 1


@pytest.mark.parametrize("order", [1, -1])
def test_unnamed_members_are_promoted_to_named_ones(order):
    members = [message([1], [np.int32]), message([2], {"a": np.int32})][::order]
    value, found = sa.deserialize_value(untyped_clients(*members))
    assert value == [{"a": 1}, {"a": 2}][::order]
    assert str(found) == "{<a=int32>}@CLIENTS"


def test_incompatible_members_are_a_type_error():
    with pytest.raises(TypeError, match="float32 is incompatible.*int32"):
        sa.deserialize_value(untyped_clients(message(1, np.int32), message(1, np.float32)))


def test_a_struct_of_the_wrong_length_gives_both_lengths():
    with pytest.raises(TypeError, match="length 2.*length 3"):
        sa.serialize_value([1, 2, 3], [np.int32] * 2)
    with pytest.raises(TypeError, match="length 2.*length 3"):
        sa.deserialize_value(message([1, 2, 3], [np.int32] * 3), [np.int32] * 2)


@pytest.mark.parametrize(
    ("value", "type_spec", "hint"),
    [
        (31337, np.int32, np.int64),
        ([31337], (np.int32, [1]), (np.int32, [2])),
        (31337, np.int32, [np.int32]),
        ([31337], {"a": np.int32}, {"b": np.int32}),
        ([31337], AT_CLIENTS, fl.FederatedType(np.int32, fl.SERVER)),
        (31337, fl.FederatedType(np.int32, fl.CLIENTS, True), AT_CLIENTS),
        ([31337], fl.SequenceType(np.int32), fl.SequenceType(np.float32)),
    ],
)
def test_a_wrong_hint_is_a_type_error_that_quotes_no_value(value, type_spec, hint):
    proto = message(value, type_spec)
    for read in (sa.deserialize_value, serialization.from_bytes):
        with pytest.raises(TypeError, match="expected") as caught:
            read(proto.SerializeToString(), fl.to_type(hint))
        assert isinstance(caught.value, sa.InputError)
        assert "31337" not in str(caught.value)


@pytest.mark.parametrize("dtype", [*DTYPES, object])
def test_tensor_protos_as_tensorflow_writes_them(dtype):
    tf = pytest.importorskip("tensorflow")
    source = np.array([b"a", b"", b"c\0", b"d"] if dtype is object else [1, 0, 3, 4]).astype(dtype)
    tensors = [
        tf.make_tensor_proto(source.reshape(2, 2)),
        tf.make_tensor_proto(source[:1].reshape(())),
        tf.make_tensor_proto(source[:1], shape=[2, 3]),
    ]
    for tensor in tensors:
        proto = Value()
        proto.tensor.Pack(tensor)
        np.testing.assert_array_equal(sa.deserialize_value(proto)[0], tf.make_ndarray(tensor))


def test_tensor_protos_cannot_claim_unbounded_memory():
    small = legacy(dtype=3, tensor_shape={"dim": [{"size": 4}]}, int_val=[1, 2])
    assert sa.deserialize_value(small)[0].tolist() == [1, 2, 2, 2]
    with pytest.raises(sa.InputError, match="claims too many"):
        sa.deserialize_value(legacy(dtype=3, tensor_shape={"dim": [{"size": 2**40}]}))


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        ({"dtype": "DT_INT32", "shape": {"dim": [2**50]}, "content": bytes(4)}, "1 values"),
        ({"dtype": "DT_INT32", "shape": {"dim": [0, 2**62, 2**62]}}, "0 values"),
        ({"dtype": "DT_INT32", "shape": {"dim": [-1]}, "content": bytes(4)}, "known shape"),
        ({"dtype": "DT_INT32", "content": bytes(5)}, "5 raw bytes"),
        ({"dtype": "DT_INT32", "float32_list": {"value": [1]}}, "stray"),
        ({"dtype": "DT_INT8", "int8_list": {"value": [300]}}, "does not fit"),
        ({"dtype": "DT_BOOL", "content": b"\2"}, "neither 0 nor 1"),
        ({"dtype": "DT_STRING", "content": b"abcd"}, "raw bytes"),
        ({"dtype": "DT_COMPLEX64", "complex64_list": {"value": [1]}}, "imaginary"),
        ({"dtype": 20}, "not supported"),
    ],
)
def test_malformed_tensors(array, reason):
    with pytest.raises(sa.InputError, match=reason):
        sa.deserialize_value(Value(array=array))


def test_a_peer_may_send_only_plain_data():
    graph = Value(sequence={"serialized_graph_def": b"never run"})
    literal = Value(computation={"literal": {"value": fl.array_to_proto(1)}})
    assert sa.deserialize_value(literal)[0] == 1
    for proto, spec in [
        (graph, fl.SequenceType(np.int32)),
        (legacy(dtype=3), np.int32),
        (literal, np.int32),
    ]:
        with pytest.raises(sa.InputError, match="not accepted"):
            serialization.from_bytes(proto.SerializeToString(), fl.to_type(spec))


def test_values_nest_thirty_deep():
    value, type_spec = 7, fl.TensorType(np.int32)
    for _ in range(30):
        value, type_spec = (value,), fl.StructType([type_spec])
    data = serialization.to_bytes(values.from_python(value, type_spec), type_spec)
    assert sa.deserialize_value(data)[0] == value
    with pytest.raises(sa.InputError, match="deeper than 30"):
        sa.serialize_value((value,), fl.StructType([type_spec]))
    deeper = Value()
    deeper.struct.element.add().value.ParseFromString(data)
    with pytest.raises(sa.InputError, match="deeper than 30"):
        sa.deserialize_value(deeper)
