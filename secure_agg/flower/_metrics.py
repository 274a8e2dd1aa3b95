"""Metrics as integers in a fixed number of slots.

The round's terms are settled before any node has trained, and so before the metrics have names.
The encoding is fixed, which leaves a server no bound or rounding to choose.
"""

import math
import secrets
from collections.abc import Sequence

import numpy as np

from secure_agg_crypto.encoding.tensors import Array

SLOTS = 128
BOUND = 2**62
_FRACTION = 2**52


def encode(numbers: Sequence[float]) -> dict[str, Array]:
    """A number that does not fit spoils its slot's mean, as NaN does, and shows nobody whose it is.

    Its parts are random, so the slot tells neither the others' mean nor this node's weight.
    """
    whole, fraction = np.zeros(SLOTS, np.int64), np.zeros(SLOTS, np.int64)
    spoilt = np.zeros(SLOTS, np.int32)
    for slot, number in enumerate(numbers):
        if abs(number) <= BOUND:
            whole[slot] = math.trunc(number)
            fraction[slot] = round((number - math.trunc(number)) * _FRACTION)
        else:
            whole[slot], fraction[slot] = secrets.randbits(63), secrets.randbits(63)
            spoilt[slot] = 1 + secrets.randbits(secrets.randbelow(31))
    return {"whole": whole, "fraction": fraction, "spoilt": spoilt}


def decode(means: dict[str, Array]) -> list[float]:
    numbers = np.where(means["spoilt"] > 0, np.nan, means["whole"] + means["fraction"] / _FRACTION)
    return [float(number) for number in numbers]
