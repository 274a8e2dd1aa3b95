"""Turns a client's tensors into one vector, and the vectors' sum back into tensors.

Tensors that share a rule and a dtype form one segment, so many small ones cost what one does.
"""

import abc
import functools
import itertools
import math
import operator
import typing
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from secure_agg_crypto import progress
from secure_agg_crypto.errors import InputError, Option, Party
from secure_agg_crypto.primitives.derivation import Label, digest_texts
from secure_agg_crypto.privacy.accounting import Noise
from secure_agg_crypto.protocols.context import Claim
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.structure import Tensors
from secure_agg_crypto.structure.tensors import Array, is_float
from secure_agg_crypto.vectors import rings, scratch, threads
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Lanes, Layout, Ring, Segment, Vector

RefusalBounds = frozenset[tuple[str, float]]
"""By tensor, the bounds beyond which a client's value is refused."""
_PROBES = 4
_WORTH_A_THREAD = 2**21
_MOST_THREADS = 4
"""Each holds a few blocks."""
_MISFITS_NAMED = 500
ALSO = ". Also out of bounds: "


class UnfitError(Exception):
    """Values break their rule. The codec adds the client and the tensor to the reason's parts."""


def misfit(who: Party, reason: Sequence[object], peaks: dict[str, float]) -> InputError:
    """Names every tensor that is out. The `reason` is the first one's."""
    first, *others = peaks
    more = len(others) - _MISFITS_NAMED
    also = f"{ALSO}{', '.join(others[:_MISFITS_NAMED])}" * bool(others)
    error = InputError(who, f", {first}: ", *reason, also + f" and {more:,} more" * (more > 0))
    error._misfits = peaks
    return error


class Unprovable(typing.NamedTuple):
    """Why no claims can be made of a vector."""

    reason: tuple[object, ...]
    """The parts of an error, which follow "cannot prove"."""

    @classmethod
    def of(cls, leaf: Leaf) -> typing.Self:
        """For a tensor that is not of integers from 0 to a bound."""
        bound, exclude = Option("max_input"), Option("exclude")
        if is_float(leaf.dtype):
            cause = f"floats, and {leaf.path} is {leaf.dtype.name}; count it in whole units up to "
            return cls((cause, bound, ", or leave it out with ", exclude))
        return cls(
            (
                "unbounded or negative integers, or a sum under ",
                *(Option("modulus"), " or ", Option("bitwidth")),
                *(f"; give {leaf.path} a ", bound, ", and shift its values to start at 0"),
            )
        )


class Encoded(list[Lanes]):
    """A client's vector. `wiped` names its tensors that were not zero, and rounded to all zeros."""

    def __init__(self, vector: Iterable[Lanes] = (), wiped: Iterable[str] = ()) -> None:
        super().__init__(vector)
        self.wiped = list(wiped)
        self.clipped = 0
        """How many floats were changed by clipping."""
        self.scaled = 0
        """How many of those were scaled down together, to a bound on their norm."""
        self.clip_count = 0
        """What the server is to count: each float, or once for all under a bound on their norm."""
        self.flattened = 0
        """How many floats keep little but their sign or direction."""
        self.mostly_clipped = False
        """Whether clipping leaves more of the input's signs or direction than of its values."""
        self.floats = 0
        """How many floats are subject to clipping."""


@dataclass(frozen=True)
class Decoded:
    """The first four fields have an entry for each tensor."""

    arrays: list[Array]
    paths: list[str]
    peaks: Array
    """The size of the largest entry. It is left at zero where the result is of integers."""
    error_bounds: Array
    clipped: int = 0
    noise_stds: Sequence[float] = ()
    """For each tensor. It may be empty where there is no noise."""
    noises: tuple[Noise, ...] = ()
    total_weight: float | None = None
    impossible: list[str] = field(default_factory=list)
    """The tensors whose totals no inputs within the bounds could give."""
    clipping_errors: Sequence[float] = ()
    """For each tensor, how far beyond its bound a member of 0.1 or 0.2 clips a value."""
    weight_slack: Sequence[float] = ()
    """For each tensor, the factor in its error that comes of weights below `max_weight`."""
    model_errors: Sequence[float] = ()
    """For each tensor, the error of adding an update in the dtype of the model."""


