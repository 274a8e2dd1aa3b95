"""Whole means, float64's precision, each tensor's error bound, and the warnings about them."""

import dataclasses
import json
import warnings
from fractions import Fraction

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa

MONEY = [np.array([8888908.89, 360.0]), np.array([0.07, -999999999.99]), np.array([12.34, 0.01])]
WEIGHTS = {
    "none": {},
    "whole": {"weights": [3, 1, 7], "max_weight": 10},
    "whole, generous": {"weights": [3, 1, 7], "max_weight": 1e9},
    "real": {"weights": [0.1, 1 / 3, 0.7], "max_weight": 1},
    "real, generous": {"weights": [0.1, 1 / 3, 0.7], "max_weight": 1e9},
    "real, small": {"weights": [1e-5, 3e-5, 7e-5], "max_weight": 1},
}
each_weighting = pytest.mark.parametrize("options", WEIGHTS.values(), ids=WEIGHTS)


def errors(result, values, weights=(1, 1, 1), divisor=None, **_):
    weights = list(map(Fraction, weights))
    columns = zip(*(value.tolist() for value in values), strict=True)
    sums = [sum(Fraction(x) * w for x, w in zip(c, weights, strict=True)) for c in columns]
    pairs = zip(result.tolist(), sums, strict=True)
    return [abs(Fraction(found) - total / (divisor or sum(weights))) for found, total in pairs]


def caught(function, *arguments, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        result = function(*arguments, **options)
    return result, [warning for warning in seen if warning.category is RuntimeWarning]


def mean_of(dtype, **options):
    @fl.federated_computation(fl.FederatedType(dtype, fl.CLIENTS))
    def mean(x):
        return sa.federated_secure_mean(x, float_bound=1e9, **options)

    return mean


def test_six_copies_of_indices_with_weights_of_a_sixth_stay_the_same():
    mean = sa.secure_mean([np.arange(512)] * 6, weights=[1 / 6] * 6, max_weight=1)
    assert mean.value.tolist() == list(range(512))


@each_weighting
def test_copies_of_any_integers_stay_the_same(options):
    value = {"flags": np.array([True, False])}
    for dtype in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]:
        limits = np.iinfo(dtype)
        low, high = max(limits.min, -(10**10)), min(limits.max, 10**10)
        drawn = np.random.default_rng(0).integers(low, high, 50).tolist()
        value[dtype] = np.array([low, high, 0, 1, *drawn], dtype)
    mean = sa.secure_mean([value] * 3, **options).value
    assert {k: x.tolist() for k, x in mean.items()} == {k: x.tolist() for k, x in value.items()}


@pytest.mark.parametrize("kind", ["none", "whole"])
def test_large_copies_stay_the_same_though_their_total_is_beyond_float64(kind):
    value = np.random.default_rng(1).integers(-(2**53), 2**53, 200)
    assert sa.secure_mean([value] * 3, **WEIGHTS[kind]).value.tolist() == value.tolist()


@each_weighting
def test_the_error_bound_holds_for_integers_of_every_size(options):
    random = np.random.default_rng(2)
    values = [{n: random.integers(-(2**n), 2**n, 40) for n in (1, 30, 48, 52, 62)} for _ in "abc"]
    mean = sa.secure_mean(values, **options)
    for n, found in mean.value.items():
        worst = max(errors(found, [value[n] for value in values], **options))
        assert worst <= mean.report.error_bounds[f"value[{n}]"]
    assert mean.report.error_bounds["value[1]"] < 1e-9


def test_a_sum_of_money_is_right_to_the_cent():
    total = sa.secure_sum(MONEY, float_bound=1e9)
    assert max(errors(total.value, MONEY, divisor=1)) <= total.report.error_bound < 1e-4
    assert sa.secure_sum([360.0, 0.5, 0.0], float_bound=1e9).value == 360.5


@each_weighting
def test_a_mean_of_money_is_right_to_the_cent(options):
    mean = sa.secure_mean(MONEY, float_bound=1e9, **options)
    worst = max(errors(mean.value, MONEY, **options))
    assert worst <= mean.report.error_bound
    assert worst < 0.005


@pytest.mark.parametrize("max_weight", [2**13, 2**14, 2**15, 2**40, 1e27, 2.0**104])
def test_float64_is_right_in_rings_of_every_width(max_weight):
    values = [np.array([-1, 1, 0.5, -0.5, 0.25, 0.3, -1e-3, 0]) * sign for sign in (1, 1, -1)]
    for weights in [1, 2, 4], [2**13] * 3, [min(int(max_weight), 2**15)] * 3:
        mean = sa.secure_mean(values, weights, float_bound=1, max_weight=max_weight)
        assert max(errors(mean.value, values, weights)) <= mean.report.error_bound < 1e-6


def test_other_floats_and_a_given_precision_are_as_they_were():
    value = {"single": np.float32([0.3]), "double": np.array([0.3])}
    step = 2 * 10 / 2**22
    default = sa.secure_sum([value] * 3, float_bound=10).value
    given = sa.secure_sum([value] * 3, float_bound=10, precision_bits=22).value
    assert given["double"] == 3 * round(0.3 / step) * step
    assert default["single"] == given["single"] == np.float32(given["double"])


