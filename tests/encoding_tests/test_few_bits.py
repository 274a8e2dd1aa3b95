"""`bits`, `l2_bound` and `updates`, in simulation and in terms files."""

import re

import numpy as np
import pytest

import secure_agg as sa
from noise_checks import unit_vectors
from support import rounding_warnings, warns_if_rough

BOUNDS = pytest.mark.parametrize("bound", ["float_bound", "l2_bound"])
WEIGHTS = pytest.mark.parametrize(
    "weights", [None, [1, 20, 300, 1000], [0.5, 20.25, 300, 999.5]], ids=["none", "whole", "real"]
)


def mean(values, weights=None, **options):
    with rounding_warnings() as warned:
        result = sa.secure_mean(values, weights, max_weight=weights and 1000, **options)
    if isinstance(result.value, np.ndarray):
        change = result.value - options.get("broadcast", 0)
        bound = 0 if options.get("privacy") else result.report.error_bound
        assert warns_if_rough(warned, bound, change)
    else:
        assert not warned
    return result


@BOUNDS
@WEIGHTS
@pytest.mark.parametrize("bits", [8, 13, 40])
def test_a_float_takes_exactly_its_bits(bits, weights, bound):
    def uploaded(size):
        rows = np.zeros((4, size), np.float32)
        return mean(rows, weights, bits=bits, **{bound: 1}).report.upload_bytes

    assert uploaded(8192) - uploaded(4096) == pytest.approx(4096 * bits / 8, abs=2)  # Framing.


@BOUNDS
@WEIGHTS
@pytest.mark.parametrize(
    ("bits", "dtype"), [(8, np.float32), (16, np.float16), (32, np.float32), (64, np.float64)]
)
def test_the_error_bound_holds_and_is_not_idle(bits, dtype, weights, bound):
    rows = (0.99 * unit_vectors(4, 1000)).astype(dtype)
    result = mean(rows, weights, bits=bits, **{bound: 1})
    error = np.abs(result.value - np.average(rows.astype(np.float64), 0, weights)).max()
    assert result.value.dtype == dtype
    assert error <= result.report.error_bound < 1000 * error


def test_values_below_a_step_average_without_bias():
    rows = np.full((50, 20000), 0.003, np.float32)
    result = mean(rows, float_bound=1, bits=12, protocol="two-server")
    assert result.value.mean() == pytest.approx(0.003, abs=6e-5)  # Seven standard errors.
    assert np.abs(result.value - 0.003).max() <= result.report.error_bound


@pytest.mark.parametrize("sign", [1, -1])
def test_all_clients_at_float_bound_do_not_wrap(sign):
    result = mean(np.full((8, 100), sign * 3.0), float_bound=3, bits=8)
    np.testing.assert_allclose(result.value, sign * 3)


@pytest.mark.parametrize("privacy", [None, sa.Privacy(8, 1e-5)], ids=["exact", "noised"])
@pytest.mark.parametrize("size", [1, 3, 256, 650, 10007])
def test_the_same_one_hot_vector_at_the_bound_does_not_wrap(size, privacy):
    for place, height in ((0, 5), (size - 1, -5)):
        hot = np.zeros(size)
        hot[place] = height
        result = mean([hot] * 30, l2_bound=5, bits=12, privacy=privacy, protocol="two-server")
        allowed = 8 * result.report.noise_std if privacy else result.report.error_bound
        assert np.abs(result.value - hot).max() <= allowed < 2.5
        assert result.report.clipped == 0


@pytest.mark.parametrize(
    "options",
    [{"float_bound": 1}, {"l2_bound": 1}, {"l2_bound": 1, "privacy": sa.Privacy(1, 1e-5)}],
)
def test_too_few_bits_names_the_least_that_works(options):
    def run(bits):
        return mean(unit_vectors(20, 64), bits=bits, protocol="two-server", **options)

    with pytest.raises(sa.InputError, match="bits=3 is too few for 20 clients") as caught:
        run(3)
    least = int(re.search(r"the least is (\d+)", str(caught.value))[1])
    assert len(run(least).report.included) == 20
    with pytest.raises(sa.InputError, match=f"the least is {least}"):
        run(least - 1)


