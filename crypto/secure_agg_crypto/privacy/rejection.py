"""Wide Skellam noise, by rejection from the discrete Gaussian of the same variance, `v > 2**26`.

Let `L(x)` be the logarithm of the Skellam chance of `x` over the normal density there. With
`r = x/v` and `s = sqrt(x**2 + v**2)`, Debye's expansion of the Bessel function (DLMF 10.41) gives

    L(x) = v*(sqrt(1 + r**2) - 1 - r*asinh(r) + r**2/2) - ln(1 + r**2)/4 + ln(1 + U_1(x/s)/x + ...)

With `t = x/sqrt(v)`, the first part lies between 0 and `t**4/(24*v)`, since the bracket has the
derivative `r - asinh(r)`. The second lies between `-t**2/(4*v)` and 0, and the third between 0 and
`1/(6*v)`. So for `|t| <= 27`

    -6 * 27**2 / (24*v)  <=  L(x)  <=  (27**4 + 4) / (24*v)  =  C.

A proposal is kept with the chance `exp(L(x) - C)`. By the lower bound, one 32-bit word accepts all
but 1 in 3,000 at most, and by the upper bound it rejects most of the others. For the rest, the
chance is computed and compared with 256 uniform bits.

The result differs from Skellam noise in two ways:

- No value lies past 27 deviations, where Skellam noise has a mass below 2**-525. Over up to 2**120
  draws (values times clients times rounds), that adds less than `(1 + e**epsilon) * 2**-405` to
  delta.
- Each other value's chance is right to within a factor `1 +- 2**-200`. That allows for the proposal
  (2**-252), the uniform bits (2**-255), and the series, whose first omitted term is below 2**-253.
  Over 2**120 draws it adds less than 2**-78 to epsilon, and multiplies delta by at most 1 + 2**-79.
"""

import functools
import math
from fractions import Fraction

import gmpy2
import numpy as np

from secure_agg_crypto.primitives.randomness import random_bits
from secure_agg_crypto.privacy import gaussian
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors.draws import Randomness, words

_CUT = 27
_NEAR = 6
_CEILING = Fraction(_CUT**4 + 4, 24)
_FLOOR = Fraction(-(_CUT**2), 4)
"""The bounds on `L(x)`, times the variance."""
_TERMS = 10
_UNIFORM_BITS = 256
_PRECISION = 384
"""Up to 100 of these bits cancel in `L(x)`."""


def sample(variance: float, count: int, randomness: Randomness) -> Array:
    """`count` independent values, as int64."""
    values = gaussian.sample(variance, count, randomness)
    for start in range(0, count, gaussian.BLOCK):
        block = values[start : start + gaussian.BLOCK]
        rejected = np.flatnonzero(~_kept(variance, block, randomness))
        if len(rejected):
            block[rejected] = sample(variance, len(rejected), randomness)
    return values


def _kept(variance: float, proposals: Array, randomness: Randomness) -> Array:
    uniform, sizes = words(randomness.key(), len(proposals)), np.abs(proposals)
    cut, near = (math.isqrt(math.floor(t**2 * Fraction(variance))) for t in (_CUT, _NEAR))
    low, high = _squeeze(variance)
    kept: Array = sizes <= cut
    for index in np.flatnonzero(kept & (uniform >= low)).tolist():
        word = int(uniform[index])
        if word >= high and sizes[index] <= near:
            kept[index] = False
        else:
            rest = random_bits(_UNIFORM_BITS - 32, randomness.secret)
            number = word << (_UNIFORM_BITS - 32) | rest
            kept[index] = number < _chance(variance, int(proposals[index]))
    return kept


def _squeeze(variance: float) -> tuple[int, int]:
    """A word below the first accepts within `_CUT`; one from the second on rejects within `_NEAR`.

    For `y >= 0`, `1 - y <= exp(-y) <= 1 / (1 + y)`.
    """
    most = (_CEILING - _FLOOR) / Fraction(variance)
    least = Fraction(_CUT**4 - _NEAR**4, 24) / Fraction(variance)
    return math.floor(2**32 * (1 - most)), math.ceil(2**32 / (1 + least))


def _chance(variance: float, x: int) -> int:
    """`exp(L(x) - C) * 2**_UNIFORM_BITS`."""
    with gmpy2.context(precision=_PRECISION):
        v = gmpy2.mpfr(variance)
        s = gmpy2.sqrt(x * x + v * v)
        square, series = (x / s) ** 2, gmpy2.mpfr(0)
        for coefficients in reversed(_debye()):
            term = gmpy2.mpfr(0)
            for coefficient in reversed(coefficients):
                term = term * square + coefficient
            series = series / s + term
        exponent = s - v - x * gmpy2.asinh(x / v) + (x * x / v) / 2 - gmpy2.mpfr(_CEILING) / v
        return int(gmpy2.mul_2exp(gmpy2.exp(exponent) * gmpy2.sqrt(v / s) * series, _UNIFORM_BITS))


@functools.cache
def _debye() -> list[list["gmpy2.mpfr"]]:
    """For each `k`, the coefficients of `U_k(p) / p**k` as a polynomial in `p**2`, lowest first."""
    rows = [[Fraction(1)]]
    for k in range(_TERMS - 1):
        row = [Fraction(0)] * (k + 2)
        for place, coefficient in enumerate(rows[-1]):
            power = k + 2 * place
            row[place] += coefficient * (Fraction(power, 2) + Fraction(1, 8 * (power + 1)))
            row[place + 1] -= coefficient * (Fraction(power, 2) + Fraction(5, 8 * (power + 3)))
        rows.append(row)
    return [[gmpy2.mpfr(coefficient, _PRECISION) for coefficient in row] for row in rows]
