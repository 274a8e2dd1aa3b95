"""The noise that is really in a result."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import secure_agg as sa
from noise_checks import CHANCE, assert_normal, gaussian_sigma, unit_vectors
from support import each_protocol

ALLOWANCE = {"max_dropout": 0.2, "max_corrupt": 0.2}
FLOATS = {"l2_bound": 1, "bits": 16, "privacy": sa.Privacy(1, 1e-5, **ALLOWANCE)}
COUNTS = {"max_input": 9, "privacy": sa.Privacy(1, 1e-5, sensitivity=100, **ALLOWANCE)}
each_kind = pytest.mark.parametrize("options", [FLOATS, COUNTS], ids=["floats", "counts"])


def inputs(options, values):
    if options is FLOATS:
        return unit_vectors(10, values)
    return np.random.default_rng(0).integers(10, size=(10, values))


def leaving(count):
    return dict.fromkeys(range(count), "before_upload")


@each_kind
@each_protocol
def test_the_noise_at_the_most_dropouts(protocol, options):
    rows = inputs(options, 512 if isinstance(protocol, sa.Paillier) else 32768)
    result = sa.secure_sum(rows, protocol=protocol, dropouts=leaving(2), **options)
    report, errors = result.report, result.value - rows[2:].sum(0)
    assert report.included == tuple(range(2, 10))
    assert_normal(errors, report.noise_std)
    needed = gaussian_sigma(1, 1e-5) * (options["privacy"].sensitivity or 1)
    honest = math.sqrt(6 / 8)  # Two of the survivors may tell the server their noise.
    assert needed < report.noise_std * honest < 1.15 * needed
    if errors.size > 512:
        assert errors.std() * honest > needed
    assert report.epsilon_after(1) <= 1
    assert (report.error_bound, report.clipped) == (math.inf, 0)


@each_kind
@each_protocol
def test_one_more_dropout_releases_nothing(protocol, options):
    rows, setting = inputs(options, 4), {"protocol": protocol, "dropouts": leaving(3)}
    with pytest.raises(sa.TooFewClientsError, match="8"):
        sa.secure_sum(rows, **setting, **options)


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
def test_without_privacy_so_many_dropouts_are_allowed(protocol):
    assert sa.secure_sum([1] * 10, protocol=protocol, dropouts=leaving(3)).value == 7


@each_kind
def test_each_round_has_fresh_noise(options):
    rows = inputs(options, 4096)
    first, second = (sa.secure_sum(rows, protocol="two-server", **options) for _ in range(2))
    assert_normal(first.value - second.value, math.sqrt(2) * first.report.noise_std)


def test_the_noise_on_small_counts_is_skellam():
    privacy = sa.Privacy(4, 1e-5, sensitivity=1)
    result = sa.secure_sum(np.ones((4, 50000), np.uint8), max_input=1, privacy=privacy)
    assert result.value.dtype == np.int64
    assert result.value.min() < 0
    half = result.report.noise_std**2 / 2
    edges = np.arange(-4, 4)
    shares = np.diff([0, *stats.skellam.cdf(edges, half, half), 1])
    seen = np.bincount(np.searchsorted(edges, result.value - 4), minlength=len(shares))
    assert stats.chisquare(seen, shares * 50000).pvalue > CHANCE


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_counts_with_no_bound(dtype):
    rows = np.full((4, 2000), 100 if dtype == np.uint64 else -100, dtype)
    privacy = sa.Privacy(1, 1e-5, sensitivity=100)
    total, mean = sa.secure_sum(rows, privacy=privacy), sa.secure_mean(rows, privacy=privacy)
    assert_normal(total.value - 4 * int(rows[0, 0]), total.report.noise_std)
    assert_normal(mean.value - int(rows[0, 0]), mean.report.noise_std)
    assert mean.report.noise_std == pytest.approx(total.report.noise_std / 4)


def test_a_table_is_noised_under_its_labels_even_where_nobody_has_a_row():
    codes = [f"code {number}" for number in range(1000)]
    like = pd.DataFrame(0, codes, ["cases", "deaths"])
    table = pd.DataFrame({"cases": np.arange(600) * 100, "deaths": np.arange(600)}, codes[:600])
    privacy = sa.Privacy(1, 1e-5, sensitivity=50)
    result = sa.secure_sum([table, table[::-1], table], like=like, privacy=privacy)
    assert list(result.labelled.index) == codes
    errors = result.labelled - 3 * table.reindex(codes, fill_value=0)
    for part in (errors["cases"], errors["deaths"], errors[600:]):
        assert_normal(part.to_numpy(), result.report.noise_std)


def test_a_long_value_is_scaled_down_and_not_counted():
    rows = [np.full(4096, 1e6)] * 10
    result = sa.secure_sum(rows, l2_bound=64, privacy=sa.Privacy(8, 1e-5))
    assert_normal(result.value - 10, result.report.noise_std)
    assert result.report.clipped == 0


MIXED = [{"kernel": np.zeros(3), "steps": 7}] * 3
PRIVACY = sa.Privacy(1, 1e-5)


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (MIXED, {"l2_bound": 1, "privacy": PRIVACY}, "steps.*integer.*no noise"),
        (MIXED, {"float_bound": 1, "privacy": COUNTS["privacy"]}, "kernel.*float.*no noise"),
        (MIXED, {"privacy": COUNTS["privacy"]}, "kernel.*float.*no noise"),
        ([0.5] * 3, {"float_bound": 1, "privacy": PRIVACY}, "either l2_bound.*sensitivity"),
        ([0.5] * 3, {"l2_bound": 1, "privacy": COUNTS["privacy"]}, "either l2_bound"),
        ([0.5] * 3, {**FLOATS, "weights": [1, 2, 3], "max_weight": 3}, "no weights"),
    ],
)
def test_nothing_goes_out_without_noise(values, options, words):
    with pytest.raises(sa.InputError, match=words):
        sa.secure_mean(values, **options)
