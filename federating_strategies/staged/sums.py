"""The secure intrinsics, and the one encoding that carries all of a step's."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import federated_language as fl

from federating_strategies import values
from secure_agg_crypto.encoding.codec import Array, Codec, Decoded, Encoding, Leaf
from secure_agg_crypto.encoding.integers import integer_rule
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.vectors.rings import Vector

Encoder = Callable[[Any, fl.Type, Sequence[Leaf], int], Encoding]
"""From an intrinsic's public argument, its operand's type and tensors, and the cohort's size."""


def spread(bound: Any, type_spec: fl.Type, name: str) -> list[Any]:
    """One Python number for each tensor of a type, from one number or a struct of them."""
    if type(bound) is not tuple:
        if bound.size != 1:
            raise InputError(f"{name} must be one number for each tensor, found {bound.size}")
        return [bound.item()] * len(values.leaves(None, type_spec))
    if not isinstance(type_spec, fl.StructType) or len(bound) != len(type_spec):
        raise InputError(f"the structure of {name} does not match {type_spec}")
    pairs = zip(bound, type_spec.items(), strict=True)
    return [number for part, (_, member) in pairs for number in spread(part, member, name)]


def _integers(
    option: str, bound: Any, type_spec: fl.Type, leaves: Sequence[Leaf], clients: int
) -> Codec:
    pairs = zip(leaves, spread(bound, type_spec, option), strict=True)
    return Codec(leaves, [integer_rule(x, clients, x.dtype, option, b) for x, b in pairs])


SECURE_INTRINSICS: dict[str, Encoder] = {
    "federated_secure_sum": functools.partial(_integers, "max_input"),
    "federated_secure_sum_bitwidth": functools.partial(_integers, "bitwidth"),
    "federated_secure_modular_sum": functools.partial(_integers, "modulus"),
}
"""By URI. The layer above adds the means, since it holds the encoding of floats."""


@dataclass(frozen=True, repr=False)
class SecureSum:
    """One call of a secure intrinsic."""

    uri: str
    encoder: Encoder
    setting: Any
    operand: fl.Type

    def encoding(self, shapes: Sequence[Array] | None, clients: int) -> tuple[Encoding, int]:
        """Returns the encoding and its number of tensors. `shapes` fills in unknown sizes."""
        found = values.leaves(None, self.operand, f"{self.uri}'s value")
        known = [t.shape for _, _, t in found] if shapes is None else [s.tolist() for s in shapes]
        leaves = [
            Leaf(path, tuple(shape), t.dtype)
            for (path, _, t), shape in zip(found, known, strict=True)
        ]
        return self.encoder(self.setting, self.operand, leaves, clients), len(leaves)


class StepEncoding:
    """Lays a step's secure sums side by side. Integer sums of one ring share a segment."""

    def __init__(self, sums: Sequence[tuple[Encoding, int]]) -> None:
        self._order = sorted(range(len(sums)), key=lambda i: not isinstance(sums[i][0], Codec))
        codecs = [encoding for encoding, _ in sums if isinstance(encoding, Codec)]
        merged = Codec([x for c in codecs for x in c.leaves], [r for c in codecs for r in c.rules])
        self._parts: list[tuple[Encoding, int]] = [(merged, len(merged.leaves))]
        self._parts += [pair for pair in sums if not isinstance(pair[0], Codec)]
        self.spec = SumSpec.of(*(part for part, _ in self._parts))

    def encode(self, operands: Sequence[Any], who: str) -> Vector:
        arrays = (array for index in self._order for array in values.flatten(operands[index]))
        return [
            lanes
            for part, count in self._parts
            for lanes in part.encode(list(itertools.islice(arrays, count)), who)
        ]

    def decode(
        self, total: Vector, count: int, types: Sequence[fl.Type]
    ) -> tuple[list[Any], list[Decoded]]:
        """Returns each sum's value, and the decoded parts for the report."""
        lanes = iter(total)
        parts = [
            part.decode(list(itertools.islice(lanes, len(part.layout))), count)
            for part, _ in self._parts
        ]
        arrays = (array for part in parts for array in part.arrays)
        results = {index: values.unflatten(arrays, types[index]) for index in self._order}
        return [results[index] for index in range(len(types))], parts
