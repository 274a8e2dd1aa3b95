"""Reads the flat options of `Terms`, once, into a scheme for each tensor.

A scheme is a value that says how a tensor's numbers enter the sum, and owns the checks of its
options. Its class in `encoding` then lays it out for a cohort of a given size.
"""

import abc
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.privacy.accounting import Privacy
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import is_float
from secure_agg_crypto.terms import totals
from secure_agg_crypto.terms.bounds import Bound
from secure_agg_crypto.terms.sensitivities import is_by_tensor
from secure_agg_crypto.terms.totals import Total

Options: typing.TypeAlias = Any
"""The options of `Terms` as attributes, each checked on its own."""
_MEAN = Option("mean", True)
_ROTATED_BITS = 32
_SAMPLING = Option("sampling_rate")
_EXCLUDE = Option("exclude")
_AGAINST_SAMPLING = {
    "updates": "sum each record's gradient, and take the step yourself",
    "mean": "take the sum, and divide it by a public number, such as the expected batch",
    "float_bound": "each record's norm is bounded instead, and every tensor is noised or excluded",
    "bits": "the ring is sized so that no sample wraps",
    "precision_bits": "the steps follow from the number of floats",
}


@dataclass(frozen=True)
class Scheme(abc.ABC):
    joins: ClassVar[bool] = False
    """Whether the tensors that share it are encoded as one vector."""
    shares_ring_with_weight: ClassVar[bool] = False
    """Whether the ring has a set width, so that room for `max_weight` costs accuracy."""

    @classmethod
    @abc.abstractmethod
    def read(cls, options: Options, leaf: Leaf, bound: Bound) -> Self | None:
        """A tensor's scheme, if it is of this kind. Raises if the options then clash."""

    @property
    def noised(self) -> bool:
        return False

    @property
    def clips_at(self) -> float | None:
        """The bound beyond which a value is cut short, if there is one."""
        return None


@dataclass(frozen=True)
class Sampled(Scheme):
    """The floats of a sample of records, each record under a bound on its norm, with noise."""

    joins: ClassVar[bool] = True
    l2_bound: float
    sampling_rate: float
    privacy: Privacy

    @classmethod
    def read(cls, options: Options, leaf: Leaf, bound: Bound) -> Self | None:
        privacy = options.privacy
        if not (is_float(leaf.dtype) and privacy and privacy.sampling_rate):
            return None
        for option, reason in _AGAINST_SAMPLING.items():
            if getattr(options, option):
                raise InputError(Option(option), " cannot go with ", _SAMPLING, f"; {reason}")
        if options.like.has_labels:
            raise InputError("labels cannot go with ", _SAMPLING, "; give like as plain arrays")
        return cls(options.l2_bound, privacy.sampling_rate, privacy)

    @property
    def noised(self) -> bool:
        return True

    @property
    def clips_at(self) -> float:
        return self.l2_bound


@dataclass(frozen=True)
class Rotated(Scheme):
    """Floats under one bound on their norm, with or without noise."""

    joins: ClassVar[bool] = True
    shares_ring_with_weight: ClassVar[bool] = True
    l2_bound: float
    bits: int
    privacy: Privacy | None

    @classmethod
    def read(cls, options: Options, leaf: Leaf, bound: Bound) -> Self | None:
        if not (is_float(leaf.dtype) and options.l2_bound) or bound.option:
            return None
        if options.bits or options.float_bound is None:
            _refuse_precision(options, "bits" if options.bits else "l2_bound")
        return cls(options.l2_bound, options.bits or _ROTATED_BITS, options.privacy)

    @property
    def noised(self) -> bool:
        return self.privacy is not None

    @property
    def clips_at(self) -> float:
        return self.l2_bound


@dataclass(frozen=True)
class _BoundedFloats(Scheme):
    bound: float
    clip: bool

    @property
    def clips_at(self) -> float | None:
        return self.bound if self.clip else None


@dataclass(frozen=True)
class Quantised(_BoundedFloats):
    """Floats in a ring of a chosen width, rounded without bias."""

    shares_ring_with_weight: ClassVar[bool] = True
    bits: int

    @classmethod
    def read(cls, options: Options, leaf: Leaf, bound: Bound) -> Self | None:
        if not (bound.option == "float_bound" and options.bits):
            return None
        _refuse_precision(options, "bits")
        return cls(bound.value, options.clip, options.bits)


