"""Metrics as integers in a fixed number of slots.

The round's terms are settled before any node has trained, and so before the metrics have names.
The encoding is fixed, which leaves a server no bound or rounding to choose.

The server learns each array's sum of value times weight. So a metric lies whole in `usual` if it
can, as the sums of two parts tell more than the mean. And what is drawn at random is divided by the
weight first, so that its size does not show the weight.
"""

import math
import secrets
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.tensors import Array

SLOTS = 128
BOUND = 2**92
_PARTS = ("usual", "excess", "spoilt")
_USUAL, _SCALE = 2**30, 2**32
_BLUR, _FLAG, _MOST = 2**24, 2**44, 2**62
_LEAST_WEIGHT = 2**-17
"""Below it, a flag over the weight would be too large."""


def template() -> dict[str, Array]:
    return {part: np.zeros(SLOTS, np.int64) for part in _PARTS}


def encode(numbers: Sequence[float], weight: Any) -> dict[str, Array]:
    """A number that does not fit spoils its slot's mean, as NaN does, and shows nobody whose it is.

    A random number takes its place, and hides the others' sum. Every node blurs the flags, or a
    flag's sum would be a multiple of one node's weight.
    """
    parts = template()
    if not (isinstance(weight, int | float) and 0 < weight < math.inf):
        return parts  # Zero counts for nothing, and the round refuses any other such weight.
    blur = np.frombuffer(secrets.token_bytes(4 * SLOTS), np.uint32) % _BLUR
    parts["spoilt"][:] = blur / max(weight, _LEAST_WEIGHT)
    for slot, number in enumerate(numbers):
        if abs(number) <= BOUND:
            excess = parts["excess"][slot] = math.trunc(Fraction(number) / _USUAL)
            parts["usual"][slot] = round((number - excess * _USUAL) * _SCALE)
        elif weight < _LEAST_WEIGHT:
            raise InputError("a metric is NaN or too large, and the weight is too small to mark it")
        else:
            parts["usual"][slot] = secrets.randbelow(int(_MOST / max(weight, 1)) + 1)
            parts["spoilt"][slot] = math.ceil((_FLAG + secrets.randbelow(_FLAG)) / weight)
    return parts


def decode(means: dict[str, Array], total_weight: float) -> list[float]:
    numbers = means["usual"] / _SCALE + means["excess"] * _USUAL
    spoilt = means["spoilt"] * total_weight > _FLAG / 2
    return [float(number) for number in np.where(spoilt, np.nan, numbers)]
