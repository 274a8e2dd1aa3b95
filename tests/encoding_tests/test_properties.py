"""Random shapes, dtypes, bounds and dropouts, against Python's own integers and fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import secure_agg as sa
from support import each_protocol, rounding_warnings, warns_if_rough

pytestmark = pytest.mark.filterwarnings("ignore:.*may wrap")
MOMENTS = st.sampled_from(["before_keys", "before_shares", "before_upload", "after_upload"])
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
INTEGERS = arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.boolean_dtypes()


def cohort(data, least=3, most=8):
    clients = data.draw(st.integers(least, most))
    allowed = min(clients // 3, clients - 3)
    dropouts = data.draw(st.dictionaries(st.integers(0, clients - 1), MOMENTS, max_size=allowed))
    included = [c for c in range(clients) if dropouts.get(c, "after_upload") == "after_upload"]
    return clients, dropouts, included


def columns(values, included):
    return list(zip(*(values[client].ravel().tolist() for client in included), strict=True))


@each_protocol
@settings(max_examples=120)
@given(data=st.data(), dtype=INTEGERS, shape=SHAPES)
def test_integer_sums(protocol, data, dtype, shape):
    clients, dropouts, included = cohort(data)
    option = data.draw(st.sampled_from([None, "bitwidth", "modulus", "max_input"]))
    bound = data.draw(st.integers(1, 64) if option == "bitwidth" else st.integers(2, 2**63))
    elements = None
    if option == "max_input" and dtype.kind != "b":
        elements = st.integers(0, min(bound, np.iinfo(dtype).max))
    values = [data.draw(arrays.arrays(dtype, shape, elements=elements)) for _ in range(clients)]
    expected = [sum(column) for column in columns(values, included)]
    if option in ("bitwidth", "modulus"):
        modulus = bound if option == "modulus" else 2 ** (bound + (clients - 1).bit_length())
        expected = [total % modulus for total in expected]
    fits = np.iinfo(np.uint64 if dtype.name == "uint64" else np.int64)
    arguments = {"protocol": protocol, "dropouts": dropouts} | ({option: bound} if option else {})
    if all(fits.min <= total <= fits.max for total in expected):
        result = sa.secure_sum(values, **arguments)
        assert (result.value.ravel().tolist(), result.value.shape) == (expected, shape)
        assert list(result.report.included) == included
    else:
        with pytest.raises(sa.InputError, match="does not fit"):
            sa.secure_sum(values, **arguments)


@each_protocol
@settings(max_examples=120)
@given(data=st.data(), dtype=arrays.floating_dtypes(sizes=(16, 32, 64)), shape=SHAPES)
def test_float_sums_and_means_are_within_the_reported_bound(protocol, data, dtype, shape):
    clients, dropouts, included = cohort(data)
    bound = data.draw(st.sampled_from([0.001, 0.7, 8, 1000]))
    within = st.floats(-1, 1).map(lambda x: dtype.type(x * bound))
    values = [data.draw(arrays.arrays(dtype, shape, elements=within)) for _ in range(clients)]
    bits = data.draw(st.sampled_from([2, 8, 22, 40, 52]))
    arguments = {"protocol": protocol, "dropouts": dropouts, "precision_bits": bits}
    kind = data.draw(st.sampled_from(["sum", "mean", "whole", "real"]))
    weights = [1] * clients
    with rounding_warnings() as warned:
        if kind == "sum":
            result = sa.secure_sum(values, float_bound=bound, **arguments)
        elif kind == "mean":
            result = sa.secure_mean(values, float_bound=bound, **arguments)
        else:
            number = st.integers(1, 50) if kind == "whole" else st.floats(1e-5, 50)
            weights = data.draw(st.lists(number, min_size=clients, max_size=clients))
            max_weight = data.draw(st.sampled_from([50, 1e4, 1e12]))
            result = sa.secure_mean(values, weights, bound, max_weight, **arguments)
    assert warns_if_rough(warned, result.report.error_bound, result.value)
    scales = [Fraction(weights[client]) for client in included]
    divisor = 1 if kind == "sum" else sum(scales)
    for found, column in zip(result.value.ravel().tolist(), columns(values, included), strict=True):
        exact = sum(Fraction(x) * w for x, w in zip(column, scales, strict=True)) / divisor
        assert abs(Fraction(found) - exact) <= result.report.error_bound
    step = bound * max(2.0 ** (1 - bits), float(np.finfo(dtype).eps))
    assert result.report.error_bound <= 4 * step * (clients if kind == "sum" else 1)
    assert result.value.dtype.name == dtype.name


@given(data=st.data(), dtype=INTEGERS)
def test_means_of_integers(data, dtype):
    values = [data.draw(arrays.arrays(dtype, 2)) for _ in range(3)]
    weights = data.draw(st.none() | st.lists(st.floats(0.01, 9), min_size=3, max_size=3))
    result = sa.secure_mean(values, weights, max_weight=9)
    scales = [Fraction(weight) for weight in weights or [1, 1, 1]]
    exact = [np.dot(column, scales) / sum(scales) for column in columns(values, range(3))]
    for found, wanted in zip(result.value.tolist(), exact, strict=True):
        assert abs(Fraction(found) - wanted) <= result.report.error_bound
        assert found == pytest.approx(float(wanted), rel=1e-13, abs=1e-13)


@settings(max_examples=15)
@given(data=st.data())
def test_sparse_graphs(data):
    clients, dropouts, included = cohort(data, 40, 70)
    result = sa.secure_sum([2**40 + client for client in range(clients)], dropouts=dropouts)
    assert sa.Pairwise().settle(clients).neighbours < clients - 1
    assert result.value == sum(2**40 + client for client in included)
