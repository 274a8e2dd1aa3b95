"""A client's weight: its check, its own segment, and what the total divides the sum by."""

import math
from fractions import Fraction

from secure_agg_crypto.errors import InputError, Option, Party
from secure_agg_crypto.structure.tensors import Array, widened_limit
from secure_agg_crypto.terms.schemes import Weighting

WEIGHT_BITS = 20
"""Extra bits of a weighted value, so that weights down to 2**-20 cost no accuracy."""
TOTAL_WEIGHT_BITS = 32
"""Further bits of the weight itself, whose error would otherwise add to every value's."""
_TOLERATED_LOSS = 16


class Weights:
    """Without weights, every client's is 1 and none is sent."""

    def __init__(self, weighting: Weighting) -> None:
        self.mean, self.whole = weighting.mean, weighting.whole
        self.are_sent = weighting.max_weight is not None
        self.limit = self.heaviest = weighting.max_weight or 1.0
        self.unit = self.step = 1.0
        """The weight that a value's rounding allows for, and the step of the weight's own."""
        if self.are_sent and not self.whole:
            # The resolution is absolute, so a generous max_weight costs bytes and not accuracy.
            self.unit = 2.0 ** (min(0, math.ceil(math.log2(self.limit))) - WEIGHT_BITS)
            self.step = self.unit * 2.0**-TOTAL_WEIGHT_BITS
            self.heaviest *= 1 + 2**-7  # Room for max_weight as the shortest float rounds it.
        self.most_steps = math.ceil(self.heaviest / self.step)
        self.description = f"({self.mean}, {self.are_sent}, {self.limit}, {self.step})"
        """The text that enters the context hash."""

    def read(self, given: Array, who: Party) -> float:
        if given.ndim:
            raise InputError(who, ": a weight is one number")
        weight = float(given)
        if not 0 <= weight <= min(widened_limit(given.dtype, self.limit), self.heaviest):
            raise InputError(
                *(who, f": its weight is not within [0, {self.limit:g}]; raise "),
                *(Option("max_weight"), " or cap the weight"),
            )
        if self.whole and not weight.is_integer():
            raise InputError(who, ": its weight is not a whole number, as the terms demand")
        return weight

    def divisor(self, count: int, steps: int) -> Fraction:
        """For a sum of `count` clients, whose weights come to so many steps if they are sent."""
        if not self.are_sent:
            return Fraction(count if self.mean else 1)
        if not float(total := steps * Fraction(self.step)):
            raise InputError(
                "the mean is undefined: all weights are zero, or too small to count; give one "
                "some weight, or scale them up"
            )
        if self.unit != 1 and total < count * self.unit / _TOLERATED_LOSS:
            raise InputError("the weights are too small to give an accurate mean; scale them up")
        return total

    def rounding_error(self, sizes: Array, count: int, divisor: float) -> Array:
        """How far the rounding of the weights moves means of these sizes."""
        return sizes * (0 if self.step == 1 else 2 * count * self.step / divisor)