def test_a_computation_gets_float64s_precision_and_keeps_its_digest():
    digest = sa.computation_digest
    assert digest(mean_of(np.float64)) == digest(mean_of(np.float64, precision_bits=22))
    with sa.context():
        assert round(mean_of(np.float64)([8888908.89, 360.0, 0.01]), 2) == 2963089.63


def test_the_report_gives_each_tensors_error_bound():
    value = {"w": np.float32([1]), "b": np.float32([1]), "none": np.float32([]), "n": 3}
    report = sa.secure_sum([value] * 3, float_bound={"w": 1024, "b": 1, "none": 1}).report
    assert json.loads(json.dumps(dataclasses.asdict(report)))["error_bounds"] == {
        "value['w']": pytest.approx(3 * 2**-12, rel=0.01),
        "value['b']": pytest.approx(3 * 2**-22 + 3 * 2**-24, rel=0.01),
        "value['none']": pytest.approx(0, abs=1e-14),
        "value['n']": 0,
    }
    assert report.error_bound == report.error_bounds["value['w']"]


def test_one_warning_names_the_spoilt_tensors_and_no_others():
    sparse = np.zeros(99, np.float32)
    sparse[97] = 1e6
    value = {"lost": sparse / 1e6, "rough": sparse / 1e3, "sparse": sparse, "zero": sparse * 0}
    _, (warning,) = caught(sa.secure_sum, [value] * 5, float_bound=1e9)
    assert str(warning.message) == (
        "rounding wipes out a client's value['lost'], and the error bound of value['rough'] is "
        "over 1% of its result; give a tighter float_bound or l2_bound, or raise precision_bits "
        "or bits"
    )
    assert warning.filename == __file__


def test_a_warning_names_only_the_first_few():
    _, (warning,) = caught(sa.secure_sum, [[np.float32([1])] * 50] * 3, float_bound=1e9)
    assert "value[4] and 45 more;" in str(warning.message)


def test_true_zeros_and_a_weight_of_zero_give_no_warning():
    assert not caught(sa.secure_sum, np.float32([0, 0, 0]), float_bound=1e9)[1]
    assert not caught(sa.secure_sum, np.float32([1, -1, 0]), float_bound=8)[1]
    assert not caught(sa.secure_mean, np.float32([1, 2, 3]), [0, 1, 1], 8, 10)[1]


def test_a_computation_warns_once_and_tells_its_means_apart():
    @fl.federated_computation(fl.FederatedType(np.float32, fl.CLIENTS))
    def means(x):
        return [sa.federated_secure_mean(x, float_bound=bound) for bound in (8, 1e9)]

    with sa.context() as context:
        _, (warning,) = caught(means, [1.0, 2.0, 3.0])
    assert "wipes out a client's federated_secure_mean's value;" in str(warning.message)
    bounds = context.last_report.error_bounds
    assert bounds.keys() == {"federated_secure_mean's value", "federated_secure_mean's value (2)"}


@pytest.mark.filterwarnings("error")
def test_a_result_survives_warnings_that_are_errors(caplog):
    assert sa.secure_sum([(np.float32(1), 2)] * 3, float_bound=1e9).value == (0, 6)
    assert "wipes out a client's value[0]" in caplog.text


def test_a_carried_round_is_fine_and_only_the_client_learns_what_it_lost():
    values = {"ann": 1, "bob": 0, "cat": 0}
    terms = sa.Terms((np.float32(0), 0.0), float_bound=1e9)
    server = sa.ServerRound(terms, values)
    clients = {
        name: sa.ClientRound(name, lambda _, x=x: (np.float32(x), 0.01))
        for name, x in values.items()
    }
    seen = []
    while server.result is None:
        for name, request in server.requests():
            reply, warned = caught(clients[name].answer, request)
            seen += warned
            server.receive(name, reply)
        assert not caught(server.advance)[1]
    assert [str(w.message).split(";")[0] for w in seen] == [
        "client ann: rounding wipes out its value[0]"
    ]
    assert round(server.result.value[1], 4) == 0.03


@pytest.mark.parametrize(
    "call",
    [
        lambda x: sa.secure_sum([1.0] * 3, float_bound=1, clip=x),
        lambda x: sa.secure_sum([1] * 3, float_bound=x),
        lambda x: sa.secure_sum([1] * 3, observer=x),
        lambda x: sa.secure_mean([1] * 3, max_weight=x),
        lambda x: sa.Terms(1, mean=x),
        lambda x: mean_of(np.float32, clip=x),
        lambda x: mean_of(np.float32, max_weight=x),
        lambda x: sa.context(allow_plain_aggregation=x),
        lambda x: sa.context(allow_unsafe_ops=x),
        lambda x: sa.SecureAggregationStrategy(allow_plain_aggregation=x),
        lambda x: sa.FederatingExecutor(sa.SecureAggregationStrategy(), allow_unsafe_ops=x),
        lambda x: sa.deserialize_value(sa.serialize_value(1, np.int32)[0], allow_unsafe_ops=x),
    ],
)
def test_text_is_no_option(call):
    with pytest.raises(sa.InputError, match="found ('false'|str)"):
        call("false")
