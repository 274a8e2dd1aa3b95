"""The encoding of a sum or mean of arrays: each tensor's rule, the weight, and the clip count."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.codec import Codec, Decoded, Encoded, Rule
from secure_agg_crypto.encoding.fixed_point import count_beyond, fixed_point, weighted_integers
from secure_agg_crypto.encoding.integers import integer_rule, ring_for
from secure_agg_crypto.encoding.noisy_counts import noise_for_counts, noisy_rule
from secure_agg_crypto.encoding.quantising import quantised
from secure_agg_crypto.encoding.rotated import DEFAULT_BITS, RotatedFloats
from secure_agg_crypto.encoding.updates import difference_leaf
from secure_agg_crypto.errors import InputError, Party
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array, is_float
from secure_agg_crypto.terms.bounds import Bound
from secure_agg_crypto.terms.terms import DEFAULT_PRECISION, Terms, bounds_of
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import MAX_BITS, Segment, Vector

_WEIGHT_BITS = 20
"""Extra bits of a weighted value, so that weights down to 2**-20 cost no accuracy."""
_TOTAL_WEIGHT_BITS = 32
"""Further bits of the weight itself, whose error would otherwise add to every value's."""
_TOLERATED_LOSS = 16
_FLOATS_TO_JUDGE = 100
_FLOAT64 = np.dtype(np.float64)
_FINE_PRECISION = 50
"""The most that the fast way of rounding takes."""
_LEAST_FINE_PRECISION = 42
"""A mean's error does not grow with the cohort, so it may go down to this to stay in one lane."""


def _float64_precision(clients: int, heaviest: float, *, mean: bool) -> int:
    """The bits that suit float64, where a weight is up to `heaviest` of its own steps."""
    taken = (clients * math.ceil(heaviest)).bit_length()
    if mean and 64 - taken >= _LEAST_FINE_PRECISION:
        return min(_FINE_PRECISION, 64 - taken)
    return max(DEFAULT_PRECISION, min(_FINE_PRECISION, MAX_BITS - taken))


