"""The calibration and the accounting, against figures from elsewhere."""

import math

import numpy as np
import pytest

import secure_agg as sa
from noise_checks import gaussian_sigma, unit_vectors
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.privacy import calibration
from secure_agg_crypto.privacy.accounting import Noise, epsilon_of
from secure_agg_crypto.vectors.rings import zeros

NO_ALLOWANCE = sa.Privacy(3, 1e-5, max_dropout=0, max_corrupt=0)


@pytest.mark.parametrize(
    ("clients", "values", "bound", "bits", "multiplier", "rounds", "delta", "expected"),
    [
        (100, 256, 10, 16, 1, 1, 1e-5, (129.425794, 1294.785652, 4.754769)),
        (100, 256, 10, 12, 1, 1, 1e-5, (8.088728, 81.826886, 4.811545)),
        (1000, 256, 10, 12, 4, 1, 1e-5, (0.817137, 12.121994, 1.559908)),
        (10, 2**20, 1, 16, 1, 1, 1e-5, (8191.609250, 8208.124616, 4.762819)),
        (100, 2**20, 1, 20, 5, 100, 1e-6, (26209.401411, 26214.911553, 11.858754)),
    ],
)
def test_the_reference_rows(clients, values, bound, bits, multiplier, rounds, delta, expected):
    sigma = multiplier * bound / math.sqrt(clients)
    scale = calibration.scale_for(clients, values, bound, bits, sigma, k=4)
    l1, l2 = calibration.rounded_norms(scale * bound, values)
    noise = Noise((scale * sigma) ** 2, l1, l2, clients, 0, delta, enforced=True)
    epsilon = epsilon_of([(noise, rounds)], delta, [*range(2, 129), 256])
    assert (scale, l2, epsilon) == pytest.approx(expected, abs=5e-7, rel=0)


# The epsilons are those of RdpAccountant in dp-accounting 0.6.0, at the orders 2 to 256.
GAUSSIAN = pytest.mark.parametrize(
    ("multiplier", "rounds", "delta", "renyi"),
    [
        (1, 1, 1e-05, 4.752728337),
        (4, 1, 1e-05, 1.012550628),
        (5, 100, 1e-06, 11.855389993),
        (30, 10, 1e-08, 0.553185255),
    ],
)


def in_the_limit(multiplier, rounds, delta):
    """On so fine a grid, Skellam noise is Gaussian."""
    norm = 1e8
    noise = Noise((multiplier * norm) ** 2, 16 * norm, norm, 1, 0, delta, enforced=True)
    return epsilon_of([(noise, rounds)], delta)


@GAUSSIAN
def test_the_gaussian_limit_is_the_renyi_accountants(multiplier, rounds, delta, renyi):
    assert in_the_limit(multiplier, rounds, delta) == pytest.approx(renyi, abs=1e-8)


@GAUSSIAN
def test_the_gaussian_limit_is_a_little_above_the_exact_loss(multiplier, rounds, delta, renyi):
    mechanisms = pytest.importorskip(
        "dp_accounting.privacy_loss_mechanism", reason="needs the dev extra's dp-accounting"
    )
    exact = mechanisms.GaussianPrivacyLoss(multiplier / math.sqrt(rounds)).get_delta_for_epsilon
    epsilon = in_the_limit(multiplier, rounds, delta)
    assert exact(epsilon) < delta < exact(epsilon / 1.12)


def times_a_trusted_servers(squared_error, clients):
    return squared_error / (gaussian_sigma(3, 1e-5) / clients) ** 2


@pytest.mark.parametrize("values", [256, 65536])
@pytest.mark.parametrize("clients", [100, 1000])
def test_mean_estimation_by_calculation(clients, values):
    terms = sa.Terms(np.zeros(values), mean=True, l2_bound=1, bits=16, privacy=NO_ALLOWANCE)
    encoding = ArrayEncoding(terms, clients)
    deviation = encoding.decode(zeros(encoding.layout), clients, bytes(32)).noise_stds[0]
    rounding = 0.25 / encoding.noises[0].variance  # Its variance is at most a quarter of a step.
    assert 1 < times_a_trusted_servers(deviation**2 * (1 + rounding), clients) <= 1.25


@pytest.mark.parametrize(("clients", "values"), [(100, 256), (1000, 256), (100, 65536)])
def test_mean_estimation_as_measured(clients, values):
    rows = unit_vectors(clients, values)
    result = sa.secure_mean(rows, l2_bound=1, bits=16, privacy=NO_ALLOWANCE, protocol="two-server")
    reported = times_a_trusted_servers(result.report.noise_std**2, clients)
    measured = times_a_trusted_servers(np.mean((result.value - rows.mean(0)) ** 2), clients)
    margin = 7 * math.sqrt(2 / values)
    assert 1 < reported <= 1.25
    assert measured == pytest.approx(reported, rel=margin)
    if values > 256:  # Fewer are too small a sample.
        assert measured <= 1.25


@pytest.mark.parametrize(("epsilon", "rounds"), [(0.05, 1), (3, 1), (8, 200)])
def test_the_rounds_share_epsilon_and_use_it_up(epsilon, rounds):
    privacy = sa.Privacy(epsilon, 1e-6, rounds=rounds)
    report = sa.secure_mean(unit_vectors(5, 8), l2_bound=1, privacy=privacy).report
    assert 0.999 * epsilon < report.epsilon_after(rounds) <= epsilon
    assert report.epsilon_after(0) == 0
    assert report.epsilon_after(2 * rounds) > epsilon
    needed = gaussian_sigma(epsilon, 1e-6) * math.sqrt(rounds)
    assert needed < report.noise_std * 5 * math.sqrt(4 / 5) < 1.25 * needed  # One is corrupt.


def test_a_round_without_noise_has_no_epsilon():
    report = sa.secure_mean(unit_vectors(3, 8), l2_bound=1).report
    assert (report.noise_std, report.epsilon_after(1)) == (0, math.inf)
