"""Skellam noise, the difference of two Poisson draws.

Up to a deviation of 4,096 a value is one draw from a table, and up to 8,192 a sum of up to four,
since the variances of Skellam draws add. Both are exact. Wider noise comes from `rejection`, which
states its error.
"""

import math
from fractions import Fraction

from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.privacy import gaussian, inversion, rejection
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors.draws import Randomness

MAX_TABLE_DEVIATION = 4096
_MAX_SUMMED = 4


def reach(variance: float, bits: float) -> int:
    """A size that a draw passes with a chance below 2**-bits, by Bernstein's inequality."""
    exponent = (bits + 1) * math.log(2)
    return math.ceil(exponent / 3 + math.sqrt(exponent**2 / 9 + 2 * exponent * variance))


def check_width(variance: float) -> None:
    """Refuses noise that is too wide to draw."""
    if not variance <= gaussian.MAX_DEVIATION**2:
        raise InputError(
            f"this noise has a deviation of over {gaussian.MAX_DEVIATION:.3g} at each client; "
            "count in larger units, so that the ",
            Option("sensitivity"),
            " is smaller",
        )


def sample(variance: float, count: int, randomness: Randomness) -> Array:
    """`count` independent values."""
    check_width(variance)
    draws = math.ceil(variance / MAX_TABLE_DEVIATION**2)
    if draws > _MAX_SUMMED:
        return rejection.sample(variance, count, randomness)
    law = inversion.Law(_weights, Fraction(variance) / draws)
    total = inversion.draw(law, count, randomness)
    for _ in range(draws - 1):
        total += inversion.draw(law, count, randomness)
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