class ArrayEncoding:
    """Turns a client's arrays into ring vectors, and their sum back into arrays.

    If the terms have weights, a client's last array is its weight. With no `precision_bits`,
    float64 is finer than other floats, unless it is to be `coarse` as in release 0.1.
    """

    def __init__(self, terms: Terms, clients: int, *, coarse: bool = False) -> None:
        leaves = (
            list(map(difference_leaf, terms.like.leaves)) if terms.updates else terms.like.leaves
        )
        self._terms = terms
        self._precision = terms.precision_bits or DEFAULT_PRECISION
        self.fine = not (coarse or terms.precision_bits or terms.bits or terms.l2_bound) and any(
            leaf.dtype == _FLOAT64 for leaf in leaves
        )
        self._weighted = terms.max_weight is not None
        self._max_weight = terms.max_weight or 1.0
        self._unit = self._fine_unit = 1.0
        self._heaviest = self._max_weight
        if self._weighted and not terms.whole_weights:
            # The resolution is absolute, so a generous max_weight costs bytes and not accuracy.
            self._unit = 2.0 ** (min(0, math.ceil(math.log2(self._max_weight))) - _WEIGHT_BITS)
            self._fine_unit = self._unit * 2.0**-_TOTAL_WEIGHT_BITS
            self._heaviest *= 1 + 2**-7  # Room for max_weight as the shortest float rounds it.
        self._joined = [i for i, x in enumerate(leaves) if terms.l2_bound and is_float(x.dtype)]
        self._separate = sorted(set(range(len(leaves))).difference(self._joined))
        """Tensors are either joined under `l2_bound`, or each follows its own rule."""
        self._rotated, self.noise = None, None
        if terms.l2_bound:
            floats, bits = [leaves[i] for i in self._joined], terms.bits or DEFAULT_BITS
            self._rotated = RotatedFloats(floats, clients, terms.l2_bound, bits, terms.privacy)
            self.noise = self._rotated.noise
        elif terms.privacy:
            self.noise = noise_for_counts(leaves, clients, terms.privacy)
        self._limits: dict[int, float] = {}
        self._codec = self._separate_codec(leaves, clients)
        self.float_limits = np.array([self._limits.get(i, 0.0) for i in range(len(leaves))])
        self.float_limits[self._joined] = terms.l2_bound
        self._floats = sum(math.prod(leaves[i].shape) for i in self._limits)
        self._counts_clipping = not self.noise and (terms.clip or self._rotated is not None)
        counters = [math.ceil(self._heaviest / self._fine_unit)] * self._weighted
        counters += [1 if self._rotated else self._floats] * self._counts_clipping
        self._counters = tuple(Segment(ring_for(clients, most), 1, most) for most in counters)
        rotated = (self._rotated.segment,) if self._rotated else ()
        self.layout = self._codec.layout + rotated + self._counters
        float_bounds = (bound.value for bound in bounds_of(terms) if bound.option == "float_bound")
        self.least_clip = terms.l2_bound or (
            min(float_bounds, default=None) if terms.clip else None
        )
        self.refusal_bounds = self._codec.refusal_bounds | (
            {("weight", self._max_weight)} if self._weighted else set()
        )
        settings = f"({terms.mean}, {self._weighted}, {self._max_weight}, {self._fine_unit})"
        newer = [self._rotated.digest] if self._rotated else []
        newer += [b"updates"] * terms.updates
        self.digest = digest(Label.CONTENT, self._codec.digest, settings, *newer)

    def _separate_codec(self, leaves: Sequence[Leaf], clients: int) -> Codec:
        known: dict[Any, Rule] = {}
        rules, bounds, like = [], bounds_of(self._terms), self._terms.like
        for index in self._separate:
            leaf, bound = leaves[index], bounds[index]
            if (key := (leaf.dtype, bound)) not in known:
                known[key] = self._rule(leaf, clients, bound)
            if is_float(leaf.dtype):
                self._limits[index] = _limit(leaf.dtype, bound.value)
            rules.append(known[key])
        own = [leaves[index] for index in self._separate]
        return Codec(own, rules, like.tensors() if like.has_lists else None)

    def encode(self, arrays: Sequence[Array], who: Party, randomness: Randomness) -> Encoded:
        with np.errstate(all="ignore"):  # A program's own setting must not refuse some values.
            return self._encode(arrays, who, randomness)

    def _encode(self, arrays: Sequence[Array], who: Party, randomness: Randomness) -> Encoded:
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
        vector = self._codec.encode([arrays[i] for i in self._separate], who, randomness, weight)
        if self._rotated:
            floats = [arrays[index] for index in self._joined]
            rotated = self._rotated.encode(floats, who, weight / self._heaviest, randomness)
            rotated[:0], vector = vector, rotated
            counts += [bool(vector.clipped)] * self._counts_clipping
        elif self._counts_clipping:
            beyond = (count_beyond(arrays[i], limit) for i, limit in self._limits.items())
            vector.clipped, vector.floats = sum(beyond), self._floats
            vector.mostly_clipped = 2 * vector.clipped > vector.floats
            counts.append(vector.clipped)
        vector.mostly_clipped &= vector.floats >= _FLOATS_TO_JUDGE
        vector += [s.ring.from_ints([n]) for s, n in zip(self._counters, counts, strict=True)]
        return vector

    def decode(self, total: Vector, count: int, context: bytes) -> Decoded:
        split = len(self._codec.layout)
        pairs = zip(self._counters, total[len(total) - len(self._counters) :], strict=True)
        counts = [segment.ring.to_ints(lanes)[0] for segment, lanes in pairs]
        terms = 1 if self._terms.mean else count
        exact = counts[0] * Fraction(self._fine_unit) if self._weighted else Fraction(count, terms)
        divisor = float(exact)
        if not divisor:
            raise InputError(
                "the mean is undefined: all weights are zero, or too small to count; give one "
                "some weight, or scale them up"
            )
        if self._unit != 1 and divisor < count * self._unit / _TOLERATED_LOSS:
            raise InputError("the weights are too small to give an accurate mean; scale them up")
        decoded = self._codec.decode(total[:split], count, context, exact)
        if self._rotated:
            shares = exact / Fraction(self._heaviest)
            decoded = self._merged(
                decoded, self._rotated.decode(total[split], count, shares, context)
            )
        elif self.noise:
            deviation = math.sqrt(count * self.noise.variance) / divisor
            decoded = dataclasses.replace(decoded, noise_std=deviation)
        # Each client's own float64 arithmetic.
        errors = decoded.error_bounds + terms * self.float_limits * 2.0**-51
        if self._fine_unit != 1:  # The rounding of the weights.
            errors += 2 * (decoded.peaks + errors) * count * self._fine_unit / divisor
        if self.noise:
            errors[:] = math.inf
        clipped = counts[-1] if self._counts_clipping else 0
        if clipped:  # Members of releases 0.1 and 0.2 clip at the limit, and not at the bound.
            for index, limit in self._limits.items():
                excess = limit - bounds_of(self._terms)[index].value
                errors[index] += excess * min(clipped, count) * self._heaviest / divisor
        counted = zip(self._counters, counts, strict=True)
        if any(total > count * segment.largest for segment, total in counted):
            decoded.impossible.append("the weights or the count of clipped values")
        weight = divisor if self._weighted else None
        return dataclasses.replace(
            decoded, error_bounds=errors, clipped=clipped, noise=self.noise, total_weight=weight
        )

    def _merged(self, separate: Decoded, joined: Decoded) -> Decoded:
        order = np.argsort(self._separate + self._joined)
        arrays, paths = separate.arrays + joined.arrays, separate.paths + joined.paths
        return Decoded(
            arrays=[arrays[index] for index in order],
            paths=[paths[index] for index in order],
            peaks=np.concatenate([separate.peaks, joined.peaks])[order],
            error_bounds=np.concatenate([separate.error_bounds, joined.error_bounds])[order],
            noise_std=joined.noise_std,
            impossible=separate.impossible + joined.impossible,
        )

    def _rule(self, leaf: Leaf, clients: int, bound: Bound) -> Rule:
        if is_float(leaf.dtype):
            limit = _limit(leaf.dtype, bound.value)
            clip = bound.value if self._terms.clip else None
            if bits := self._terms.bits:
                return quantised(leaf.dtype, clients, limit, self._heaviest, bits, clip)
            step = limit * 2.0 ** (1 - self._precision) * self._unit
            if self.fine and leaf.dtype == _FLOAT64:
                step = min(step, self._fine_step(limit, clients))
            return fixed_point(leaf.dtype, clients, limit, step, self._heaviest, clip)
        if self.noise:
            return noisy_rule(leaf, clients, bound, self.noise, mean=self._terms.mean)
        if self._weighted:
            least = -round(math.log2(self._unit))
            bits = least + _TOTAL_WEIGHT_BITS
            grain = 0.0 if self._terms.whole_weights else self._fine_unit
            return weighted_integers(leaf.dtype, clients, self._heaviest, least, bits, grain)
        result = np.dtype(np.uint64 if leaf.dtype == np.uint64 else np.int64)
        return integer_rule(leaf, clients, _FLOAT64 if self._terms.mean else result, bound)

    def _fine_step(self, limit: float, clients: int) -> float:
        """A power of two, so that whole numbers, halves and the like are not rounded at all."""
        bits = _float64_precision(clients, self._heaviest / self._unit, mean=self._terms.mean)
        fraction, exponent = math.frexp(limit)
        return math.ldexp(self._unit, exponent - (fraction == 0.5) + 1 - bits)


@functools.lru_cache(maxsize=64)
def _limit(dtype: np.dtype[Any], limit: float) -> float:
    """The limit, or its nearest value in the dtype if larger: float32's 0.1 is within 0.1."""
    with np.errstate(over="ignore"):
        nearest = limit if dtype.kind in "biu" else float(dtype.type(limit))
    return max(limit, nearest) if math.isfinite(nearest) else limit
