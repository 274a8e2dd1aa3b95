"""The form of a client's value: its containers, and each tensor's shape and dtype."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from secure_agg_crypto.structure import number_lists
from secure_agg_crypto.structure.containers import check_depth, contents, refuse_cycles
from secure_agg_crypto.structure.exclusion import Exclusion
from secure_agg_crypto.structure.labels import warn_if_labelled
from secure_agg_crypto.structure.nodes import (
    ROOT,
    Branch,
    Constant,
    Leaf,
    Node,
    Reading,
    child_path,
)
from secure_agg_crypto.structure.number_lists import NumberList
from secure_agg_crypto.structure.tables import Column, Table, describe_pandas
from secure_agg_crypto.structure.tensors import Array, as_array, refuse_sparse


class Tensors(NamedTuple):
    """A structure's tensors as peers count them, which is each number of a list on its own."""

    paths: list[str]
    shapes: list[tuple[int, ...]]
    owners: Array
    """The leaf that holds each."""


class Structure:
    """Matches values to one form, and puts results back into it. It holds no value."""

    def __init__(self, root: Node, exclude: tuple[str, ...] = ()) -> None:
        self.root = root
        self.exclude = exclude
        """Patterns for what a value may hold besides. It is passed over."""
        self.leaves = list(root.leaves())
        kinds = set(map(type, root.walk()))
        self.has_labels = bool(kinds & {Column, Table})
        self.has_constants = Constant in kinds
        self.has_lists = NumberList in kinds
        lists = (len(x.codes) - len(x.places) for x in root.walk() if isinstance(x, NumberList))
        number_lists.check_count(len(self.leaves) + sum(lists))

    @classmethod
    def of(cls, value: Any, *, public: bool = True, exclude: tuple[str, ...] = ()) -> "Structure":
        """The form of `like`, or if not `public` of a first client's value."""
        if isinstance(value, Structure):
            if value.exclude == exclude:
                return value
            return cls(Exclusion(exclude).of_form(value.root) if exclude else value.root, exclude)
        value = Exclusion(exclude).of_template(value) if exclude else value
        refuse_cycles(value)
        describer = _Describer(functools.partial(describe_pandas, public=public))
        return cls(describer.describe(value), exclude)

    @classmethod
    def of_broadcast(cls, value: Any) -> tuple["Structure", list[Array]]:
        """A broadcast may hold text, bytes and None. Its tables go as plain arrays."""

        def constant(part: Any, path: str) -> Node | None:
            return Constant(path, part) if isinstance(part, str | bytes | None) else None

        refuse_cycles(value)
        form, reading = cls(_Describer(constant).describe(value)).in_order(), Reading()
        form.root.collect(value, reading)
        return form, reading.arrays

    def kept(self, value: Any, *, lenient: bool = False) -> Any:
        """A value without the tensors that are excluded. `lenient` is that of its reading."""
        if not self.exclude:
            return value
        return Exclusion(self.exclude, lenient=lenient).of_value(value, self.root)

    def flatten(self, value: Any, reading: Reading | None = None) -> list[Array]:
        """Checks a value against this form, and lists its arrays."""
        reading = reading or Reading()
        value = self.kept(value, lenient=reading.lenient)
        self.root.collect(value, reading)
        if "pandas" in sys.modules:
            try:
                _warn_of_lost_labels(self.root, value)
            except RuntimeWarning as warning:  # The program has made warnings errors.
                if not reading.lenient:
                    raise
                reading.note(str(warning))
        return reading.arrays

    def unflatten(self, arrays: Sequence[Array], *, labelled: bool = False) -> Any:
        return self.root.build(iter(arrays), labelled)

    def in_order(self) -> "Structure":
        """The same form with its leaves in the order of its tensors, as a broadcast needs them."""
        return self.unfolded(least_dtypes=2)

    def unfolded(self, least_dtypes: int = 1) -> "Structure":
        """The same form with a leaf for each number of each list that has so many dtypes."""

        def unfold(node: Node) -> Node:
            if type(node) is Branch:
                return dataclasses.replace(node, children=tuple(map(unfold, node.children)))
            if isinstance(node, NumberList) and len(node.places) >= least_dtypes:
                return node.unfolded()
            return node

        return Structure(unfold(self.root), self.exclude) if self.has_lists else self

    def by_key(self) -> "Structure":
        """The same tensors with each container's keys sorted. It is for laying them out alone."""

        def ordered(node: Node) -> Node:
            if not isinstance(node, Branch):
                return node
            items = list(node.items())
            if node.keys is not None and not all(type(key) is int for key in node.keys):
                items.sort(key=lambda item: item[1].path)
            else:
                items.sort(key=lambda item: item[0])
            return Branch(node.path, list, None, tuple(ordered(child) for _, child in items))

        return Structure(ordered(self.root))

    def tensors_of(self, places: Sequence[int]) -> Tensors:
        """Those that some of the leaves hold, each owner being its place among these leaves."""
        paths, shapes, owners = self.tensors()
        among = np.full(len(self.leaves), -1)
        among[list(places)] = range(len(places))
        chosen = among[owners] >= 0
        paths, shapes = [*compress(paths, chosen)], [*compress(shapes, chosen)]
        return Tensors(paths, shapes, among[owners][chosen])

    def places_by_key(self) -> list[int]:
        """Where each leaf of `by_key` stands among these."""
        places = {leaf.path: index for index, leaf in enumerate(self.leaves)}
        return [places[leaf.path] for leaf in self.by_key().leaves]

    def tensors(self) -> Tensors:
        paths: list[str] = []
        shapes: list[tuple[int, ...]] = []
        owners: list[Array] = [np.zeros(0, int)]
        leaf = 0
        for node in self.root.walk():
            if isinstance(node, Leaf):
                paths.append(node.path)
                shapes.append(node.shape)
                owners.append(np.array([leaf]))
                leaf += 1
            elif isinstance(node, NumberList):
                paths += node.paths()
                shapes += [()] * len(node.codes)
                owners.append(np.empty(len(node.codes), int))
                for places in node.places.values():
                    owners[-1][places], leaf = leaf, leaf + 1
        return Tensors(paths, shapes, np.concatenate(owners))


