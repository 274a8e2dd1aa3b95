"""The results that must hold, under every protocol."""

import collections

import ml_dtypes
import numpy as np
import pytest

import secure_agg as sa
from support import each_protocol

pytestmark = [each_protocol, pytest.mark.filterwarnings("ignore:.*may wrap")]
Pair = collections.namedtuple("Pair", "x y")


def test_bitwidth(protocol):
    sums = [sa.secure_sum([10, 11, 12], bitwidth=b, protocol=protocol).value for b in (10, 4, 2)]
    assert sums == [33, 33, 1]
    assert {type(total) for total in sums} == {np.int64}


@pytest.mark.parametrize("form", [list, tuple, Pair._make, lambda p: {"x": p[0], "y": p[1]}])
def test_a_structure_of_bitwidths(protocol, form):
    values = [form(pair) for pair in ([10, 0], [11, 1], [12, 2])]
    for bits, expected in (([10, 10], [33, 3]), ([3, 3], [1, 3])):
        total = sa.secure_sum(values, bitwidth=form(bits), protocol=protocol).value
        assert total == form(expected)
        assert type(total) is type(values[0])


def test_nested_bitwidths(protocol):
    values = [
        {"a": 100, "b": [[0, 1, 2], [10, 70]]},
        {"b": [[1, 2, 3], [20, 80]], "a": 1000},
        {"a": 10000, "b": [[2, 3, 4], [30, 90]]},
    ]
    total = sa.secure_sum(values, bitwidth={"b": [4, 5], "a": 16}, protocol=protocol).value
    assert total == {"a": 11100, "b": [[3, 6, 9], [60, 112]]}


@pytest.mark.parametrize("bits", [32, 64])
def test_wide_bitwidths(protocol, bits):
    values = [np.array([i, i + 1], np.int32) for i in range(5)]
    assert sa.secure_sum(values, bitwidth=bits, protocol=protocol).value.tolist() == [10, 15]


def test_negative_values_with_a_modulus(protocol):
    assert sa.secure_sum([-1, 2, -3], modulus=7, protocol=protocol).value == 5
    assert sa.secure_sum([-1, 2, -3], modulus=2**63, protocol=protocol).value == 2**63 - 2


@pytest.mark.parametrize(
    ("moment", "total"),
    [("before_keys", 15), ("before_shares", 15), ("before_upload", 15), ("after_upload", 31)],
)
def test_a_dropout_at_each_stage(protocol, moment, total):
    result = sa.secure_sum([1, 2, 4, 8, 16], protocol=protocol, dropouts={4: moment})
    assert result.value == total
    assert result.report.dropped == (() if total == 31 else (4,))
    assert result.report.included == (0, 1, 2, 3, 4)[: 4 + (total == 31)]


def test_a_counter_beside_floats_is_exact(protocol):
    values = [{"n": np.int64(100 * i), "w": np.float32([i, -i])} for i in (1, 2, 3)]
    result = sa.secure_sum(values, float_bound=8, protocol=protocol)
    assert result.value["n"] == 600
    assert (result.value["w"].tolist(), result.value["w"].dtype) == ([6, -6], np.float32)
    assert result.report.protocol_runs == 1


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_mean_of_short_floats(protocol, dtype):
    mean = sa.secure_mean([dtype(0.5)] * 3, float_bound=8, protocol=protocol).value
    assert (mean, mean.dtype) == (0.5, dtype)


def test_shapes_are_kept(protocol):
    shapes = [(), (0,), (2, 0, 3), *((2,) * rank for rank in range(1, 6))]
    value = [np.ones(shape, dtype) for shape in shapes for dtype in (np.int16, np.float32)]
    total = sa.secure_sum([value] * 3, float_bound=1, protocol=protocol).value
    assert [(type(x), x.shape) for x in total] == [(np.ndarray, x.shape) for x in value]
    assert all((x == 3).all() for x in total)
    for empty in ({}, np.zeros(0, int)):
        assert len(sa.secure_sum([empty] * 3, protocol=protocol).value) == 0


def test_full_slots_do_not_spill(protocol):
    values = [np.array([65535, 0, 65535])] * 4
    for bound in ({"max_input": 65535}, {"bitwidth": 16}):
        total = sa.secure_sum(values, **bound, protocol=protocol).value
        assert total.tolist() == [262140, 0, 262140]


def test_signed_and_64_bit_values_are_exact(protocol):
    top = 2**63 - 1
    signed = [np.array(row) for row in ([top, -top - 1, -1], [top, 0, -1], [-top, 0, 1])]
    assert sa.secure_sum(signed, protocol=protocol).value.tolist() == [top, -top - 1, -1]
    total = sa.secure_sum(np.uint64([2**63, top, 0]), protocol=protocol).value
    assert (int(total), total.dtype) == (2**64 - 1, np.uint64)


@pytest.mark.parametrize(
    ("call", "arguments", "reason"),
    [
        (sa.secure_sum, ([1.0, 9.0, 1.0],), "client 1, value: .* beyond float_bound"),
        (sa.secure_sum, ([1.0, 1.0, np.nan],), "client 2, value: .* NaN"),
        (sa.secure_mean, ([1.0] * 3, [1, 11, 1]), "client 1: .* raise max_weight"),
        (sa.secure_mean, ([1.0] * 3, [0, 0, 0]), "all weights are zero"),
        (sa.secure_sum, ([{"a": 1, "b": 2}, {"a": 1}, {"a": 1}],), "client 1.* 'b' is missing"),
        (sa.secure_sum, ([1],), "at least 3 clients"),
        (sa.secure_sum, ([1, 2],), "at least 3 clients"),
        (sa.secure_sum, ([2**62] * 3,), "value: the sum does not fit int64"),
    ],
)
def test_bad_input_gives_an_error_and_never_a_number(protocol, call, arguments, reason):
    limits = {"max_weight": 10} if call is sa.secure_mean else {}
    with pytest.raises(sa.InputError, match=reason):
        call(*arguments, float_bound=8, **limits, protocol=protocol)


def test_too_many_dropouts(protocol):
    dropouts = dict.fromkeys([0, 1, 2], "before_upload")
    with pytest.raises(sa.TooFewClientsError, match="only 2 of 5 .* 3 are needed") as caught:
        sa.secure_sum([1, 2, 4, 8, 16], protocol=protocol, dropouts=dropouts)
    assert (caught.value.remaining, caught.value.required, caught.value.total) == (2, 3, 5)
