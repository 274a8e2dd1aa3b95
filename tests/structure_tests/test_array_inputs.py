"""What the array API takes, what it refuses, and what it reports."""

import functools
import tracemalloc

import numpy as np
import pytest

import secure_agg as sa
from support import python

THREE = [1, 2, 3]
FLOATS = [1.0, 2.0, 3.0]


def nested(depth):
    return functools.reduce(lambda value, _: [value], range(depth), 1)


@pytest.mark.parametrize(
    ("values", "options", "reason"),
    [
        (FLOATS, {}, "floats need float_bound"),
        (FLOATS, {"float_bound": 0}, "positive"),
        (FLOATS, {"float_bound": np.inf}, "positive"),
        (FLOATS, {"float_bound": 8, "precision_bits": 60}, "precision_bits"),
        (FLOATS, {"max_input": 8}, "floats take float_bound"),
        ([1.0, 2.0, -np.inf], {"float_bound": 8, "clip": True}, "infinite"),
        ([np.float16(3e4)] * 3, {"float_bound": 4e4}, "does not fit float16"),
        (THREE, {"max_input": 2}, r"client 2, value: .* outside \[0, 2\]"),
        ([1, -1, 1], {"max_input": 2}, "client 1"),
        ([{"a": 1, "b": 5}] * 3, {"max_input": 2}, r"client 0, value\['b'\]"),
        (THREE, {"max_input": 9, "modulus": 7}, "cannot go with"),
        (THREE, {"modulus": 1}, "from 2 to"),
        (THREE, {"modulus": 2**63 + 1}, "from 2 to"),
        (THREE, {"bitwidth": 65}, "from 1 to 64"),
        (THREE, {"bitwidth": 2.5}, "whole number"),
        (THREE, {"bitwidth": [2, 2]}, "one number"),
        ([{"a": 1}] * 3, {"bitwidth": {"z": 2}}, "'z' is not expected"),
        ([[1, 2]] * 3, {"bitwidth": [2, 2, 2]}, "expected 2 items, found 3"),
        ([np.int64(1), np.float64(2.5), 3], {}, "client 1, value: expected int64, found float64"),
        ([np.ones(2, int), np.ones(3, int), 1], {}, r"expected the shape \(2,\), found \(3,\)"),
        ([{"a": 1}, [1], {"a": 1}], {}, "expected a dict"),
        ([{"a": 1}, {"a": 1, "b": 1}, {"a": 1}], {}, "'b' is not expected"),
        ([np.float16(0), np.float64(1000.3), 0], {"float_bound": 1024}, "expected float16"),
        (["a", "b", "c"], {}, "found str"),
        ([1j] * 3, {}, "complex128"),
        ([None] * 3, {}, "NoneType"),
        ([2**70] * 3, {}, "up to 64 bits"),
        ([np.ma.array([1], mask=[True])] * 3, {}, "masked"),
        ([nested(33)] * 3, {}, "32 containers"),
        (5, {}, "one entry per client"),
        ([], {}, "found 0"),
        (THREE, {"dropouts": {3: "before_keys"}}, "there are 3 clients"),
        (THREE, {"dropouts": {0: "soon"}}, "before_keys"),
        (THREE, {"dropouts": [0]}, "must map"),
        (THREE, {"protocol": "plain"}, "installed: .*pairwise"),
        (THREE, {"protocol": sa.Pairwise}, "instance"),
        (THREE, {"backend": "spark"}, "backend"),
        (THREE, {"num_clients": 4}, "3 entries"),
    ],
)
def test_refusals(values, options, reason):
    with pytest.raises(sa.InputError, match=reason):
        sa.secure_sum(values, **options)


@pytest.mark.parametrize(
    ("weights", "max_weight", "reason"),
    [
        (THREE, None, "need a public max_weight"),
        ([1, 2], 9, "3 clients, but 2 weights"),
        ([1, -1, 1], 9, "client 1"),
        ([1, np.nan, 1], 9, "client 1"),
        ([[1], [1], [1]], 9, "one number for each"),
        ([1e-13] * 3, 1, "too small"),
        ([0.5] * 3, 1e40, "tighten the bounds"),
    ],
)
def test_bad_weights(weights, max_weight, reason):
    with pytest.raises(sa.InputError, match=reason):
        sa.secure_mean(FLOATS, weights, 8, max_weight)


def test_a_wrapping_value_warns_and_names_its_client():
    with pytest.warns(RuntimeWarning, match=r"client 2, value\['a'\]: .* may wrap") as caught:
        assert sa.secure_sum([{"a": 1}, {"a": 2}, {"a": 30}], bitwidth=2).value == {"a": 1}
    assert len(caught) == 1


def test_clipping_is_counted():
    values = [np.float32([9, -20, 1]), np.float32([8, 0, 1]), np.float32([0, 0, 100])]
    result = sa.secure_sum(values, float_bound=8, clip=True)
    assert (result.value.tolist(), result.report.clipped) == ([16, -8, 10], 3)


