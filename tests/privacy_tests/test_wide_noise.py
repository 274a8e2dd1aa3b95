"""The samplers, from the narrowest noise to the widest, against independent answers."""

import functools
import hashlib
import math
import random
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from scipy import special, stats

import secure_agg as sa
from noise_checks import CHANCE, assert_normal
from secure_agg_crypto.privacy import gaussian, inversion, rejection, skellam
from secure_agg_crypto.vectors import kernel
from secure_agg_crypto.vectors.draws import Randomness

COUNT = 200_000
WIDE = [1024, 1024.001, 4097, 8192, 8192.001, 16384, 262_146, 262_147, 1e7, 1e10, 1e13, 2**50]
NARROWEST_REJECTED = math.nextafter(2**26, math.inf)
each_sampler = pytest.mark.parametrize("sampler", [gaussian, skellam], ids=["gaussian", "skellam"])


def seeded(seed=0):
    return Randomness(b"", random.Random(seed).randbytes)


def assert_shares(values, edges, below):
    """`below` is the chance of a value up to each edge."""
    seen = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    assert stats.chisquare(seen, np.diff([0, *below, 1]) * len(values)).pvalue > CHANCE


@each_sampler
@pytest.mark.parametrize("deviation", WIDE)
def test_the_shape_the_tails_and_the_low_digits(sampler, deviation):
    variance = float(deviation) ** 2
    values = sampler.sample(variance, COUNT, seeded())
    assert_normal(values, deviation)
    edges = np.floor(np.array([-3.7, -3.3, -3, -2, 0, 2, 3, 3.3, 3.7]) * deviation)
    assert_shares(values, edges, stats.norm.cdf((edges + 0.5) / deviation))
    assert 3.8 < np.abs(values).max() / deviation < 7.5
    _, stride, draws = gaussian._chain(Fraction(variance))
    for modulus in {3, 7, *(2**bits for bits in range(1, 9)), max(stride, 2)}:
        seen = np.bincount(values % modulus, minlength=modulus)
        assert stats.chisquare(seen).pvalue > CHANCE
    for place in range(1, draws - 1):
        seen = np.bincount(values // stride**place % stride, minlength=stride)
        assert stats.chisquare(seen).pvalue > CHANCE


@pytest.mark.parametrize("variance", [18.0, 100.5])
def test_narrow_gaussian_noise_value_by_value(variance):
    support = np.arange(-200, 201)
    below = np.cumsum(special.softmax(-(support**2) / (2 * variance)))
    near = support**2 < 12 * variance
    values = gaussian.sample(variance, COUNT, seeded())
    assert values.dtype == np.int64
    assert_shares(values, support[near], below[near])


@pytest.mark.parametrize("variance", [Fraction(18), Fraction(2**22, 7)])
@pytest.mark.parametrize("precision", [128, 256])
def test_the_gaussian_table_to_its_last_bit(variance, precision):
    steps = inversion._cumulative(inversion.Law(gaussian._weights, variance), precision)
    reach = len(steps) // 2
    with gmpy2.context(precision=400):
        v, total = gmpy2.mpfr(variance), 0
        scale = 2**precision / gmpy2.sqrt(2 * gmpy2.const_pi() * v)
        for x, step in enumerate(steps, -reach):
            total += gmpy2.exp(-x * x / (2 * v)) * scale
            assert abs(total - step) < 1.001
        assert abs(total - 2**precision) < 0.001


def test_every_chain_has_the_variance_asked_for_and_is_smooth():
    borders = [2**20 * sum(256 ** (2 * step) for step in range(n)) for n in range(1, 6)]
    spread = np.geomspace(18, 2.0**100, 1000).tolist()
    for variance in map(Fraction, [*spread, *borders, *(x + 1 for x in borders)]):
        law, stride, draws = gaussian._chain(variance)
        so_far = law.variance
        for _ in range(draws - 1):
            assert law.variance / (1 + stride**2) >= 9
            so_far = law.variance + stride**2 * so_far
        assert so_far == variance
        assert draws <= 6


@pytest.mark.parametrize(("stride", "rho", "steps"), [(8, 1, 1), (3, 2, 1), (1, 3, 2), (2, 3, 2)])
def test_the_exact_law_of_a_chain(stride, rho, steps):
    variance = Fraction(rho**2 * (1 + stride**2))
    half = gaussian._weights(variance, 600)
    one = np.array([*half, *half[-2::-1]], object)
    chain, total = one, variance
    for _ in range(steps):
        spread = np.zeros((len(chain) - 1) * stride + 1, object)
        spread[::stride] = chain
        chain, total = np.convolve(spread, one), variance + stride**2 * total
    with gmpy2.context(precision=600):
        pi, v = gmpy2.const_pi(), gmpy2.mpfr(total)
        scale = gmpy2.sqrt(2 * pi * v) / chain.sum()
        worst = max(
            abs(chain[len(chain) // 2 + x] * scale * gmpy2.exp(x * x / (2 * v)) - 1)
            for x in range(int(8 * gmpy2.sqrt(v)))
        )
        share = worst / (2 * gmpy2.exp(-2 * pi**2 * rho**2))
    assert share < 1.001 * steps
    assert share > 0.99 or steps > 1  # The bound is tight for one step.


def exact_ratio(variance, x):
    """The Skellam chance over the normal density, from the Bessel function's integral.

    The trapezoid rule with `n` points errs only by the chances of `x + n`, `x - n` and so on.
    """
    v, pi = gmpy2.mpfr(variance), gmpy2.const_pi()
    points = int(80 * gmpy2.sqrt(v))
    angles = (2 * pi * j / points for j in range(1, 550))
    total = 1 + 2 * sum(gmpy2.exp(v * (gmpy2.cos(a) - 1)) * gmpy2.cos(x * a) for a in angles)
    return total / points * gmpy2.sqrt(2 * pi * v) * gmpy2.exp(x * x / (2 * v))


@pytest.mark.parametrize("variance", [NARROWEST_REJECTED, 1e10 + 0.5, 1e20, 2.0**100])
def test_the_chance_of_keeping_a_proposal_is_the_bessel_functions(variance):
    with gmpy2.context(precision=1024):
        ceiling = gmpy2.exp((27**4 + 4) / (24 * gmpy2.mpfr(variance)))
        for t in (0, 0.001, -1, 3**0.5, 9, 27, -27):
            x = int(t * math.sqrt(variance))
            exact = exact_ratio(variance, x) / ceiling * 2**256
            assert abs(rejection._chance(variance, x) / exact - 1) < 2**-245


@pytest.mark.parametrize("variance", [NARROWEST_REJECTED, 1e9, 1e12, 1e14, 1e20, 2.0**100])
def test_the_squeeze_decides_as_the_full_test_would(variance):
    low, high = rejection._squeeze(variance)
    assert 1 - 1 / 3000 < low / 2**32 < 1
    for t in np.linspace(-27, 27, 217):
        chance = rejection._chance(variance, int(t * variance**0.5))
        assert low << 224 <= chance <= (high if abs(t) <= 6 else 2**32) << 224


def test_rejection_turns_gaussian_noise_into_skellam_noise(monkeypatch):
    """So narrow that the two can be told apart, with every proposal on the slow path."""
    monkeypatch.setattr(gaussian, "MIN_VARIANCE", 1)
    monkeypatch.setattr(rejection, "_CUT", 5)
    monkeypatch.setattr(rejection, "_CEILING", Fraction(1, 2))
    monkeypatch.setattr(rejection, "_TERMS", 3)
    monkeypatch.setattr(rejection, "_debye", functools.cache(rejection._debye.__wrapped__))
    monkeypatch.setattr(rejection, "_chance", functools.cache(rejection._chance))
    monkeypatch.setattr(rejection, "_squeeze", lambda _: (0, 2**32))
    edges = np.arange(-3, 3)
    below = stats.skellam.cdf(edges, 1, 1)
    assert_shares(rejection.sample(2.0, 60_000, seeded()), edges, below)
    with pytest.raises(AssertionError):
        assert_shares(gaussian.sample(2.0, 60_000, seeded()), edges, below)


def test_the_slow_path_leaves_wide_noise_as_it_should_be(monkeypatch):
    monkeypatch.setattr(rejection, "_squeeze", lambda _: (0, 2**32))
    assert_normal(skellam.sample(1e10, 3000, seeded()), 1e5)


@pytest.mark.parametrize(("beyond", "expected"), [(0, [5, -270_000]), (1, [5, 7])])
def test_the_cut_is_at_27_deviations(monkeypatch, beyond, expected):
    proposals = iter([[5, -270_000 - beyond], [7]])
    monkeypatch.setattr(gaussian, "sample", lambda *_: np.array(next(proposals)))
    assert skellam.sample(1e8, 2, seeded()).tolist() == expected


@pytest.mark.parametrize(("offset", "expected"), [(-1, 5), (0, 7)])
def test_the_last_uniform_bit_decides(monkeypatch, offset, expected):
    word, rest = divmod(rejection._chance(1e8, 5) + offset, 2**224)
    proposals, words = iter([5, 7]), iter([word, 0])
    monkeypatch.setattr(gaussian, "sample", lambda *_: np.array([next(proposals)]))
    monkeypatch.setattr(rejection, "words", lambda *_: np.array([next(words)], np.uint32))
    monkeypatch.setattr(rejection, "random_bits", lambda bits, _: rest % 2**bits)
    assert skellam.sample(1e8, 1, seeded()).tolist() == [expected]


@pytest.mark.parametrize(("proposal", "expected"), [(60_000, 7), (269_999, 269_999)])
def test_a_high_word_rejects_at_once_only_near_the_middle(monkeypatch, proposal, expected):
    proposals, words = iter([proposal, 7]), iter([rejection._squeeze(1e8)[1], 0])
    monkeypatch.setattr(gaussian, "sample", lambda *_: np.array([next(proposals)]))
    monkeypatch.setattr(rejection, "words", lambda *_: np.array([next(words)], np.uint32))
    assert skellam.sample(1e8, 1, seeded()).tolist() == [expected]


@each_sampler
@pytest.mark.parametrize("variance", [18.0, 5e7, 1e8, 2.0**100])
@pytest.mark.parametrize("count", [0, 1, 100_001])
def test_the_same_noise_without_the_kernel(monkeypatch, sampler, variance, count):
    values = sampler.sample(variance, count, seeded())
    monkeypatch.setattr(kernel, "level", lambda: None)
    assert values.shape == (count,)
    assert np.array_equal(values, sampler.sample(variance, count, seeded()))


@pytest.mark.parametrize(
    ("variance", "digest"),
    [
        (0.01, "f138bbcf9126adfe"),
        (3.5, "909b3cd2b26283e5"),
        (10000.0, "7f561416e5bff3a6"),
        (16777216.0, "c8283a0ade7d3452"),
    ],
)
def test_one_draw_gives_the_released_bytes(variance, digest):
    values = skellam.sample(variance, 300_000, seeded(1))
    assert hashlib.sha256(values.tobytes()).hexdigest().startswith(digest)


@pytest.mark.parametrize("variance", [math.nextafter(2**100, math.inf), math.inf, math.nan])
def test_noise_that_is_too_wide_is_refused(variance):
    with pytest.raises(sa.InputError, match=r"larger units.*sensitivity"):
        skellam.sample(variance, 1, seeded())
    with pytest.raises(ValueError, match="variance"):
        gaussian.sample(variance, 1, seeded())


def test_gaussian_noise_too_narrow_to_add_up_is_refused():
    with pytest.raises(ValueError, match="variance"):
        gaussian.sample(17.9, 1, seeded())


def test_a_sum_with_a_sensitivity_of_a_billion():
    privacy = sa.Privacy(1, 1e-5, sensitivity=1e9)
    result = sa.secure_sum(np.full((3, 20_000), 10**9), max_input=10**9, privacy=privacy)
    assert result.report.noise_std > 1e9
    assert_normal(result.value - 3 * 10**9, result.report.noise_std)
