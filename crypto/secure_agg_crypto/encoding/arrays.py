"""The encoding of a sum or mean of arrays: each tensor's rule, the weight, and the clip count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from secure_agg_crypto.checks import check_integer, check_positive
from secure_agg_crypto.encoding.codec import Array, Codec, Decoded, Leaf, Rule
from secure_agg_crypto.encoding.fixed_point import fixed_point, weighted_integers
from secure_agg_crypto.encoding.integers import integer_rule, ring_for
from secure_agg_crypto.encoding.structure import Structure
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.vectors.rings import Segment, Vector

DEFAULT_PRECISION = 22
_WEIGHT_BITS = 20
"""Extra bits of a weighted value, so that weights down to 2**-20 cost no accuracy."""
_TOTAL_WEIGHT_BITS = 32
"""Further bits of the weight itself, whose error would otherwise add to every value's."""
_TOLERATED_LOSS = 16
_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True)
class Options:
    """The public settings of a sum or mean. `bounds` has an option's name and value a tensor."""

    bounds: Sequence[tuple[str | None, Any]]
    mean: bool = False
    max_weight: float | None = None
    whole_weights: bool = False
    clip: bool = False
    precision_bits: int = DEFAULT_PRECISION


def bounds_of(structure: Structure, **options: Any) -> list[tuple[str | None, Any]]:
    """Matches max_input, bitwidth, modulus and float_bound to a structure's tensors."""
    floats = [leaf.dtype.kind not in "biu" for leaf in structure.leaves]
    bounds: list[tuple[str | None, Any]] = [(None, None)] * len(floats)
    for name, given in options.items():
        if given is None:
            continue
        suited = [is_float == (name == "float_bound") for is_float in floats]
        if name != "float_bound" and floats and not any(suited):
            raise InputError(f"{name} is for integers, and there are none; floats take float_bound")
        for index, bound in enumerate(structure.spread(given, name, suited)):
            if bound is None or (name == "float_bound" and not suited[index]):
                continue
            if bounds[index][0] is not None or not suited[index]:
                clash = bounds[index][0] if suited[index] else "floats"
                raise InputError(f"{structure.leaves[index].path}: {name} cannot go with {clash}")
            bounds[index] = name, bound.item() if isinstance(bound, np.generic) else bound
    return bounds