def test_zero_is_exact_and_the_bound_itself_is_allowed():
    total = sa.secure_sum([np.float32([0, 0.1, -0.1])] * 3, float_bound=0.1).value
    assert total.tolist() == [0, pytest.approx(0.3), pytest.approx(-0.3)]


@pytest.mark.parametrize("weights", [[1, 2, 3], [0.001, 0.002, 0.003]])
def test_a_generous_max_weight_costs_bytes_but_not_accuracy(weights):
    values = np.random.default_rng(0).uniform(-1, 1, (3, 500))
    tight, loose = (sa.secure_mean(values, weights, 1, limit) for limit in (3, 1e12))
    assert np.abs(loose.value - np.average(values, 0, weights)).max() <= 2**-22
    assert np.array_equal(tight.value, loose.value)
    assert loose.report.upload_bytes > tight.report.upload_bytes


def test_integers_with_extreme_weights_are_accurate_or_refused():
    with pytest.raises(sa.InputError, match="tighten the bounds"):
        sa.secure_mean([5, 6, 7], [0.3] * 3, max_weight=1e18)
    assert sa.secure_mean([5, 6, 7], [3] * 3, max_weight=1e18).value == 6
    assert sa.secure_mean([5, 6, 7], [1e-40] * 3, max_weight=1e-40).value == pytest.approx(6)
    assert sa.secure_mean([5, 6, 7], np.float32([0.1] * 3), max_weight=0.1).value == 6


def test_two_clients_need_an_explicit_floor():
    assert sa.secure_sum([1, 2], protocol=sa.Pairwise(min_clients=2)).value == 3


def test_anything_numpy_can_view_is_an_array_and_is_left_unchanged():
    class Tensor:
        def detach(self):
            return self

        def __array__(self, dtype=None, copy=None):
            return np.arange(6, dtype=np.uint32).reshape(2, 3)

    own = np.arange(6, dtype=np.uint32).reshape(2, 3)
    values = [Tensor(), own, np.asfortranarray(own.astype(">u4"))]
    assert sa.secure_sum(values, bitwidth=30).value.tolist() == [[0, 3, 6], [9, 12, 15]]
    assert own.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_one_bit_inputs_from_ten_clients_take_four_bits():
    def upload(length):
        return sa.secure_sum([np.ones(length, np.uint8)] * 10, max_input=1).report.upload_bytes

    assert upload(8000) - upload(0) == 4000


def test_the_report_gives_time_and_bytes_by_role_and_phase():
    seen = []
    report = sa.secure_sum(THREE, protocol="two-server", observer=seen.append).report
    phases = {(phase.name, phase.role): phase for phase in report.phases}
    sent = [t.message.size for t in seen if isinstance(t.sender, int)]
    assert (phases["upload", "clients"].sent_bytes, report.upload_bytes) == (sum(sent), max(sent))
    assert sum(phase.sent_bytes for phase in report.phases) == sum(t.message.size for t in seen)
    assert 0 < phases["release", "aggregator"].seconds < report.seconds


def test_each_loader_runs_once_and_a_dropouts_never():
    loaded = []
    loaders = [lambda c=c: loaded.append(c) or 2**c for c in range(5)]
    assert sa.secure_sum(loaders, dropouts={0: "before_upload"}).value == 30
    assert sorted(loaded) == [1, 2, 3, 4]


def test_a_generator_may_refill_one_buffer():
    def values():
        buffer = np.zeros(50_000, np.int32)
        for client in range(12):
            buffer[:] = client
            yield buffer

    total = sa.secure_sum(values(), num_clients=12, dropouts={5: "before_keys"}).value
    assert (total == 61).all()
    assert (sa.secure_sum(values()).value == 66).all()
    for count, reason in ((11, "more entries"), (13, "12 entries")):
        with pytest.raises(sa.InputError, match=reason):
            sa.secure_sum(values(), num_clients=count)


@pytest.mark.parametrize("protocol", [sa.Pairwise(neighbours=4), "two-server"])
def test_memory_does_not_grow_with_clients_times_values(protocol, monkeypatch):
    monkeypatch.setattr("secure_agg_crypto.vectors.threads.cores", lambda: 1)

    def peak(clients):
        values = (np.ones(250_000, np.float32) for _ in range(clients))
        tracemalloc.start()
        result = sa.secure_sum(values, float_bound=1, protocol=protocol, num_clients=clients)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (result.value == clients).all()
        return used

    assert peak(60) < peak(6) + 2_000_000  # Two of the 54 further vectors.


def test_nothing_heavy_is_imported():
    script = (
        "import sys, secure_agg as sa; from secure_agg._cli.main import run\n"
        "sa.secure_mean([1., 2., 3.], float_bound=4); run(['--help'])\n"
        "print('loaded:', [m for m in ('tensorflow', 'grpc', 'ray', 'jax') if m in sys.modules])"
    )
    assert "loaded: []" in python("-c", script)
