"""The encoding of a whole value: its schemes side by side, its weight, and its clip count."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from secure_agg_crypto.encoding import (
    fixed_point,
    integers,
    noisy_counts,
    noisy_records,
    quantising,
    rotated,
)
from secure_agg_crypto.encoding.codec import Codec, Decoded, Encoded, Rule, Unprovable, misfit
from secure_agg_crypto.encoding.parts import Part, Setting
from secure_agg_crypto.encoding.updates import difference_leaf
from secure_agg_crypto.encoding.weights import Weights
from secure_agg_crypto.errors import Option, Party
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.context import Claim
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tensors import Array, is_float
from secure_agg_crypto.terms import schemes
from secure_agg_crypto.terms.schemes import Scheme
from secure_agg_crypto.terms.terms import Terms, bounds_of, schemes_of
from secure_agg_crypto.vectors import rings
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Lanes, Segment, Vector

_ENCODINGS: dict[type[Scheme], Callable[[Any, Any, Setting], Any]] = {
    schemes.Sampled: noisy_records.NoisyRecords,
    schemes.Rotated: rotated.RotatedFloats,
    schemes.Quantised: quantising.quantised,
    schemes.FixedPoint: fixed_point.fixed_point,
    schemes.NoisyCounts: noisy_counts.noisy_counts,
    schemes.WeightedIntegers: fixed_point.weighted_integers,
    schemes.Integers: integers.integers,
}
"""A scheme that joins its tensors gets them all, and gives a `Part`. Others give each a `Rule`."""
_FLOATS_TO_JUDGE = 100


class ArrayEncoding:
    """Turns a client's arrays into ring vectors, and their sum back into arrays.

    If the terms have weights, a client's last array is its weight. With `by_key`, equal terms give
    the same vector whatever the order of their keys, for parties that each use their own copy.
    """

    def __init__(self, terms: Terms, clients: int, *, by_key: bool = False) -> None:
        read, like = schemes_of(terms), terms.like
        leaves = list(map(difference_leaf, like.leaves)) if read.updates else like.leaves
        self._terms, self._totals = terms, read.totals
        weights = self._weights = Weights(read.weighting)
        setting = Setting(clients, weights, sum(math.prod(leaf.shape) for leaf in leaves))
        self._parts = _parts(read.tensors, leaves, like, setting, by_key)
        parts = [part for part, _ in self._parts]
        self._order = np.argsort([index for _, held in self._parts for index in held]).tolist()
        self._share_ring = [scheme.shares_ring_with_weight for scheme in read.tensors]
        self._floats = sum(math.prod(leaf.shape) for leaf in leaves if is_float(leaf.dtype))
        self._counts_clipping = read.counts_clipping
        counters = [weights.most_steps] * weights.are_sent
        counters += [sum(part.most_clipped for part in parts)] * read.counts_clipping
        self._counters = [Segment(integers.ring_for(clients, most), 1, most) for most in counters]
        self.layout = (*(segment for part in parts for segment in part.layout), *self._counters)
        rotated_values = sum(x.layout[0].length for x in parts[1:])
        self.working_bytes = rings.size_of(self.layout) + 8 * rotated_values
        """What a party holds beside values and messages: a vector, and any rotation of it."""
        self.noises = tuple(noise for part in parts for noise in part.noises)
        self.float_limits = np.array(self._in_order(part.float_limits for part in parts), float)
        self.least_clip = min((x.clips_at for x in set(read.tensors) if x.clips_at), default=None)
        self.refusal_bounds = frozenset().union(
            *(part.refusal_bounds for part in parts),
            [("weight", weights.limit)] * weights.are_sent,
            [(f"total {x.leaves.start} {x.path}", x.most) for x in read.totals],
            # Whether the patterns cover a value's other keys is one bit about it, too.
            [(f"exclude {pattern}", 0) for pattern in like.exclude],
        )
        first, *joined = (part.digest for part in parts)
        totals = sorted(f"max_total {x.path} {x.most}" for x in read.totals)
        self.digest = digest(
            Label.CONTENT,
            first,
            weights.description,
            *joined,
            *[b"updates"] * read.updates,
            *totals,
        )

    @functools.cached_property
    def claims(self) -> tuple[Claim, ...] | Unprovable:
        if self.noises:
            cause = "inputs that hold the clients' noise; leave out "
            return Unprovable((cause, Option("privacy"), ", or use another protocol"))
        if self._weights.are_sent:
            cause = "weighted inputs; leave out the weights and "
            return Unprovable((cause, Option("max_weight"), ", or use another protocol"))
        for leaf, bound in zip(self._terms.like.leaves, bounds_of(self._terms), strict=True):
            if is_float(leaf.dtype) or not (bound.option or leaf.dtype.kind == "b"):
                return Unprovable.of(leaf)
        codec, held = cast(tuple[Codec, list[int]], self._parts[0])
        by_leaf = {index: (x.path, x.most) for x in self._totals for index in x.leaves}
        totals = {place: by_leaf[index] for place, index in enumerate(held) if index in by_leaf}
        if isinstance(claims := codec.claims_with(totals), Unprovable):
            return claims
        counters = enumerate(self._counters, len(codec.layout))  # No integer is ever clipped.
        return (*claims, *(Claim(place, 0, 1, x.largest) for place, x in counters))

    def encode(self, arrays: Sequence[Array], who: Party, randomness: Randomness) -> Encoded:
        weights, vector = self._weights, Encoded(rings.empty(self.layout))
        segments = iter(vector)
        weight = self._write(arrays, who, randomness, vector, segments)
        counts = [round(weight / weights.step)] * weights.are_sent
        counts += [vector.clip_count] * self._counts_clipping
        for segment, lanes, number in zip(self._counters, segments, counts, strict=True):
            lanes[:] = segment.ring.from_ints([number])
        return vector

    def trial(self, arrays: Sequence[Array], who: Party) -> Encoded:
        """What `encode` would find or raise, without the cost of making a vector."""
        self._write(arrays, who, Randomness(), findings := Encoded(), None)
        return findings

    def _write(
        self,
        arrays: Sequence[Array],
        who: Party,
        randomness: Randomness,
        findings: Encoded,
        segments: Iterator[Lanes] | None,
    ) -> float:
        """Returns the weight."""
        with np.errstate(all="ignore"):  # A program's own setting must not refuse some values.
            weight = self._weights.read(arrays[-1], who) if self._weights.are_sent else 1.0
            for part, held in self._parts:
                out = None if segments is None else [next(segments) for _ in part.layout]
                part.write([arrays[i] for i in held], who, randomness, weight, findings, out)
        self._check_totals(arrays, who)
        findings.mostly_clipped = 2 * findings.flattened > self._floats >= _FLOATS_TO_JUDGE
        return weight

    def _check_totals(self, arrays: Sequence[Array], who: Party) -> None:
        """For values that their rules have taken, so that none is negative."""
        if over := [x for x in self._totals if blocks.total(arrays[i] for i in x.leaves) > x.most]:
            reason = f"its values add up to more than {over[0].most}, the ", Option("max_total")
            peaks = {x.path: max(blocks.peak(arrays[i]) for i in x.leaves) for x in over}
            raise misfit(who, reason, peaks)

    def decode(self, total: Vector, count: int, context: bytes) -> Decoded:
        weights, counted = self._weights, total[len(total) - len(self._counters) :]
        counts = [x.ring.to_ints(y)[0] for x, y in zip(self._counters, counted, strict=True)]
        exact = weights.divisor(count, counts[0] if weights.are_sent else 0)
        divisor, segments = float(exact), iter(total)
        parts = [
            part.decode(list(itertools.islice(segments, len(part.layout))), count, context, exact)
            for part, _ in self._parts
        ]
        peaks = np.array(self._in_order(part.peaks for part in parts))
        errors = np.array(self._in_order(part.error_bounds for part in parts))
        # Each client's own float64 arithmetic.
        errors += (1 if weights.mean else count) * self.float_limits * 2.0**-51
        errors += weights.rounding_error(peaks + errors, count, divisor)
        if clipped := counts[-1] if self._counts_clipping else 0:
            excess = np.array(self._in_order(part.clipping_errors for part in parts))
            errors += excess * min(clipped, count) * weights.heaviest / divisor
        impossible = [name for part in parts for name in part.impossible]
        if any(n > count * x.largest for x, n in zip(self._counters, counts, strict=True)):
            impossible.append("the weights or the count of clipped values")
        slack = weights.limit * count / divisor if weights.are_sent else 1.0
        return Decoded(
            arrays=self._in_order(part.arrays for part in parts),
            paths=self._in_order(part.paths for part in parts),
            peaks=peaks,
            error_bounds=np.full(len(errors), math.inf) if self.noises else errors,
            clipped=clipped,
            noise_stds=self._in_order(part.noise_stds for part in parts),
            noises=self.noises,
            total_weight=divisor if weights.are_sent else None,
            impossible=impossible,
            weight_slack=[slack if shares else 1.0 for shares in self._share_ring],
        )

    def _in_order(self, by_part: Any) -> list[Any]:
        """An entry for each tensor of the value, from those of each part."""
        flat = list(itertools.chain.from_iterable(by_part))
        return [flat[index] for index in self._order]


def _parts(
    tensors: Sequence[Scheme],
    leaves: Sequence[Leaf],
    like: Structure,
    setting: Setting,
    by_key: bool,
) -> list[tuple[Part, list[int]]]:
    """Each part with the places of its tensors. The first has all that are encoded on their own."""
    order: Sequence[int] = range(len(leaves))
    if by_key:
        like, order = like.by_key(), like.places_by_key()
    alone: list[int] = []
    joined: dict[Scheme, list[int]] = {}
    rules: dict[Any, Rule] = {}
    for index in order:
        scheme, leaf = tensors[index], leaves[index]
        (joined.setdefault(scheme, []) if scheme.joins else alone).append(index)
        if not scheme.joins and (scheme, leaf.dtype) not in rules:
            rules[scheme, leaf.dtype] = _ENCODINGS[type(scheme)](scheme, leaf, setting)
    codec = Codec(
        [leaves[index] for index in alone],
        [rules[tensors[index], leaves[index].dtype] for index in alone],
        like.tensors_of([i for i, index in enumerate(order) if not tensors[index].joins])
        if like.has_lists
        else None,
    )
    return [(codec, alone)] + [
        (_ENCODINGS[type(scheme)](scheme, [leaves[index] for index in held], setting), held)
        for scheme, held in joined.items()
    ]
