import collections
import dataclasses
import types

import attrs
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import secure_agg as sa


@dataclasses.dataclass(frozen=True)
class Data:
    a: object
    b: object


Attrs = attrs.make_class("Attrs", ["a", "b"], slots=True)
Named = collections.namedtuple("Named", "a b")
CONTAINERS = [Data, Attrs, Named, dict, collections.OrderedDict, collections.UserDict]
CONTAINERS.append(lambda **members: collections.defaultdict(int, members))
CONTAINERS.append(lambda **members: types.MappingProxyType(members))


@pytest.mark.parametrize("make", CONTAINERS)
def test_containers_are_matched_by_key(make):
    template = make(a=0, b=(0.0, [False]))
    made = sa.cast_like({"b": [np.float32(0.5), np.array([0.7])], "a": np.float64(2.6)}, template)
    assert repr(made) == repr(make(a=3, b=(0.5, [True])))


@pytest.mark.parametrize(
    ("value", "template", "expected"),
    [
        ([1.9999999, -2.6, 0.5, 1.5], np.zeros(4, np.int8), np.int8([2, -3, 0, 2])),
        ([0.4, 0.6], np.zeros(2, bool), np.array([False, True])),
        (255.4, np.uint8(0), np.uint8(255)),
        (np.int64(2**62 + 1), np.array(0, np.uint64), np.array(2**62 + 1, np.uint64)),
        (np.uint64(2**64 - 1), 0, 2**64 - 1),
        (np.array(1e20), 0, 10**20),
        (np.int32(3), 0.0, 3.0),
        (1.5, ml_dtypes.bfloat16(0), ml_dtypes.bfloat16(1.5)),
        ([np.nan, np.inf], np.zeros(2, np.float16), np.float16([np.nan, np.inf])),
        (np.zeros((0, 2)), np.zeros((0, 2), int), np.zeros((0, 2), int)),
        (["train", b"x", None], ("", None, b""), ("train", b"x", None)),
    ],
)
def test_leaves(value, template, expected):
    made = sa.cast_like(value, template)
    assert (type(made), repr(made)) == (type(expected), repr(expected))


@pytest.mark.parametrize(
    ("value", "template", "words"),
    [
        (255.6, np.uint8(0), "does not fit uint8"),
        (-1, np.uint64(0), "does not fit uint64"),
        (2.0**63, np.int64(0), "does not fit int64"),
        ([1, np.nan], np.zeros(2, int), "does not fit int64"),
        (np.inf, 0, "does not fit int"),
        (2, np.True_, "does not fit bool"),
        (2, True, "does not fit bool"),
        (70000, np.float16(0), "does not fit float16"),
        (1j, np.float32(0), "does not fit float32"),
        ([1, 2], np.zeros((2, 1)), "shape"),
        (np.ones(2), 0.0, "shape"),
        ({"a": 1}, Data(0, 0), "'b' is missing"),
        ({"a": 1, "c": 1}, {"a": 0}, "'c' is not expected"),
        ([1], [0, 0], "2 items"),
        ("1", 0, "found str"),
        (1, None, "text, bytes or None"),
        (1, object(), "the template.*found object"),
        (pd.Series({"x": 1}), pd.Series({"y": 1}), "labels"),
        ([3], pd.Series([1], dtype="category"), "categories"),
    ],
)
def test_what_does_not_fit(value, template, words):
    with pytest.raises(sa.InputError, match=words):
        sa.cast_like(value, template)


def test_no_memory_is_shared():
    value, template = np.broadcast_to(1.0, 3), np.zeros(3)
    made = sa.cast_like(value, template)
    made += 1
    assert (made.tolist(), value.tolist(), template.tolist()) == ([2] * 3, [1] * 3, [0] * 3)


def test_pandas():
    template = pd.DataFrame({"n": pd.array([0, 0], "Int32"), "cost": np.float32(0)}, ["x", "y"])
    expected = pd.DataFrame({"n": [2, 3], "cost": [0.5, 1.5]}, ["x", "y"]).astype(template.dtypes)
    for value in (np.array([[1.9, 0.5], [3.1, 1.5]]), expected.iloc[::-1, ::-1].astype(float)):
        pd.testing.assert_frame_equal(sa.cast_like(value, template), expected)
    for value in (np.array([1.9, 3.1]), expected["n"][::-1]):
        pd.testing.assert_series_equal(sa.cast_like(value, template["n"]), expected["n"])


def test_arrow():
    for template in (pa.array([0, 0], pa.int8()), pa.chunked_array([[0], [0]], pa.int8())):
        made = sa.cast_like([0.9, 2.1], template)
        assert (type(made), made.type, made.to_pylist()) == (type(template), pa.int8(), [1, 2])