@dataclass(frozen=True)
class FixedPoint(_BoundedFloats):
    """Floats rounded to the nearest step."""

    precision_bits: int | None
    """None for as many as suit the dtype."""

    @classmethod
    def read(cls, options: Options, leaf: Leaf, bound: Bound) -> Self | None:
        if bound.option != "float_bound":
            return None
        return cls(bound.value, options.clip, options.precision_bits)


@dataclass(frozen=True)
class NoisyCounts(Scheme):
    """Integers with noise for a sensitivity that the caller promises."""

    bound: Bound
    privacy: Privacy
    path: str | None
    """The tensor's, if each has its own sensitivity."""

    @classmethod
    def read(cls, options: Options, leaf: Leaf, bound: Bound) -> Self | None:
        if is_float(leaf.dtype) or not (options.privacy and options.privacy.sensitivity):
            return None
        if bound.option in ("bitwidth", "modulus"):
            raise _clash_with_privacy(bound.option)
        return cls(bound, options.privacy, leaf.path if is_by_tensor(options.privacy) else None)

    @property
    def noised(self) -> bool:
        return True


@dataclass(frozen=True)
class WeightedIntegers(Scheme):
    """Integers over their dtype's whole range, each times its client's weight."""

    @classmethod
    def read(cls, options: Options, leaf: Leaf, bound: Bound) -> Self | None:
        if is_float(leaf.dtype) or options.max_weight is None:
            return None
        _refuse_wrapping_mean(options, bound)
        if bound.option:
            raise InputError(Option("max_input"), " cannot go with weights; integers need no bound")
        return cls()


@dataclass(frozen=True)
class Integers(Scheme):
    """Integers that are summed exactly, or modulo a number."""

    bound: Bound

    @classmethod
    def read(cls, options: Options, leaf: Leaf, bound: Bound) -> Self | None:
        if is_float(leaf.dtype):
            return None
        _refuse_wrapping_mean(options, bound)
        return cls(bound)


_KINDS = Sampled, Rotated, Quantised, FixedPoint, NoisyCounts, WeightedIntegers, Integers
"""A tensor gets the first that takes it."""


@dataclass(frozen=True)
class Weighting:
    """What a sum is divided by: nothing, the number of clients, or their total weight."""

    mean: bool
    max_weight: float | None
    whole: bool

    @classmethod
    def read(cls, options: Options) -> Self:
        weighted = options.max_weight is not None
        if weighted and options.privacy:
            raise _clash_with_privacy("max_weight")
        if weighted and not options.mean:
            raise InputError(Option("max_weight"), " is for a mean; give ", _MEAN)
        if options.whole_weights and not weighted:
            raise InputError(Option("whole_weights"), " needs ", Option("max_weight"))
        return cls(options.mean, options.max_weight, options.whole_weights)