@dataclass(frozen=True)
class Rule(abc.ABC):
    """How numbers become ring elements of at most `largest`."""

    ring: Ring
    largest: int

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """The text that enters the context hash. It is wire format, whatever the class is named."""

    def _describe(self, tag: str, settings: str) -> str:
        return f"{tag}(ring=Ring(modulus={self.ring.modulus}), largest={self.largest}, {settings})"

    @abc.abstractmethod
    def encode(self, values: Array, weight: float, randomness: Randomness) -> Lanes:
        """Returns fresh lanes for a flat array that is not empty, or raises `UnfitError`."""

    def write(self, values: Array, weight: float, randomness: Randomness, out: Lanes) -> int:
        """Encodes into `out`, and returns how many of the values were clipped."""
        out[:] = self.encode(values, weight, randomness)
        return 0

    @abc.abstractmethod
    def decode(self, lanes: Lanes, count: int, divisor: Fraction) -> Array:
        """Returns the sum of `count` clients' values over `divisor`, or raises `UnfitError`."""

    @property
    def limit(self) -> float | None:
        """The bound beyond which `encode` refuses a value, if there is one."""
        return None

    @property
    def provable_bound(self) -> int | None:
        """The largest valid value, if they start at 0 and each lane is the value itself.

        `encode` must refuse any other, since a proof that fails can give its input away.
        """
        return None

    @property
    def float_limit(self) -> float:
        """The greatest size of a float that is sent, or 0 for integers."""
        return 0.0

    @property
    def clipping_error(self) -> float:
        """How far beyond its bound a member of 0.1 or 0.2 clips a value."""
        return 0.0

    @property
    def added_noise(self) -> Noise | None:
        return None

    @property
    def clips(self) -> bool:
        return False

    def is_possible(self, lanes: Lanes, count: int) -> bool:
        """Whether `count` clients that keep to the rule can give these totals."""
        return self.ring.greatest(lanes) <= count * self.largest

    def warning(self, values: Array) -> str | None:
        """What a client should be told about values that the rule takes all the same."""
        return None

    def vanishing(self, weight: float) -> float:
        """The size up to which a value rounds to zero."""
        return 0.0

    def error_bounds(self, peaks: Array, count: int, divisor: float) -> Array:
        """For results that are floats, from the size of each tensor's largest entry."""
        return peaks * 2.0**-51


class Encoding(typing.Protocol):
    """The encoding of a fixed list of tensors."""

    layout: Layout
    digest: bytes
    refusal_bounds: RefusalBounds
    noises: tuple[Noise, ...]
    least_clip: float | None
    """The lowest bound at which a value is clipped, if any is."""

    @property
    def claims(self) -> tuple[Claim, ...] | Unprovable:
        """What a valid vector satisfies. They cover each of its values once."""

    def encode(self, arrays: Sequence[Array], who: Party, randomness: Randomness) -> Encoded:
        """Encodes arrays of the agreed shapes and dtypes. `who` names the client in messages."""

    def decode(self, total: Vector, count: int, context: bytes) -> Decoded:
        """`context` is the hash that the clients' rotations share."""


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def _held_by(members: Sequence[int], owners: Array, leaves: Sequence[Leaf]) -> list[int]:
    chosen = np.zeros(len(leaves), bool)
    chosen[members] = True
    held: list[int] = np.flatnonzero(chosen[owners]).tolist()
    return held


def _shape_text(shape: Sequence[int]) -> str:
    return f"({shape[0]},)" if len(shape) == 1 else f"({_listed(shape)})"


class _Group:
    """The tensors of one segment."""

    def __init__(self, rule: Rule, members: list[int], sizes: Sequence[int]) -> None:
        self.rule = rule
        self.members = members
        self.spans: dict[int, slice] = {}
        self.length = 0
        for index in members:
            self.spans[index] = slice(self.length, self.length + sizes[index])
            self.length += sizes[index]
        self.filled = [index for index in members if sizes[index]]

    @functools.cached_property
    def sizes(self) -> Array:
        """Of the tensors that are not empty."""
        return np.diff([*(self.spans[index].start for index in self.filled), self.length])

    @functools.cached_property
    def starts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @functools.cached_property
    def _probes(self) -> Array:
        spread = np.outer(np.arange(_PROBES), self.sizes) // _PROBES
        return np.asarray(self.starts + spread)

    def wiped(self, last: Array, arrays: Sequence[Array], weight: float) -> list[int]:
        """The tensors that round to all zeros. A few entries of each clear nearly all of them."""
        if not (vanishing := self.rule.vanishing(weight)):
            return []
        if len(last) < self.length:
            suspects = [i for i in self.filled if _starts_within(arrays[i], vanishing)]
            return [i for i in suspects if 0 < blocks.peak(arrays[i]) <= vanishing]
        small = np.abs(last[self._probes].astype(np.float64)).max(axis=0) <= vanishing
        if not small.any():
            return []
        peaks = blocks.peaks(last, self.starts)
        wiped: list[int] = np.compress((peaks > 0) & (peaks <= vanishing), self.filled).tolist()
        return wiped


