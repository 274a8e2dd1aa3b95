"""The secure intrinsics, and the one encoding that carries all of a step's."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import federated_language as fl

from federating_strategies import values
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.encoding.codec import Codec, Decoded, Encoded, Encoding
from secure_agg_crypto.encoding.integers import integer_rule
from secure_agg_crypto.errors import InputError, Party
from secure_agg_crypto.privacy.accounting import Privacy
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.structure.containers import map_members
from secure_agg_crypto.structure.nodes import Branch, Leaf, Node, child_path
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms.bounds import Bound, check_bound, spread, suits
from secure_agg_crypto.terms.terms import DEFAULT_PRECISION, Terms
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Vector

EncodingOf = Callable[[Terms, int], ArrayEncoding]
"""Makes the encoding of a mean's terms, for a cohort of some size."""
Encoder = Callable[[Any, Structure, int], Codec | Terms]
"""From an intrinsic's public argument, its operand's structure and the cohort's size."""


def _integers(option: str, numbers: Any, operand: Structure, clients: int) -> Codec:
    rules = []
    for leaf, number in zip(operand.leaves, spread(operand, option, _plain(numbers)), strict=True):
        if not suits(option, leaf):
            raise InputError(f"{leaf.path}: {option} is for integers, found {leaf.dtype.name}")
        bound = Bound(option, check_bound(leaf, option, number))
        rules.append(integer_rule(leaf, clients, leaf.dtype, bound))
    return Codec(operand.leaves, rules)


def _mean(
    read: Callable[[Any], dict[str, Any]],
    setting: Any,
    operand: Structure,
    clients: int,
) -> Terms:
    options = read(setting)
    if "max_weight" in options and isinstance(operand.root, Branch):
        options["whole_weights"] = operand.leaves[-1].dtype.kind in "iu"
        operand = Structure(operand.root.children[0])
    return Terms(operand, mean=True, **options)


def _fixed_point_options(setting: Any) -> dict[str, Any]:
    names = "float_bound", "clip", "precision_bits", "max_weight"
    options = dict(zip(names, _plain(setting), strict=False))
    if options["precision_bits"] == DEFAULT_PRECISION:
        del options["precision_bits"]  # It is how a computation, whose bytes must stay, says None.
    return options


QUANTISED_OPTIONS = ("float_bound", "clip", "max_weight", "bits", "l2_bound", "privacy")
"""The argument of a quantised mean, in order. An empty struct stands for an absent option."""


def _quantised_options(setting: Any) -> dict[str, Any]:
    options = {k: v for k, v in zip(QUANTISED_OPTIONS, _plain(setting), strict=True) if v != ()}
    if "privacy" in options:
        names = "epsilon", "delta", "rounds", "max_dropout", "max_corrupt"
        options["privacy"] = Privacy(**dict(zip(names, options["privacy"], strict=True)))
    return options


def _plain(setting: Any) -> Any:
    """Python numbers in place of a canonical value's arrays of one number."""
    return map_members(lambda array: array.item() if array.size == 1 else array, setting)


MODULAR_SUM = "federated_secure_modular_sum"
MEAN = "federated_secure_mean"
WEIGHTED_MEAN = "federated_secure_weighted_mean"
QUANTISED_MEAN = "federated_secure_quantized_mean"
QUANTISED_WEIGHTED_MEAN = "federated_secure_quantized_weighted_mean"
"""These have URIs of their own, so that release 0.1 cannot run them without their noise."""
SECURE_INTRINSICS: dict[str, Encoder] = {
    "federated_secure_sum": functools.partial(_integers, "max_input"),
    "federated_secure_sum_bitwidth": functools.partial(_integers, "bitwidth"),
    MODULAR_SUM: functools.partial(_integers, "modulus"),
    MEAN: functools.partial(_mean, _fixed_point_options),
    WEIGHTED_MEAN: functools.partial(_mean, _fixed_point_options),
    QUANTISED_MEAN: functools.partial(_mean, _quantised_options),
    QUANTISED_WEIGHTED_MEAN: functools.partial(_mean, _quantised_options),
}


def _structure(type_spec: fl.Type, path: str, shapes: Iterator[Array] | None) -> Node:
    if not isinstance(type_spec, fl.StructType):
        shape = type_spec.shape if shapes is None else next(shapes).tolist()
        return Leaf(path, tuple(shape), type_spec.dtype)
    children = tuple(
        _structure(member, child_path(path, name or index), shapes)
        for index, (name, member) in enumerate(type_spec.items())
    )
    return Branch(path, tuple, None, children)


@dataclass(frozen=True, repr=False)
class SecureSum:
    """One call of a secure intrinsic."""

    uri: str
    encoder: Encoder
    setting: Any
    operand: fl.Type

    @property
    def is_quantised(self) -> bool:
        return self.uri in (QUANTISED_MEAN, QUANTISED_WEIGHTED_MEAN)

    @property
    def privacy(self) -> Privacy | None:
        return _quantised_options(self.setting).get("privacy") if self.is_quantised else None

    def encoding(
        self, shapes: Sequence[Array] | None, clients: int, encoding_of: EncodingOf
    ) -> tuple[Encoding, int]:
        """Returns the encoding and its number of tensors. `shapes` fills in unknown sizes."""
        known = None if shapes is None else iter(shapes)
        operand = Structure(_structure(self.operand, f"{self.uri}'s value", known))
        read = self.encoder(self.setting, operand, clients)
        return encoding_of(read, clients) if isinstance(read, Terms) else read, len(operand.leaves)


class StepEncoding:
    """Lays a step's secure sums side by side. Integer sums of one ring share a segment."""

    def __init__(self, sums: Sequence[tuple[Encoding, int]]) -> None:
        self._order = sorted(range(len(sums)), key=lambda i: not isinstance(sums[i][0], Codec))
        codecs = [encoding for encoding, _ in sums if isinstance(encoding, Codec)]
        merged = Codec([x for c in codecs for x in c.leaves], [r for c in codecs for r in c.rules])
        self._parts: list[tuple[Encoding, int]] = [(merged, len(merged.leaves))]
        self._parts += [pair for pair in sums if not isinstance(pair[0], Codec)]
        self.spec = SumSpec.of(*(part for part, _ in self._parts))

    def encode(self, operands: Sequence[Any], who: Party, randomness: Randomness) -> Encoded:
        arrays = (array for index in self._order for array in values.flatten(operands[index]))
        parts = [
            part.encode(list(itertools.islice(arrays, n)), who, randomness)
            for part, n in self._parts
        ]
        joined = Encoded(itertools.chain(*parts), (path for part in parts for path in part.wiped))
        joined.clipped = sum(part.clipped for part in parts)
        joined.floats = sum(part.floats for part in parts)
        joined.mostly_clipped = any(part.mostly_clipped for part in parts)
        return joined

    def decode(
        self, total: Vector, count: int, context: bytes, types: Sequence[fl.Type]
    ) -> tuple[list[Any], list[Decoded]]:
        """Returns each sum's value, and the decoded parts for the report."""
        lanes = iter(total)
        parts = [
            part.decode(list(itertools.islice(lanes, len(part.layout))), count, context)
            for part, _ in self._parts
        ]
        arrays = (array for part in parts for array in part.arrays)
        results = {index: values.unflatten(arrays, types[index]) for index in self._order}
        return [results[index] for index in range(len(types))], parts
