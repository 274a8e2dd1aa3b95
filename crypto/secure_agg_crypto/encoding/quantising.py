"""Floats in a ring of a chosen width, rounded up or down at random so that no bias is left."""

import math
from dataclasses import dataclass

import numpy as np

from secure_agg_crypto.encoding.codec import Rule
from secure_agg_crypto.encoding.fixed_point import FixedPoint
from secure_agg_crypto.encoding.parts import Setting
from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array, widened_limit
from secure_agg_crypto.terms import schemes
from secure_agg_crypto.vectors import kernel
from secure_agg_crypto.vectors.draws import Randomness, words
from secure_agg_crypto.vectors.rings import Lanes, Ring

_BLOCK = 1 << 15
MAX_REACH = 2**50


def quantised(scheme: schemes.Quantised, leaf: Leaf, setting: Setting) -> Rule:
    """Shares the ring among the clients, so that even the largest sum cannot wrap."""
    bits, clients, limit = scheme.bits, setting.clients, widened_limit(leaf.dtype, scheme.bound)
    reach = min((2**bits - 1) // (2 * clients), MAX_REACH)
    if not reach:
        least = (2 * clients).bit_length()
        raise InputError(
            Option("bits", bits), f" is too few for {clients} clients; the least is {least}"
        )
    step = limit * setting.weights.heaviest / reach
    return _Quantised(Ring(2**bits), 2 * reach, leaf.dtype, limit, step, scheme.clips_at)


def round_randomly(values: Array, scale: float, key: bytes, reach: int, out: Array) -> None:
    """`floor(value * scale + word / 2**32)` in float64, kept within `reach`, to int64."""
    if (level := kernel.aes_level()) and values.dtype == np.float64 and values.flags.c_contiguous:
        kernel.compiled.to_lanes(level, values, 8, out, 8, math.inf, scale, reach, 0, key)
        return
    dither = words(key, len(values))
    scaled, fraction = np.empty((2, min(_BLOCK, len(values))))
    for start in range(0, len(values), _BLOCK):
        span = slice(start, start + _BLOCK)
        block, part = scaled[: len(out[span])], fraction[: len(out[span])]
        np.multiply(values[span], scale, out=block, dtype=np.float64)
        block += np.multiply(dither[span], 2.0**-32, out=part)
        out[span] = np.clip(np.floor(block, out=block), -reach, reach, out=block)


@dataclass(frozen=True)
class _Quantised(FixedPoint):
    @property
    def description(self) -> str:
        return f"random rounding of {super().description}"

    def round(self, values: Array, scale: float, randomness: Randomness, lanes: Lanes) -> bool:
        reach, key = self.largest // 2, randomness.key()
        if (done := self.by_kernel(kernel.aes_level(), values, scale, key, lanes)) is not None:
            return done
        if not (within := self.check(values)):
            values = np.clip(values.astype(np.float64), -self.edge, self.edge)
        rounded = np.empty(len(values), np.int64)
        round_randomly(values, scale, key, reach, rounded)
        np.add(rounded, reach, out=lanes, casting="unsafe")
        return within

    def vanishing(self, weight: float) -> float:
        return 0.0  # On average nothing is lost.

    def error_bounds(self, peaks: Array, count: int, divisor: float) -> Array:
        return super().error_bounds(peaks, count, divisor) + count * self.step / 2 / divisor
