"""Turns a client's tensors into one vector, and the vectors' sum back into tensors.

Tensors that share a rule and a dtype form one segment, so many small ones cost what one does.
"""

import abc
import itertools
import math
import typing
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.nodes import Leaf
from secure_agg_crypto.encoding.structure import Tensors
from secure_agg_crypto.encoding.tensors import Array
from secure_agg_crypto.errors import InputError, Party
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.vectors.rings import Lanes, Layout, Ring, Segment, Vector

RefusalBounds = frozenset[tuple[str, float]]
"""By tensor, the bounds beyond which a client's value is refused."""


class UnfitError(Exception):
    """Values break their rule. The codec adds the client and the tensor to the reason."""


@dataclass(frozen=True)
class Decoded:
    arrays: list[Array]
    error_bound: float = 0.0
    clipped: int = 0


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
    def encode(self, values: Array, weight: float) -> Lanes:
        """Returns fresh lanes for a flat array that is not empty, or raises `UnfitError`."""

    @abc.abstractmethod
    def decode(self, lanes: Lanes, count: int, divisor: float) -> Array:
        """Returns the sum of `count` clients' values over `divisor`, or raises `UnfitError`."""

    @property
    def limit(self) -> float | None:
        """The bound beyond which `encode` refuses a value, if there is one."""
        return None

    def warning(self, values: Array) -> str | None:
        """What a client should be told about values that the rule takes all the same."""
        return None

    def error_bound(self, result: Array, count: int, divisor: float) -> float:
        return 0.0


class Encoding(typing.Protocol):
    """The encoding of a fixed list of tensors."""

    layout: Layout
    digest: bytes
    refusal_bounds: RefusalBounds

    def encode(self, arrays: Sequence[Array], who: Party) -> Vector:
        """Encodes arrays of the agreed shapes and dtypes. `who` names the client in messages."""

    def decode(self, total: Vector, count: int) -> Decoded: ...


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def _held_by(leaves: Sequence[int], owners: Array) -> list[int]:
    held: list[int] = np.flatnonzero(np.isin(owners, leaves)).tolist()
    return held


def _shape_text(shape: Sequence[int]) -> str:
    return f"({shape[0]},)" if len(shape) == 1 else f"({_listed(shape)})"


class Codec:
    """The encoding in which each tensor follows its own rule."""

    def __init__(
        self, leaves: Sequence[Leaf], rules: Sequence[Rule], tensors: Tensors | None = None
    ) -> None:
        """`tensors` is needed where a leaf holds a list of numbers."""
        self.leaves = leaves
        self.rules = rules
        self._sizes = [math.prod(leaf.shape) for leaf in leaves]
        groups: dict[tuple[Rule, np.dtype[Any]], list[int]] = {}
        for index, (leaf, rule) in enumerate(zip(leaves, rules, strict=True)):
            groups.setdefault((rule, leaf.dtype), []).append(index)
        self._groups = [(rule, members) for (rule, _), members in groups.items()]
        self.layout: Layout = tuple(
            Segment(rule.ring, sum(self._sizes[i] for i in members), rule.largest)
            for rule, members in self._groups
        )
        self.refusal_bounds: RefusalBounds = frozenset(
            (f"{index} {leaves[index].path}", rule.limit)
            for index, rule in enumerate(rules)
            if rule.limit is not None
        )
        paths, shapes, owners = tensors or Tensors(
            [leaf.path for leaf in leaves], [leaf.shape for leaf in leaves], np.arange(len(leaves))
        )
        texts = {shape: _shape_text(shape) for shape in set(shapes)}
        self.digest = digest(
            Label.CONTENT,
            *[f"{path} {texts[shape]}" for path, shape in zip(paths, shapes, strict=True)],
            *(
                f"{rule.description} {dtype.name} [{_listed(_held_by(members, owners))}]"
                for (rule, dtype), members in groups.items()
            ),
        )

    def encode(self, arrays: Sequence[Array], who: Party, weight: float = 1) -> Vector:
        vector = []
        for rule, members in self._groups:
            parts = [arrays[index] for index in members]
            flat = parts[0].reshape(-1) if len(parts) == 1 else np.concatenate(parts, axis=None)
            try:
                vector.append(rule.encode(flat, weight) if flat.size else rule.ring.zeros(0))
            except UnfitError:
                self._explain(rule, members, arrays, who, weight)
                raise
            if flat.size and rule.warning(flat):
                self._explain(rule, members, arrays, who, weight)
        return vector

    def decode(self, total: Vector, count: int, divisor: float = 1) -> Decoded:
        arrays: dict[int, Array] = {}
        error_bound = 0.0
        for (rule, members), lanes in zip(self._groups, total, strict=True):
            ends = itertools.accumulate((self._sizes[index] for index in members), initial=0)
            spans = dict(
                zip(members, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
            )
            try:
                flat = rule.decode(lanes, count, divisor)
            except UnfitError:
                for index, span in spans.items():
                    try:
                        rule.decode(lanes[span], count, divisor)
                    except UnfitError as error:
                        raise InputError(f"{self.leaves[index].path}: {error}") from None
                raise
            arrays |= {i: flat[span].reshape(self.leaves[i].shape) for i, span in spans.items()}
            if flat.size:
                error_bound = max(error_bound, rule.error_bound(flat, count, divisor))
        return Decoded([arrays[index] for index in range(len(arrays))], error_bound)

    def _explain(
        self, rule: Rule, members: list[int], arrays: Sequence[Array], who: Party, weight: float
    ) -> None:
        """Repeats a group's error or warning tensor by tensor, to name the one at fault."""
        for index in members:
            values, where = arrays[index].reshape(-1), f", {self.leaves[index].path}"
            if not values.size:
                continue
            try:
                rule.encode(values, weight)
            except UnfitError as error:
                raise InputError(who, f"{where}: {error}") from None
            if warning := rule.warning(values):
                warnings.warn(f"{who}{where}: {warning}", RuntimeWarning, stacklevel=2)