class ArrayEncoding:
    """If it is weighted, a client's last array is its weight."""

    def __init__(self, leaves: Sequence[Leaf], options: Options, clients: int) -> None:
        self._options = options
        self._precision = check_integer("precision_bits", options.precision_bits, least=2, most=52)
        self._weighted = options.max_weight is not None
        self._max_weight = (
            check_positive("max_weight", options.max_weight) if self._weighted else 1.0
        )
        self._unit = self._fine_unit = 1.0
        self._heaviest = self._max_weight
        if self._weighted and not options.whole_weights:
            # The resolution is absolute, so a generous max_weight costs bytes and not accuracy.
            self._unit = 2.0 ** (min(0, math.ceil(math.log2(self._max_weight))) - _WEIGHT_BITS)
            self._fine_unit = self._unit * 2.0**-_TOTAL_WEIGHT_BITS
            self._heaviest *= 1 + 2**-7  # Room for max_weight as the shortest float rounds it.
        self._limits: dict[int, float] = {}
        known: dict[Any, Rule] = {}
        rules = []
        for index, (leaf, (option, bound)) in enumerate(zip(leaves, options.bounds, strict=True)):
            if leaf.dtype.kind not in "biu":
                bound = self._limits[index] = _float_limit(leaf, bound)
            if (key := (leaf.dtype, option, repr(bound))) not in known:
                known[key] = self._rule(leaf, clients, option, bound)
            rules.append(known[key])
        self._codec = Codec(leaves, rules)
        counters = [math.ceil(self._heaviest / self._fine_unit)] * self._weighted
        counters += [sum(math.prod(leaves[i].shape) for i in self._limits)] * bool(options.clip)
        self._counters = tuple(Segment(ring_for(clients, most), 1, most) for most in counters)
        self.layout = self._codec.layout + self._counters
        settings = f"({options.mean}, {self._weighted}, {self._max_weight}, {self._fine_unit})"
        self.refusal_bounds = self._codec.refusal_bounds | (
            {("weight", self._max_weight)} if self._weighted else set()
        )
        self.digest = digest(Label.CONTENT, self._codec.digest, settings)

    def encode(self, arrays: Sequence[Array], who: str) -> Vector:
        weight, counts = 1.0, []
        if self._weighted:
            *arrays, given = arrays
            weight = float(given)
            if not 0 <= weight <= min(_limit(given.dtype, self._max_weight), self._heaviest):
                raise InputError(
                    f"{who}: its weight is not within [0, {self._max_weight:g}]; raise max_weight "
                    "or cap the weight"
                )
            counts.append(round(weight / self._fine_unit))
        vector = self._codec.encode(arrays, who, weight)
        if self._options.clip:
            beyond = (np.abs(arrays[i]) > np.float64(limit) for i, limit in self._limits.items())
            counts.append(sum(map(np.count_nonzero, beyond)))
        return vector + [s.ring.from_ints([n]) for s, n in zip(self._counters, counts, strict=True)]

    def decode(self, total: Vector, count: int) -> Decoded:
        split = len(self._codec.layout)
        pairs = zip(self._counters, total[split:], strict=True)
        counts = [segment.ring.to_ints(lanes)[0] for segment, lanes in pairs]
        divisor = (
            counts[0] * self._fine_unit if self._weighted else count if self._options.mean else 1
        )
        if not divisor:
            raise InputError("the mean is undefined: all weights are zero; give one some weight")
        if self._unit != 1 and divisor < count * self._unit / _TOLERATED_LOSS:
            raise InputError("the weights are too small to give an accurate mean; scale them up")
        decoded = self._codec.decode(total[:split], count, divisor)
        error_bound = decoded.error_bound
        if self._limits:  # Each client's own float64 arithmetic.
            terms = 1 if self._options.mean else count
            error_bound += terms * max(self._limits.values()) * 2.0**-51
        if self._fine_unit != 1:  # The rounding of the weights.
            largest = max((float(np.abs(a).max()) for a in decoded.arrays if a.size), default=0)
            error_bound += 2 * (largest + error_bound) * count * self._fine_unit / divisor
        return Decoded(decoded.arrays, error_bound, counts[-1] if self._options.clip else 0)

    def _rule(self, leaf: Leaf, clients: int, option: str | None, bound: Any) -> Rule:
        if leaf.dtype.kind not in "biu":
            step = bound * 2.0 ** (1 - self._precision) * self._unit
            clip = bool(self._options.clip)
            return fixed_point(leaf.dtype, clients, bound, step, self._heaviest, clip)
        if self._weighted:
            least = -round(math.log2(self._unit))
            bits = least + _TOTAL_WEIGHT_BITS
            return weighted_integers(leaf.dtype, clients, self._heaviest, least, bits)
        result = np.dtype(np.uint64 if leaf.dtype == np.uint64 else np.int64)
        return integer_rule(
            leaf, clients, _FLOAT64 if self._options.mean else result, option, bound
        )


def _float_limit(leaf: Leaf, bound: object) -> float:
    if bound is None:
        raise InputError(
            f"{leaf.path}: floats need float_bound, a public limit on their size; choose it "
            "without looking at the data"
        )
    return _limit(leaf.dtype, check_positive("float_bound", bound))


def _limit(dtype: np.dtype[Any], limit: float) -> float:
    """The limit, or its nearest value in the dtype if larger: float32's 0.1 is within 0.1."""
    with np.errstate(over="ignore"):
        nearest = limit if dtype.kind in "biu" else float(dtype.type(limit))
    return max(limit, nearest) if math.isfinite(nearest) else limit