class _Describer:
    """Counts as it goes, since a few lists that hold one another can make endless tensors."""

    def __init__(self, special: Callable[[Any, str], Node | None]) -> None:
        self._special = special
        self._count = 0

    def describe(self, value: Any, path: str = ROOT, depth: int = 0) -> Node:
        if (found := contents(value)) is None:
            self._add(1)
            if (node := self._special(value, path)) is not None:
                return node
            array = as_array(value, path)
            return Leaf(path, array.shape, array.dtype, not array.ndim and not np.isscalar(value))
        check_depth(depth)
        refuse_sparse(value, path)
        self._add(not found.members)
        if (folded := number_lists.fold(value, path, depth)) is not None:
            self._add(len(folded.codes))
            return folded
        pairs = zip(found.keys or range(len(found.members)), found.members, strict=True)
        children = tuple(self.describe(x, child_path(path, key), depth + 1) for key, x in pairs)
        return Branch(path, found.container, found.keys, children)

    def _add(self, tensors: int) -> None:
        self._count += tensors
        number_lists.check_count(self._count)


def _warn_of_lost_labels(node: Node, value: Any) -> None:
    if type(node) is Branch:
        members = (
            [value.get(key) for key in node.keys or ()]
            if isinstance(value, dict)
            else node.members_of(value)
        )
        for child, member in zip(node.children, members, strict=True):
            if member is not None:  # A tally may lack a key.
                _warn_of_lost_labels(child, member)
    elif type(node) is Leaf and type(value) is not np.ndarray:
        warn_if_labelled(value, node.path)