@WEIGHTS
def test_l2_bound_scales_whole_values_and_counts_the_clients(weights):
    directions, norms = unit_vectors(4, 300), np.array([[1], [2], [2.5], [1e200]])
    values = [{"a": x[:100], "n": 4, "b": x[100:].reshape(2, -1)} for x in directions * norms]
    result = mean(values, weights, l2_bound=2, bits=24)
    joined = np.concatenate([result.value["a"], result.value["b"].ravel()])
    expected = np.average(directions * np.minimum(norms, 2), 0, weights)
    assert np.abs(joined - expected).max() <= result.report.error_bound < 1e-4
    assert result.value["n"] == pytest.approx(4)
    assert result.report.clipped == 2


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_l2_bound_refuses_what_is_not_finite(bad):
    values = [{"a": np.zeros(2), "b": np.array([x, 0.0])} for x in (0, bad, 0)]
    with pytest.raises(sa.InputError, match="client 1.*b.*NaN or infinite"):
        mean(values, l2_bound=1)


@BOUNDS
@WEIGHTS
def test_with_updates_a_large_value_costs_the_others_nothing(weights, bound):
    model = {"variance": np.float32([5739]), "kernel": np.full(500, 0.02, np.float32)}
    steps = unit_vectors(4, 501).astype(np.float32) * np.float32(0.09)
    values = [
        {"variance": model["variance"] + x[:1], "kernel": model["kernel"] + x[1:]} for x in steps
    ]
    options = {"bits": 16, "updates": True, "max_weight": weights and 1000, bound: 0.1}
    with pytest.warns(RuntimeWarning, match=r"of value\['variance'\] is over.*dtype rounds away"):
        result = sa.secure_mean(values, weights, broadcast=model, **options)
    for name, tolerance in (("variance", 2e-3), ("kernel", 1e-4)):
        exact = np.average([x[name].astype(np.float64) for x in values], 0, weights)
        (claimed,) = [x for path, x in result.report.error_bounds.items() if name in path]
        assert np.abs(result.value[name] - exact).max() <= claimed < tolerance
    assert result.report.clipped == 0


def test_an_update_that_the_dtype_loses_is_not_blamed_on_the_bits():
    model = np.full(4, 1000, np.float16)
    with pytest.warns(RuntimeWarning, match="of its result; the model's dtype rounds away[^;]*$"):
        sa.secure_mean([model, model, model + 1], float_bound=1, updates=True, broadcast=model)


def test_updates_need_the_broadcast():
    with pytest.raises(sa.InputError, match="needs a broadcast"):
        mean([np.zeros(2)] * 3, float_bound=1, updates=True)


MODEL = {"kernel": np.zeros((2, 3), np.float32), "bias": [0.0, 0.0]}
PRIVACY = sa.Privacy(0.1 + 0.2, 1e-7, rounds=40, max_dropout=1 / 3, max_corrupt=0)
TERMS = [
    sa.Terms(MODEL, mean=True, float_bound=1),
    sa.Terms(MODEL, mean=True, float_bound=1, bits=12),
    sa.Terms(MODEL, mean=True, float_bound=1, updates=True),
    sa.Terms(MODEL, mean=True, float_bound=1, max_weight=9),
    sa.Terms(MODEL, mean=True, float_bound=1, max_weight=9, whole_weights=True),
    sa.Terms(MODEL, mean=True, l2_bound=0.1),
    sa.Terms(MODEL, mean=True, l2_bound=0.1, privacy=PRIVACY),
    sa.Terms(MODEL, mean=True, l2_bound=0.1, privacy=sa.Privacy(1, 1e-7)),
    sa.Terms(MODEL, mean=True, l2_bound=0.1, privacy=PRIVACY, bits=16, updates=True),
    sa.Terms({"a": 0, "b": 0}, max_input={"a": 1, "b": 2}),
    sa.Terms(
        {"a": 0, "b": 0},
        max_input={"a": 1, "b": 2},
        privacy=sa.Privacy(1, 1e-5, sensitivity=2**0.5),
    ),
]


@pytest.mark.parametrize("terms", TERMS)
def test_a_terms_file_keeps_every_option(terms, tmp_path):
    terms.save(tmp_path / "terms.toml")
    loaded = sa.Terms.load(tmp_path / "terms.toml")
    assert [other is terms for other in TERMS] == [other == loaded for other in TERMS]
    assert loaded.privacy == terms.privacy
