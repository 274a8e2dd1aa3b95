"""Independent answers about noise. No statistical check fails by chance once in 10**8 runs."""

import math

import numpy as np
from scipy import optimize, stats

CHANCE = 1e-9


def gaussian_sigma(epsilon, delta):
    """The least Gaussian noise for a sensitivity of 1 (Balle and Wang, 2018)."""

    def excess(sigma):
        near, far = 1 / (2 * sigma), epsilon * sigma
        cdf = stats.norm.cdf
        return cdf(near - far) - math.exp(epsilon) * cdf(-near - far) - delta

    return optimize.brentq(excess, 1e-2, 1e4)


def unit_vectors(clients, values):
    rows = np.random.default_rng(0).standard_normal((clients, values))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def assert_normal(errors, deviation):
    """The mean, variance and shape are those of centred normal noise of this size."""
    scaled = np.ravel(errors) / deviation
    count = scaled.size
    assert abs(scaled.mean()) * math.sqrt(count) < stats.norm.isf(CHANCE)
    assert stats.chi2.ppf(CHANCE, count) < scaled @ scaled < stats.chi2.isf(CHANCE, count)
    assert stats.kstest(scaled, "norm").pvalue > CHANCE
