"""The rules that put real numbers, and weighted numbers, into rings."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from secure_agg_crypto.encoding.codec import Rule, UnfitError
from secure_agg_crypto.encoding.integers import make_whole, ring_for, to_float
from secure_agg_crypto.encoding.parts import Setting
from secure_agg_crypto.encoding.weights import TOTAL_WEIGHT_BITS
from secure_agg_crypto.errors import Option
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array, dtype_range, widened_limit
from secure_agg_crypto.terms import schemes
from secure_agg_crypto.terms.terms import DEFAULT_PRECISION
from secure_agg_crypto.vectors import kernel
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import MAX_BITS, Lanes

_BLOCK = 1 << 16
NOT_FINITE = "a value is NaN or infinite; remove it, or name its tensor in ", Option("exclude")
_EXACT_BELOW = 2**50
_FINE_PRECISION = 50
"""The most that the fast way of rounding takes."""
_LEAST_FINE_PRECISION = 42
"""A mean's error does not grow with the cohort, so it may go down to this to stay in one lane."""
_QUOTED_DTYPES = ("float16", "float32", "float64")
"""In a rule's description, these names are in quotes and any other is bare."""


def fixed_point(scheme: schemes.FixedPoint, leaf: Leaf, setting: Setting) -> Rule:
    """Rounds `value * weight` to the nearest step. By default float64's steps are finer."""
    limit, weights = widened_limit(leaf.dtype, scheme.bound), setting.weights
    step = limit * 2.0 ** (1 - (scheme.precision_bits or DEFAULT_PRECISION)) * weights.unit
    if scheme.precision_bits is None and leaf.dtype == np.float64:
        step = min(step, _fine_step(limit, setting))
    largest = 2 * math.ceil(limit * weights.heaviest / step)
    ring = ring_for(setting.clients, largest)
    return FixedPoint(ring, largest, leaf.dtype, limit, step, scheme.clips_at)


def _fine_step(limit: float, setting: Setting) -> float:
    """A power of two, so that whole numbers, halves and the like are not rounded at all."""
    weights = setting.weights
    taken = (setting.clients * math.ceil(weights.heaviest / weights.unit)).bit_length()
    bits = max(DEFAULT_PRECISION, min(_FINE_PRECISION, MAX_BITS - taken))
    if weights.mean and 64 - taken >= _LEAST_FINE_PRECISION:
        bits = min(_FINE_PRECISION, 64 - taken)
    fraction, exponent = math.frexp(limit)
    return math.ldexp(weights.unit, exponent - (fraction == 0.5) + 1 - bits)


def weighted_integers(scheme: schemes.WeightedIntegers, leaf: Leaf, setting: Setting) -> Rule:
    """Rounds `value * weight` as finely as the weights, or as the widest ring allows."""
    weights, clients = setting.weights, setting.clients
    least_bits = -round(math.log2(weights.unit))
    bits = least_bits + TOTAL_WEIGHT_BITS
    most = max(map(abs, dtype_range(leaf.dtype))) * Fraction(weights.heaviest)
    while bits > least_bits and 2 * math.ceil(most * 2**bits) * clients >> MAX_BITS:
        bits -= 1
    largest, grain = 2 * math.ceil(most * 2**bits), 0.0 if weights.whole else weights.step
    return _WeightedIntegers(ring_for(clients, largest), largest, bits, grain)


def count_beyond(values: Array, bound: float) -> int:
    level = kernel.level()
    if level is None or values.dtype.itemsize < 4 or not values.flags.c_contiguous:
        return int(np.count_nonzero(np.abs(values) > np.float64(bound)))
    return kernel.compiled.count_beyond(level, values, values.itemsize, bound)


def cast_error(dtype: np.dtype[Any], peaks: Array) -> Array:
    """How far the cast to the result's dtype, and float64's few steps before it, may move it."""
    limits = ml_dtypes.finfo(dtype)
    return peaks * (float(limits.eps) / 2 + 2.0**-50) + float(limits.smallest_subnormal)


