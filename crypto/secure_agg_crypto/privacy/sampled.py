"""The Rényi divergence of Gaussian noise on a Poisson sample (Mironov, Talwar and Zhang, 2019)."""

import functools
import math

import numpy as np

from secure_agg_crypto.structure.tensors import Array

_MOST_TERMS = 4096
"""A higher order gets no credit for the sampling, which errs on the safe side."""


def divergences(rate: float, multiplier: float, orders: Array) -> Array:
    """One step's, at each whole order. `multiplier` is the noise over the sensitivity."""
    return np.array(_divergences(rate, multiplier, tuple(orders.tolist())))


@functools.lru_cache(maxsize=64)
def _divergences(rate: float, multiplier: float, orders: tuple[float, ...]) -> Array:
    alphas = np.array(orders, np.float64)
    unit = 1 / (2 * multiplier**2)
    found = alphas * unit
    low = alphas <= _MOST_TERMS
    if rate == 1 or not low.any():
        return found
    starts, drawn, left, log_binomials = _terms(tuple(alphas[low].astype(int).tolist()))
    # The binomial's terms add up to 1. That is kept apart, or it would swallow a small divergence.
    exponents = drawn * (drawn - 1) * unit
    logs = log_binomials + drawn * math.log(rate) + left * math.log1p(-rate)
    logs += exponents + np.log(-np.expm1(-exponents))
    peaks = np.maximum.reduceat(logs, starts)
    below = logs - np.repeat(peaks, np.diff(starts, append=len(logs)))
    with np.errstate(under="ignore"):
        excess = peaks + np.log(np.add.reduceat(np.exp(below), starts))
        found[low] = np.logaddexp(0, excess) / (alphas[low] - 1)
    return found


@functools.lru_cache(maxsize=2)
def _terms(orders: tuple[int, ...]) -> tuple[Array, Array, Array, Array]:
    """Where each order's terms start, and for each: `l` from 2, `order - l`, and ln binom."""
    sizes = np.array(orders) - 1
    drawn = np.concatenate([np.arange(2, order + 1) for order in orders])
    left = np.repeat(orders, sizes) - drawn
    factorials = np.array([math.lgamma(n + 1) for n in range(max(orders) + 1)])
    log_binomials = factorials[drawn + left] - factorials[drawn] - factorials[left]
    return sizes.cumsum() - sizes, drawn, left, log_binomials