def _starts_within(tensor: Array, size: float) -> bool:
    return all(abs(x) <= size for x in blocks.flat(tensor)[:_PROBES].tolist())


class Codec:
    """The encoding in which each tensor follows its own rule."""

    least_clip: float | None = None

    def __init__(
        self, leaves: Sequence[Leaf], rules: Sequence[Rule], tensors: Tensors | None = None
    ) -> None:
        """`tensors` is needed where a leaf holds a list of numbers."""
        self.leaves = leaves
        self.rules = rules
        sizes = [math.prod(leaf.shape) for leaf in leaves]
        groups: dict[tuple[Rule, np.dtype[Any]], list[int]] = {}
        for index, (leaf, rule) in enumerate(zip(leaves, rules, strict=True)):
            groups.setdefault((rule, leaf.dtype), []).append(index)
        self._groups = [_Group(rule, members, sizes) for (rule, _), members in groups.items()]
        self.layout: Layout = tuple(
            Segment(group.rule.ring, group.length, group.rule.largest) for group in self._groups
        )
        noises = (group.rule.added_noise for group in self._groups)
        self.noises = tuple(dict.fromkeys(filter(None, noises)))
        self.most_clipped = sum(x.length for x in self._groups if x.rule.float_limit)
        self.refusal_bounds: RefusalBounds = frozenset(
            (f"{index} {leaves[index].path}", rule.limit)
            for index, rule in enumerate(rules)
            if rule.limit is not None
        )
        paths, shapes, owners = tensors or Tensors(
            [leaf.path for leaf in leaves], [leaf.shape for leaf in leaves], np.arange(len(leaves))
        )
        endings = {shape: f" {_shape_text(shape)}" for shape in set(shapes)}
        named = map(operator.add, paths, map(endings.__getitem__, shapes))
        grouped = (
            f"{rule.description} {dtype.name} [{_listed(_held_by(members, owners, leaves))}]"
            for (rule, dtype), members in groups.items()
        )
        self.digest = digest_texts(Label.CONTENT, itertools.chain(named, grouped))

    @property
    def float_limits(self) -> list[float]:
        return [rule.float_limit for rule in self.rules]

    @functools.cached_property
    def claims(self) -> tuple[Claim, ...] | Unprovable:
        return self.claims_with({})

    def claims_with(self, totals: Mapping[int, tuple[str, int]]) -> tuple[Claim, ...] | Unprovable:
        """`totals` has a name and the most for some leaves. Neighbours of one name share it."""
        claims = []
        for segment, group in enumerate(self._groups):
            if (largest := group.rule.provable_bound) is None:
                return Unprovable.of(self.leaves[group.members[0]])
            for total, run in itertools.groupby(group.filled, totals.get):
                spans = [group.spans[index] for index in run]
                start, length = spans[0].start, spans[-1].stop - spans[0].start
                claims.append(Claim(segment, start, length, largest, total[1] if total else None))
        return tuple(claims)

    def encode(self, arrays: Sequence[Array], who: Party, randomness: Randomness) -> Encoded:
        vector = Encoded(rings.empty(self.layout))
        self.write(arrays, who, randomness, 1, vector, vector)
        return vector

    def write(
        self,
        arrays: Sequence[Array],
        who: Party,
        randomness: Randomness,
        weight: float,
        findings: Encoded,
        out: Vector | None,
    ) -> None:
        clipped = floats = 0
        with progress.bar("encoding", sum(x.length for x in self._groups)) as advance:
            for place, group in enumerate(self._groups):
                if not group.length:
                    continue
                rule, doubtful = group.rule, False
                numbers = blocks.of(arrays[index] for index in group.members)
                for span, block in zip(blocks.spans(group.length), numbers, strict=True):
                    lanes = rule.ring.empty(len(block)) if out is None else out[place][span]
                    try:
                        clipped += rule.write(block, weight, randomness, lanes)
                    except UnfitError:
                        self._refuse(arrays, who, weight)
                        raise
                    doubtful |= bool(rule.warning(block))
                    advance(len(block))
                if doubtful:
                    self._warn(group, arrays, who)
                floats += group.length * rule.clips
                findings.wiped += [self.leaves[i].path for i in group.wiped(block, arrays, weight)]
        findings.clipped += clipped
        findings.clip_count += clipped
        findings.flattened += clipped
        findings.floats += floats

    def decode(
        self, total: Vector, count: int, context: bytes = b"", divisor: Fraction = Fraction(1)
    ) -> Decoded:
        arrays: dict[int, Array] = {}
        impossible: list[int] = []
        peaks, error_bounds = np.zeros((2, len(self.leaves)))
        for group, lanes, flat in zip(
            self._groups, total, self._decode(total, count, divisor), strict=True
        ):
            rule, spans, filled = group.rule, group.spans, group.filled
            arrays |= {i: flat[span].reshape(self.leaves[i].shape) for i, span in spans.items()}
            if not _is_possible(rule, lanes, count):
                impossible += [i for i in filled if not _is_possible(rule, lanes[spans[i]], count)]
            if filled and is_float(flat.dtype):
                peaks[filled] = blocks.peaks(flat, group.starts)
                error_bounds[filled] = rule.error_bounds(peaks[filled], count, float(divisor))
        ordered = [arrays[index] for index in range(len(arrays))]
        paths = [leaf.path for leaf in self.leaves]
        noises = (rule.added_noise for rule in self.rules)
        return Decoded(
            *(ordered, paths, peaks, error_bounds),
            noise_stds=[math.sqrt(count * x.variance) / divisor if x else 0.0 for x in noises],
            impossible=[paths[index] for index in sorted(impossible)],
            clipping_errors=[rule.clipping_error for rule in self.rules],
        )

    def _decode(self, total: Vector, count: int, divisor: Fraction) -> list[Array]:
        """Each group's numbers."""
        pairs = list(zip(self._groups, total, strict=True))
        results = scratch.arrays(
            ((len(lanes),), x.rule.decode(lanes[:0], count, divisor).dtype) for x, lanes in pairs
        )

        def one(block: tuple[int, slice]) -> None:
            place, span = block
            group, lanes = pairs[place]
            try:
                results[place][span] = group.rule.decode(lanes[span], count, divisor)
            except UnfitError:
                for index, own in group.spans.items():
                    part = lanes[max(own.start, span.start) : min(own.stop, span.stop)]
                    try:
                        group.rule.decode(part, count, divisor)
                    except UnfitError as error:
                        raise InputError(f"{self.leaves[index].path}: ", *error.args) from None
                raise
            advance(span.stop - span.start)

        work = [(i, span) for i, lanes in enumerate(total) for span in blocks.spans(len(lanes))]
        values = sum(map(len, total))
        with progress.bar("decoding", values) as advance:
            threads.for_each(one, work, min(values // _WORTH_A_THREAD, _MOST_THREADS))
        return results

    def _refuse(self, arrays: Sequence[Array], who: Party, weight: float) -> None:
        """Tries each tensor alone, to name all that are at fault."""
        reasons: list[tuple[object, ...]] = []
        peaks: dict[str, float] = {}
        for leaf, rule, tensor in zip(self.leaves, self.rules, arrays, strict=True):
            try:
                for block in blocks.of([tensor]):
                    rule.encode(block, weight, Randomness())
            except UnfitError as error:
                reasons.append(error.args)
                peaks[leaf.path] = blocks.peak(tensor)
        if reasons:
            raise misfit(who, reasons[0], peaks) from None

    def _warn(self, group: _Group, arrays: Sequence[Array], who: Party) -> None:
        for index in group.members:
            doubts = map(group.rule.warning, blocks.of([arrays[index]]))
            if warning := next(filter(None, doubts), None):
                where = f"{who}, {self.leaves[index].path}"
                warnings.warn(f"{where}: {warning}", RuntimeWarning, stacklevel=2)


def _is_possible(rule: Rule, lanes: Lanes, count: int) -> bool:
    return all(rule.is_possible(lanes[span], count) for span in blocks.spans(len(lanes)))