@dataclass(frozen=True)
class FixedPoint(Rule):
    dtype: np.dtype[Any]
    bound: float
    step: float
    clip: float | None
    """Where values are clipped, if they are. `bound` can be above it, by the dtype's rounding."""

    @property
    def description(self) -> str:
        name = self.dtype.name
        dtype = f"'{name}'" if name in _QUOTED_DTYPES else name
        clip = self.clip is not None
        settings = f"dtype=dtype({dtype}), bound={self.bound}, step={self.step}, clip={clip}"
        return self._describe("_FixedPoint", settings)

    @property
    def limit(self) -> float | None:
        return None if self.clip else self.bound

    @property
    def float_limit(self) -> float:
        return self.bound

    @property
    def clipping_error(self) -> float:
        return self.bound - self.edge

    @property
    def clips(self) -> bool:
        return bool(self.clip)

    @property
    def edge(self) -> float:
        """The size beyond which a value is clipped or refused."""
        return self.clip or self.bound

    def encode(self, values: Array, weight: float, randomness: Randomness) -> Lanes:
        lanes = self.ring.empty(len(values))
        self.write(values, weight, randomness, lanes)
        return lanes

    def write(self, values: Array, weight: float, randomness: Randomness, out: Lanes) -> int:
        if values.dtype.itemsize < 4:  # It is exact, and short floats are slow.
            values = values.astype(np.float32)
        within = self.round(values, weight / self.step, randomness, out)
        return 0 if within else count_beyond(values, self.bound)

    def round(self, values: Array, scale: float, randomness: Randomness, lanes: Lanes) -> bool:
        """Returns whether all values were within the bound."""
        reach, all_within = self.largest // 2, True
        level = kernel.level() if reach < _EXACT_BELOW else None
        if (within := self.by_kernel(level, values, scale, b"", lanes)) is not None:
            return within
        # Scaling by a power of two is exact in float32 too, which is twice as fast.
        single = values.dtype == np.float32 and reach <= 2**21 and math.frexp(scale)[0] == 0.5
        single = single and not self.clip and 2.0**-100 < scale < 2.0**100
        work, bits, places = (np.float32, np.uint32, 23) if single else (np.float64, np.uint64, 52)
        scratch: Array = np.empty(min(_BLOCK, len(values)), work)
        for start in range(0, len(values), _BLOCK):
            block, out = values[start : start + _BLOCK], lanes[start : start + _BLOCK]
            scaled = scratch[: len(block)]
            if not self.check(block):
                block, all_within = np.clip(block.astype(work), -self.edge, self.edge), False
            np.multiply(block, scale, out=scaled, dtype=work)
            if reach < _EXACT_BELOW and not self.ring.wide:
                # This addition rounds to the nearest integer, and leaves it in the low bits.
                scaled += 2**places + reach
                np.bitwise_and(scaled.view(bits), 2**places - 1, out=out, casting="unsafe")
            else:
                np.rint(scaled, out=scaled)
                self._encode_large(scaled.clip(-float(reach), float(reach), out=scaled), out)
        return all_within

    def by_kernel(
        self, level: int | None, values: Array, scale: float, key: bytes, out: Lanes
    ) -> bool | None:
        """Like `round`, in one pass, and at random if there is a key. None if it cannot."""
        if level is None or self.ring.wide:
            return None
        values, reach = np.ascontiguousarray(values), self.largest // 2
        buffers = values, values.itemsize, out, out.itemsize
        faults = kernel.compiled.to_lanes(level, *buffers, self.edge, scale, reach, reach, key)
        if faults > bool(self.clip):
            self.check(values)
        return not faults

    def check(self, values: Array) -> bool:
        """Whether all values are within the bound. Raises if they must be."""
        with np.errstate(invalid="ignore"):
            low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise UnfitError(*NOT_FINITE)
        within = max(-low, high) <= self.edge
        if not within and not self.clip:
            raise UnfitError(
                *("a value is beyond ", Option("float_bound")),
                f", {self.bound:g}; raise the bound, or clip the value yourself or with ",
                Option("clip", True),
            )
        return within

    def _encode_large(self, rounded: Array, out: Lanes) -> None:
        reach = self.largest // 2
        if not self.ring.wide:
            np.add(rounded.astype(np.int64).view(np.uint64), np.uint64(reach), out=out)
            return
        high = np.rint(rounded * 2.0**-64)
        rounded -= high * 2.0**64  # Exact, and from -2**63 to 2**63.
        upper = (high.astype(np.int64) - (rounded < 0)).view(np.uint64)
        rounded[rounded == 2.0**63] = -(2.0**63)  # The same low bits, and it fits an int64.
        low = rounded.astype(np.int64).view(np.uint64)
        low += np.uint64(reach % 2**64)
        upper += np.uint64(reach >> 64)
        upper += low < np.uint64(reach % 2**64)
        out[:, 0], out[:, 1] = low, upper

    def vanishing(self, weight: float) -> float:
        return self.step / 2 / weight if weight else 0.0

    def decode(self, lanes: Lanes, count: int, divisor: Fraction) -> Array:
        result = np.empty(len(lanes), self.dtype)
        for start in range(0, len(lanes), _BLOCK):
            block = to_float(lanes[start : start + _BLOCK], self.ring, self.largest // 2 * count)
            block *= self.step
            block /= float(divisor)
            with np.errstate(all="ignore"):
                result[start : start + _BLOCK] = block
        if not math.isfinite(blocks.peak(result)):
            raise UnfitError(f"the sum does not fit {self.dtype.name}; use a wider dtype")
        return result

    def error_bounds(self, peaks: Array, count: int, divisor: float) -> Array:
        return count * self.step / 2 / divisor + cast_error(self.dtype, peaks)


@dataclass(frozen=True)
class _WeightedIntegers(Rule):
    fraction_bits: int
    grain: float
    """The step to which the weights are rounded for their total, or 0 if they are whole."""

    @property
    def description(self) -> str:
        return self._describe("_WeightedIntegers", f"fraction_bits={self.fraction_bits}")

    def encode(self, values: Array, weight: float, randomness: Randomness) -> Lanes:
        top, bottom = (Fraction(weight) * 2**self.fraction_bits).as_integer_ratio()
        start = self.largest // 2 * bottom + bottom // 2
        return self.ring.from_ints((value * top + start) // bottom for value in values.tolist())

    def decode(self, lanes: Lanes, count: int, divisor: Fraction) -> Array:
        offset, step = self.largest // 2 * count, 2.0**-self.fraction_bits
        means: Array = to_float(lanes, self.ring, offset) * step / float(divisor)
        room = np.zeros(len(means))
        if self.grain:  # Rounding each product and each weight can move a whole mean so far.
            room = (step + (np.abs(means) + 1) * self.grain) * (count / 2 / float(divisor))
            room[np.abs(means) >= 2**53] = -np.inf  # These are whole as they stand.
        make_whole(means, lanes, self.ring, offset, divisor * 2**self.fraction_bits, room)
        return means

    def error_bounds(self, peaks: Array, count: int, divisor: float) -> Array:
        """The products' rounding, and the move to a whole number. Whole weights need neither."""
        moved: Array = count * (2.0**-self.fraction_bits + (peaks + 2) * self.grain / 2) / divisor
        rounding = cast_error(np.dtype(np.float64), peaks)
        return np.asarray(moved + rounding) if self.grain else rounding
