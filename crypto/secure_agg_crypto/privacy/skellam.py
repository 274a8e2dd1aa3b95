"""Skellam noise, the difference of two Poisson draws."""

import math
from fractions import Fraction

import numpy as np

from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.privacy import inversion
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors.draws import Randomness

MAX_TABLE_DEVIATION = 4096
"""Wider noise is a sum of draws, since the variances of Skellam draws add."""
MAX_DRAWS = 2**32
_DRAWS_AT_ONCE = 2**22


def reach(variance: float, bits: float) -> int:
    """A size that a draw passes with a chance below 2**-bits, by Bernstein's inequality."""
    exponent = (bits + 1) * math.log(2)
    return math.ceil(exponent / 3 + math.sqrt(exponent**2 / 9 + 2 * exponent * variance))


def draws_for(variance: float, count: int) -> int:
    """How many draws make one value's noise."""
    draws = math.ceil(variance / MAX_TABLE_DEVIATION**2)
    if draws > 1 and draws * count > MAX_DRAWS:
        raise InputError(
            f"this noise takes over {MAX_DRAWS} draws from each client; count in larger units, so "
            "that the ",
            Option("sensitivity"),
            " is smaller",
        )
    return draws


def sample(variance: float, count: int, randomness: Randomness) -> Array:
    """`count` independent values."""
    draws = draws_for(variance, count)
    if draws == 1:
        return inversion.draw(inversion.Law(_weights, Fraction(variance)), count, randomness)
    law = inversion.Law(_weights, Fraction(math.nextafter(variance / draws, math.inf)))
    total, batch = np.zeros(count, np.int64), max(1, _DRAWS_AT_ONCE // max(count, 1))
    for done in range(0, draws, batch):
        rows = min(batch, draws - done)
        total += (
            inversion.draw(law, rows * count, randomness)
            .reshape(rows, count)
            .sum(axis=0, dtype=np.int64)
        )
    return total


def _weights(variance: Fraction, bits: int) -> list[int]:
    """`P(X = x)` is proportional to the Bessel function `I_x(variance)`.

    Its recurrence is stable downwards from any start far enough out (Miller's algorithm).
    """
    top, bottom = variance.as_integer_ratio()
    above, weights = 0, [1 << bits]
    for x in range(reach(float(variance), bits), 0, -1):
        weights.append(above + 2 * x * bottom * weights[-1] // top)
        above = weights[-2]
    return weights
