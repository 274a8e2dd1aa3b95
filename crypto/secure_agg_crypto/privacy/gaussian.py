"""Discrete Gaussian noise: `P(X = x)` is proportional to `exp(-x**2 / (2 * variance))`.

Up to a deviation of 1,024 a value is one exact draw from a table. A wider one is a chain of at most
six such draws, each of variance `v`: the value so far, `y`, becomes `x + k*y` for a new draw `x`.
`v` is the fraction that makes the variances add up to exactly what was asked for.

Given `x + k*y`, the variance of `y` is at least `rho**2 = v / (1 + k**2)`. By Poisson summation,
the chance of each result is therefore a discrete Gaussian's times `1 +- 2*exp(-2*pi**2 * rho**2)`,
to first order (Micciancio and Walter, 2017). `rho` is at least 3, so a step's factor is within
`1 +- 2**-255`, and that of a value's five steps within `1 +- 2**-252`. No tail is cut.

Over up to 2**120 draws (values times clients times rounds), the chance of any event is thus within
a factor `f = 1 + 2**-131` of the ideal one. That adds `2*ln(f)` to epsilon and multiplies delta by
`f`.
"""

import bisect
import math
from fractions import Fraction

import gmpy2
import numpy as np

from secure_agg_crypto.privacy import inversion
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors.draws import Randomness

MIN_VARIANCE = 18.0
"""The sum of two clients' draws is a chain with `k = 1`, for which this gives `rho = 3`."""
MAX_DEVIATION = 2**50
BLOCK = 2**16
"""So many values stay in the processor's cache from one pass to the next."""
_TABLE_VARIANCE = 1024**2
_MAX_STRIDE = 256


def sample(variance: float, count: int, randomness: Randomness) -> Array:
    """`count` independent values, as int64."""
    if not MIN_VARIANCE <= variance <= MAX_DEVIATION**2:
        raise ValueError(f"no discrete Gaussian noise is drawn with a variance of {variance}")
    law, stride, draws = _chain(Fraction(variance))
    values = np.zeros(count, np.int64)
    for start in range(0, count, BLOCK):
        block = values[start : start + BLOCK]
        for _ in range(draws):
            block *= stride
            block += inversion.draw(law, len(block), randomness)
    return values


def _chain(variance: Fraction) -> tuple[inversion.Law, int, int]:
    """The law of a draw, `k` and the number of draws: the fewest, and for those the least `k`."""

    def gain(stride: int) -> int:
        return sum(stride ** (2 * step) for step in range(draws))

    draws, needed = 1, math.ceil(variance / _TABLE_VARIANCE)
    while gain(_MAX_STRIDE) < needed:
        draws += 1
    stride = bisect.bisect_left(range(_MAX_STRIDE + 1), needed, lo=1, key=gain)
    return inversion.Law(_weights, variance / gain(stride)), stride, draws


def _weights(variance: Fraction, bits: int) -> list[int]:
    """From one `x` to the next the weight falls by a ratio, which itself falls by a constant."""
    reach = math.ceil(math.sqrt(2 * (bits + 1) * math.log(2) * variance))
    with gmpy2.context(precision=bits + 64):
        first = gmpy2.exp(gmpy2.mpfr(-1 / (2 * variance)))
        ratio, fall = (int(gmpy2.mul_2exp(x, bits)) for x in (first, first * first))
    weights = [1 << bits]
    for _ in range(reach):
        weights.append(weights[-1] * ratio >> bits)
        ratio = ratio * fall >> bits
    return weights[::-1]
