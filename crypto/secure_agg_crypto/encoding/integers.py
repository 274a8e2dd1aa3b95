"""The rules for integers: exact within a range, or modular."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.codec import Rule, UnfitError
from secure_agg_crypto.encoding.parts import Setting
from secure_agg_crypto.errors import Option
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array, dtype_range
from secure_agg_crypto.terms import schemes
from secure_agg_crypto.terms.bounds import Bound
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Lanes, Ring

_WIDEST = Ring(2**128)
_BLOCK = 1 << 16


def integers(scheme: schemes.Integers, leaf: Leaf, setting: Setting) -> Rule:
    total = np.uint64 if leaf.dtype == np.uint64 else np.int64
    result = np.dtype(np.float64 if setting.weights.mean else total)
    return integer_rule(leaf, setting.clients, result, scheme.bound)


def integer_rule(leaf: Leaf, clients: int, result: np.dtype[Any], bound: Bound) -> Rule:
    """The rule for a checked bound, or with none for the dtype's whole range."""
    if bound.option == "bitwidth":
        ring = Ring(2 ** (bound.value + (clients - 1).bit_length()))
        return _Modular(ring, ring.modulus - 1, result.name, bound.value)
    if bound.option == "modulus":
        return _Modular(Ring(bound.value), bound.value - 1, result.name, None)
    low, high = dtype_range(leaf.dtype)
    if bound.option == "max_input":
        low, high = 0, min(high, bound.value)
    return Exact(ring_for(clients, high - low), high - low, result.name, low)


def ring_for(clients: int, largest: int) -> Ring:
    """The least power-of-two ring in which the sum cannot wrap."""
    return Ring(2 ** max((clients * largest).bit_length(), 1))


def to_float(lanes: Lanes, ring: Ring, offset: int) -> Array:
    """`lanes - offset`, subtracted exactly and then rounded to float64."""
    if ring.bits <= 53:
        return np.subtract(lanes, float(offset), dtype=np.float64)
    if ring.bits <= 63:
        return np.subtract(lanes.view(np.int64), offset).astype(np.float64)
    low, high = _signed(lanes, ring, offset)
    return np.asarray(low + high * 2.0**64)


def make_whole(
    means: Array, lanes: Lanes, ring: Ring, offset: int, divisor: Fraction, room: Array
) -> None:
    """Where `(lanes - offset) / divisor` is within `room` of a whole number, puts that in `means`.

    `means` holds the quotients as float64 arithmetic gave them.
    """
    sizes, gaps = np.abs(means), np.abs(means - np.rint(means))
    unsure = (gaps <= room + sizes * 2.0**-50) & ((gaps > 0) | (sizes >= 2**49))
    top, bottom = divisor.as_integer_ratio()
    for start in range(0, len(means), _BLOCK):
        places = start + np.flatnonzero(unsure[start : start + _BLOCK])
        rows = zip(places.tolist(), ring.to_ints(lanes[places]), room[places].tolist(), strict=True)
        for place, total, allowed in rows:
            whole, rest = divmod((total - offset) * bottom + top // 2, top)
            if abs(rest - top // 2) <= allowed * top:
                means[place] = float(whole)


def _signed(lanes: Lanes, ring: Ring, offset: int) -> tuple[Array, Array]:
    """`lanes - offset` as `low + high * 2**64`, both int64."""
    both = _WIDEST.zeros(len(lanes))
    both[np.s_[:] if ring.wide else np.s_[:, 0]] = lanes
    _WIDEST.subtract(both, _WIDEST.from_ints([offset]))
    low, high = both.view(np.int64).T
    return low, high + (low < 0)


@dataclass(frozen=True)
class _Integers(Rule):
    result: str

    def _lanes(self, values: Array) -> Lanes:
        if not self.ring.wide:
            return values.astype(self.ring.lane)
        lanes = self.ring.zeros(len(values))
        lanes[:, 0] = values.astype(np.uint64)
        return lanes

    def decode_less(self, lanes: Lanes, offset: int, divisor: Fraction) -> Array:
        dtype = np.dtype(self.result)
        if not len(lanes):
            return np.empty(0, dtype)
        if dtype.kind == "f":
            totals = to_float(lanes, self.ring, offset)
            means = totals / float(divisor)
            if self.ring.bits > 53 and max(-totals.min(), totals.max()) >= 2**53:
                make_whole(means, lanes, self.ring, offset, divisor, np.zeros(len(means)))
            return means
        least, most = dtype_range(dtype)
        if self.ring.wide:
            low, high = _signed(lanes, self.ring, offset)
            if dtype == np.uint64:
                low, high = low.view(np.uint64), high - (low < 0)
            fits = not high.any() and least <= int(low.min()) and int(low.max()) <= most
        else:
            fits = least <= int(lanes.min()) - offset and int(lanes.max()) - offset <= most
            low = np.subtract(lanes, np.uint64(offset), dtype=np.uint64)
        if not fits:
            raise UnfitError(f"the sum does not fit {dtype.name}; use a wider dtype or a modulus")
        return low.astype(dtype)


@dataclass(frozen=True)
class Exact(_Integers):
    """Shifts the range to start at zero, in a ring too large for the sum to wrap."""

    low: int

    @property
    def description(self) -> str:
        return self._describe("_Exact", f"result='{self.result}', low={self.low}")

    @property
    def limit(self) -> float | None:
        return self.provable_bound

    @property
    def provable_bound(self) -> int | None:
        return None if self.low else self.largest

    def encode(self, values: Array, weight: float, randomness: Randomness) -> Lanes:
        high = self.low + self.largest
        if dtype_range(values.dtype) != (self.low, high) and (
            int(values.min()) < self.low or int(values.max()) > high
        ):
            raise UnfitError(
                f"a value is outside [0, {high}]; raise ", Option("max_input"), " or clip the value"
            )
        lanes = self._lanes(values)
        if self.low:
            shifted = lanes[:, 0] if self.ring.wide else lanes
            shifted += self.ring.lane.type(-self.low)
        return lanes

    def decode(self, lanes: Lanes, count: int, divisor: Fraction) -> Array:
        return self.decode_less(lanes, -self.low * count, divisor)


@dataclass(frozen=True)
class _Modular(_Integers):
    bitwidth: int | None

    @property
    def description(self) -> str:
        return self._describe("_Modular", f"result='{self.result}', bitwidth={self.bitwidth}")

    def encode(self, values: Array, weight: float, randomness: Randomness) -> Lanes:
        if not self.ring.binary:
            kind = np.int64 if values.dtype.kind == "i" else np.uint64
            values = values.astype(kind, copy=False) % kind(self.ring.modulus)
        lanes = self._lanes(values)
        if self.ring.wide:
            lanes[:, 1] -= values < 0
        return lanes

    def decode(self, lanes: Lanes, count: int, divisor: Fraction) -> Array:
        return self.decode_less(lanes, 0, divisor)

    def warning(self, values: Array) -> str | None:
        if self.bitwidth and (int(values.min()) < 0 or int(values.max()) >> self.bitwidth):
            return (
                f"a value is outside [0, 2**{self.bitwidth}), so the sum may wrap; raise bitwidth"
            )
        return None