@dataclass(frozen=True)
class Schemes:
    """All that terms say about encoding. One value can have several schemes."""

    tensors: tuple[Scheme, ...]
    weighting: Weighting
    updates: bool
    """Whether the schemes get the floats' differences from a starting model."""
    privacy: Privacy | None
    counts_clipping: bool
    """Whether the server learns how much was clipped."""
    totals: tuple[Total, ...]

    @property
    def sampled(self) -> Sampled | None:
        """The one scheme of terms whose clients give `Records`."""
        first = next(iter(self.tensors), None)
        return first if isinstance(first, Sampled) else None

    @property
    def has_floats_outside_norm(self) -> bool:
        kinds = set(map(type, self.tensors))
        return Rotated in kinds and bool(kinds & {Quantised, FixedPoint})

    @classmethod
    def read(cls, options: Options, leaves: Sequence[Leaf], bounds: Sequence[Bound]) -> Self:
        privacy = options.privacy
        if privacy and privacy.sampling_rate and options.l2_bound is None:
            raise InputError(_SAMPLING, " needs ", Option("l2_bound"), ", for each record")
        if privacy and (options.l2_bound is None) == (privacy.sensitivity is None):
            raise InputError(
                *(Option("privacy"), " needs either ", Option("l2_bound"), ", for floats, or "),
                *(Option("sensitivity"), ", for integers"),
            )
        limits = _totals(options, bounds)
        weighting = Weighting.read(options)
        known: dict[Any, Scheme] = {}
        tensors, apart = [], is_by_tensor(privacy)
        for leaf, bound in zip(leaves, bounds, strict=True):
            if (key := (leaf.dtype, bound, apart and leaf.path)) not in known:
                known[key] = _scheme_of(options, leaf, bound)
            tensors.append(known[key])
        for option in ("bits", "l2_bound"):
            if getattr(options, option) and not any(is_float(dtype) for dtype, *_ in known):
                raise InputError(Option(option), " is for floats, and there are none")
        if options.l2_bound and not any(scheme.joins for scheme in known.values()):
            raise InputError(
                *(Option("l2_bound"), " takes the place of ", Option("float_bound")),
                ", and every float has one; give that only to tensors that stay outside the norm",
            )
        if options.updates and not options.mean:
            raise InputError(Option("updates"), " is for a mean; give ", _MEAN)
        clips = options.clip or any(scheme.clips_at for scheme in known.values())
        counts = clips and not privacy
        return cls(tuple(tensors), weighting, options.updates, privacy, counts, limits)


def _totals(options: Options, bounds: Sequence[Bound]) -> tuple[Total, ...]:
    if options.max_total is None:
        return ()
    if options.privacy:
        raise InputError(
            *(Option("max_total"), " cannot go with ", Option("privacy")),
            ", under which no value is refused; keep to the total before you give the value",
        )
    return totals.match(options.like, options.max_total, bounds)


def _scheme_of(options: Options, leaf: Leaf, bound: Bound) -> Scheme:
    scheme = next(filter(None, (kind.read(options, leaf, bound) for kind in _KINDS)), None)
    if options.privacy and not (scheme and scheme.noised):  # Every released number is noised.
        raise InputError(f"{leaf.path}: ", *_without_noise(options, leaf))
    if scheme is None:
        raise InputError(
            *(f"{leaf.path}: floats need ", Option("float_bound")),
            ", a public limit on their size; choose it without looking at the data",
        )
    return scheme


def _without_noise(options: Options, leaf: Leaf) -> tuple[object, ...]:
    rule = ". Under privacy every tensor is noised or excluded"
    if not is_float(leaf.dtype):
        advice: tuple[object, ...] = ("leave it out with ", _EXCLUDE, ", or make it a float")
        if "num_batches_tracked" in leaf.path:
            advice = (
                *("leave it out with ", _EXCLUDE, " '*num_batches_tracked'. BatchNorm's running "),
                "statistics do not suit privacy: exclude them too, or use GroupNorm or LayerNorm",
            )
        fault = ", an integer tensor would get no noise; "
        return "under privacy with ", Option("l2_bound"), fault, *advice, rule
    if options.l2_bound:
        return (
            *("with its own ", Option("float_bound"), " it is outside ", Option("l2_bound")),
            *(", and would get no noise; take that bound away, or name it in ", _EXCLUDE, rule),
        )
    return (
        *(Option("sensitivity"), " is for integers, so this float would get no noise; count it "),
        *("in whole units, or use ", Option("l2_bound"), " or ", _EXCLUDE, rule),
    )


def _refuse_precision(options: Options, other: str) -> None:
    if options.precision_bits:
        raise InputError(
            *(Option("precision_bits"), " cannot go with ", Option(other)),
            *("; give ", Option("bits"), " alone"),
        )


def _refuse_wrapping_mean(options: Options, bound: Bound) -> None:
    if options.mean and bound.option in ("bitwidth", "modulus"):
        raise InputError(
            *(Option("bitwidth"), " and ", Option("modulus")),
            " are for sums: a sum that wraps has no mean",
        )


def _clash_with_privacy(option: str) -> InputError:
    return InputError(
        Option(option), " cannot go with ", Option("privacy"), ", which has no weights and no wrap"
    )
