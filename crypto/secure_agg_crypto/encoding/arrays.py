"""The encoding of a sum or mean of arrays: each tensor's rule, the weight, and the clip count."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.bounds import Bound
from secure_agg_crypto.encoding.codec import Codec, Decoded, Rule
from secure_agg_crypto.encoding.fixed_point import fixed_point, weighted_integers
from secure_agg_crypto.encoding.integers import integer_rule, ring_for
from secure_agg_crypto.encoding.nodes import Leaf
from secure_agg_crypto.encoding.tensors import Array, is_float
from secure_agg_crypto.encoding.terms import DEFAULT_PRECISION, Terms, bounds_of
from secure_agg_crypto.errors import InputError, Party
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.vectors.rings import Segment, Vector

_WEIGHT_BITS = 20
"""Extra bits of a weighted value, so that weights down to 2**-20 cost no accuracy."""
_TOTAL_WEIGHT_BITS = 32
"""Further bits of the weight itself, whose error would otherwise add to every value's."""
_TOLERATED_LOSS = 16
_FLOAT64 = np.dtype(np.float64)


class ArrayEncoding:
    """Turns a client's arrays into ring vectors, and their sum back into arrays.

    If the terms have weights, a client's last array is its weight.
    """

    def __init__(self, terms: Terms, clients: int) -> None:
        leaves = terms.like.leaves
        self._terms = terms
        self._precision = terms.precision_bits or DEFAULT_PRECISION
        self._weighted = terms.max_weight is not None
        self._max_weight = terms.max_weight or 1.0
        self._unit = self._fine_unit = 1.0
        self._heaviest = self._max_weight
        if self._weighted and not terms.whole_weights:
            # The resolution is absolute, so a generous max_weight costs bytes and not accuracy.
            self._unit = 2.0 ** (min(0, math.ceil(math.log2(self._max_weight))) - _WEIGHT_BITS)
            self._fine_unit = self._unit * 2.0**-_TOTAL_WEIGHT_BITS
            self._heaviest *= 1 + 2**-7  # Room for max_weight as the shortest float rounds it.
        self._limits: dict[int, float] = {}
        known: dict[Any, Rule] = {}
        rules = []
        for index, (leaf, bound) in enumerate(zip(leaves, bounds_of(terms), strict=True)):
            if (key := (leaf.dtype, bound)) not in known:
                known[key] = self._rule(leaf, clients, bound)
            if is_float(leaf.dtype):
                self._limits[index] = _limit(leaf.dtype, bound.value)
            rules.append(known[key])
        self._codec = Codec(leaves, rules, terms.like.tensors() if terms.like.has_lists else None)
        counters = [math.ceil(self._heaviest / self._fine_unit)] * self._weighted
        counters += [sum(math.prod(leaves[i].shape) for i in self._limits)] * terms.clip
        self._counters = tuple(Segment(ring_for(clients, most), 1, most) for most in counters)
        self.layout = self._codec.layout + self._counters
        settings = f"({terms.mean}, {self._weighted}, {self._max_weight}, {self._fine_unit})"
        self.refusal_bounds = self._codec.refusal_bounds | (
            {("weight", self._max_weight)} if self._weighted else set()
        )
        self.digest = digest(Label.CONTENT, self._codec.digest, settings)

    def encode(self, arrays: Sequence[Array], who: Party) -> Vector:
        weight, counts = 1.0, []
        if self._weighted:
            *arrays, given = arrays
            if given.ndim:
                raise InputError(who, ": a weight is one number")
            weight = float(given)
            if not 0 <= weight <= min(_limit(given.dtype, self._max_weight), self._heaviest):
                raise InputError(
                    who,
                    f": its weight is not within [0, {self._max_weight:g}]; raise max_weight "
                    "or cap the weight",
                )
            if self._terms.whole_weights and not weight.is_integer():
                raise InputError(who, ": its weight is not a whole number, as the terms demand")
            counts.append(round(weight / self._fine_unit))
        vector = self._codec.encode(arrays, who, weight)
        if self._terms.clip:
            beyond = (np.abs(arrays[i]) > np.float64(limit) for i, limit in self._limits.items())
            counts.append(sum(map(np.count_nonzero, beyond)))
        return vector + [s.ring.from_ints([n]) for s, n in zip(self._counters, counts, strict=True)]

    def decode(self, total: Vector, count: int) -> Decoded:
        split = len(self._codec.layout)
        pairs = zip(self._counters, total[split:], strict=True)
        counts = [segment.ring.to_ints(lanes)[0] for segment, lanes in pairs]
        divisor = (
            counts[0] * self._fine_unit if self._weighted else count if self._terms.mean else 1
        )
        if not divisor:
            raise InputError("the mean is undefined: all weights are zero; give one some weight")
        if self._unit != 1 and divisor < count * self._unit / _TOLERATED_LOSS:
            raise InputError("the weights are too small to give an accurate mean; scale them up")
        decoded = self._codec.decode(total[:split], count, divisor)
        error_bound = decoded.error_bound
        if self._limits:  # Each client's own float64 arithmetic.
            terms = 1 if self._terms.mean else count
            error_bound += terms * max(self._limits.values()) * 2.0**-51
        if self._fine_unit != 1:  # The rounding of the weights.
            largest = max((float(np.abs(a).max()) for a in decoded.arrays if a.size), default=0)
            error_bound += 2 * (largest + error_bound) * count * self._fine_unit / divisor
        return Decoded(decoded.arrays, error_bound, counts[-1] if self._terms.clip else 0)

    def _rule(self, leaf: Leaf, clients: int, bound: Bound) -> Rule:
        if is_float(leaf.dtype):
            limit = _limit(leaf.dtype, bound.value)
            step = limit * 2.0 ** (1 - self._precision) * self._unit
            return fixed_point(leaf.dtype, clients, limit, step, self._heaviest, self._terms.clip)
        if self._weighted:
            least = -round(math.log2(self._unit))
            bits = least + _TOTAL_WEIGHT_BITS
            return weighted_integers(leaf.dtype, clients, self._heaviest, least, bits)
        result = np.dtype(np.uint64 if leaf.dtype == np.uint64 else np.int64)
        return integer_rule(leaf, clients, _FLOAT64 if self._terms.mean else result, bound)


@functools.lru_cache(maxsize=64)
def _limit(dtype: np.dtype[Any], limit: float) -> float:
    """The limit, or its nearest value in the dtype if larger: float32's 0.1 is within 0.1."""
    with np.errstate(over="ignore"):
        nearest = limit if dtype.kind in "biu" else float(dtype.type(limit))
    return max(limit, nearest) if math.isfinite(nearest) else limit
