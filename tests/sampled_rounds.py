"""Clients whose values are `Records`, and independent answers about their accounting."""

import math

import gmpy2
import numpy as np

import secure_agg as sa

FAINT = 1e12
"""An epsilon so large that the noise is a few of the ring's steps, which shows the sum itself."""
NOBODY = sa.Records(0, lambda indices: 1 / 0)


def privacy(rate=1, epsilon=FAINT, **options):
    return sa.Privacy(epsilon, 1e-5, sampling_rate=rate, **options)


def terms(like, rate=1, epsilon=FAINT, *, name="", **options):
    return sa.Terms(like, l2_bound=1, privacy=privacy(rate, epsilon, **options), name=name)


class Site(sa.Records):
    """Rows of an array. `chunks` holds the indices that each call got."""

    def __init__(self, rows):
        super().__init__(len(rows), self._read)
        self.rows, self.chunks = rows, []

    def _read(self, indices):
        self.chunks.append(indices.copy())
        return self.rows[indices]

    @property
    def sample(self):
        return np.concatenate([np.zeros(0, np.int64), *self.chunks])

    @property
    def total(self):
        """Of every record that was read, each scaled down to a norm of 1."""
        rows = self.rows[self.sample]
        return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)).sum(axis=0)


def sites(clients, records=40, size=4):
    rows = np.random.default_rng(0).normal(size=(clients, records, size)) / math.sqrt(size)
    return [Site(own) for own in rows]


def assert_sum_of(result, included):
    """For faint noise. Each client rounds by half a step, and its noise is over four steps."""
    assert 0 < result.report.noise_std < 0.03
    error = result.value - sum(site.total for site in included)
    assert np.abs(error).max() < 8 * result.report.noise_std


def divergence(rate, multiplier, order):
    """The published sum, term by term in 200 bits."""
    with gmpy2.context(precision=200):
        q, unit = gmpy2.mpfr(rate), 1 / (2 * gmpy2.mpfr(multiplier) ** 2)
        total = sum(
            math.comb(order, k) * (1 - q) ** (order - k) * q**k * gmpy2.exp(k * (k - 1) * unit)
            for k in range(order + 1)
        )
        return float(gmpy2.log(total) / (order - 1))


def conversion(order, delta=1e-5):
    return math.log(1 - 1 / order) - math.log(delta * order) / (order - 1)


def curator_epsilon(rate, multiplier, steps):
    return min(steps * divergence(rate, multiplier, x) + conversion(x) for x in range(2, 41))
