"""The labels of a whole structure: what peers are told of them, and results that carry them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.structure.containers import fill
from secure_agg_crypto.structure.labels import (
    Labels,
    axes_overlap,
    can_be_confused,
)
from secure_agg_crypto.structure.nodes import Branch, Node
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Column, Table
from secure_agg_crypto.structure.tensors import Array


def tables_of(structure: Structure) -> dict[str, Column | Table]:
    nodes = structure.root.walk() if structure.has_labels else ()
    return {node.path: node for node in nodes if isinstance(node, Column | Table)}


def map_parts(function: Callable[[Node, Any], Any], node: Node, value: Any) -> Any:
    """A value with each part that is no plain container replaced."""
    if type(node) is not Branch:
        return function(node, value)
    pairs = zip(node.children, node.members_of(value), strict=True)
    return fill(node.container, node.keys, [map_parts(function, *pair) for pair in pairs])


def label_needs(structure: Structure) -> dict[str, int]:
    """What matching its labels asks of a member, with the first revision that does it rightly."""
    needs = {}
    for table in tables_of(structure).values():
        needs["matching by label (like=x.to_numpy() adds by position)"] = 1
        if _names_decide(table):
            needs["matching levels by name (a like with no names takes them in order)"] = 2
        if any(axis.has_lookalikes for axis in table.axes):
            needs["different labels that are spelt alike"] = 2
    return needs


def _names_decide(table: Column | Table) -> bool:
    named = [axis for axis in table.axes if axis.names]
    return any(can_be_confused(axis.levels) for axis in named) or (
        isinstance(table, Table) and bool(named) and axes_overlap(*table.axes)
    )


def details_of(structure: Structure) -> dict[str, list[dict[str, Any]]]:
    """The names and kinds of each table's axes, which its description leaves out."""
    found = {path: [x.details() for x in node.axes] for path, node in tables_of(structure).items()}
    return {path: axes for path, axes in found.items() if any(axes)}


def informed(structure: Structure, approved: Structure) -> Structure:
    """Adds the names and kinds that only a member's own copy of equal terms has."""
    known = tables_of(approved)

    def fuller(axis: Labels, own: Labels) -> Labels:
        return dataclasses.replace(own if own.kinds else axis, names=own.names or axis.names)

    def inform(table: Column | Table) -> Node:
        own = known.get(table.path, table)
        table = dataclasses.replace(table, rows=fuller(table.rows, own.rows))
        if isinstance(table, Table) and isinstance(own, Table):
            # Equal terms may order their columns differently.
            same = repr(own.columns.keys) == repr(table.columns.keys)
            named = dataclasses.replace(
                table.columns, names=own.columns.names or table.columns.names
            )
            columns = fuller(table.columns, own.columns) if same else named
            moved = [x.path for x in own.children] != [x.path for x in table.children]
            return dataclasses.replace(table, columns=columns, reordered=moved)
        return table

    return Structure(_with_tables(structure.root, inform))


def _with_tables(node: Node, change: Callable[[Column | Table], Node]) -> Node:
    if type(node) is Branch:
        children = tuple(_with_tables(child, change) for child in node.children)
        return dataclasses.replace(node, children=children)
    return change(node) if isinstance(node, Column | Table) else node


def same_columns(one: Structure, other: Structure) -> bool:
    """Whether tensors with the same path are columns with the same label, where both say."""
    tables = tables_of(other)
    for path, table in tables_of(one).items():
        if isinstance(table, Table) and isinstance(twin := tables.get(path), Table):
            (down, across), (their_down, their_across) = _own_names(table), _own_names(twin)
            if down & their_across or across & their_down:
                return False
    theirs = _column_labels(other)
    return all(theirs.get(path, label) == label for path, label in _column_labels(one).items())


def _own_names(table: Table) -> tuple[set[str], set[str]]:
    """The names that only its rows have, and those that only its columns have."""
    down, across = (set(axis.names) - {""} for axis in table.axes)
    return down - across, across - down


def deciding_details(structure: Structure) -> list[tuple[str, str, Any]]:
    """The names and kinds that tell apart what the keys alone would leave open."""
    found: list[tuple[str, str, Any]] = []
    for path, table in sorted(tables_of(structure).items()):
        if _names_decide(table):
            found.append((path, "names", [axis.names for axis in table.axes]))
        if table.rows.has_lookalikes:
            kinds = [[x.kind or type(x.key).__name__ for x in row] for row in table.rows.parts]
            found.append((path, "kinds", kinds))
    return found


def _column_labels(structure: Structure) -> dict[str, Labels]:
    """The label of each DataFrame's each column, under the path of its tensor."""
    return {
        leaf.path: Labels((key,), names=table.columns.names, kinds=table.columns.kinds[i : i + 1])
        for table in tables_of(structure).values()
        if isinstance(table, Table)
        for i, (key, leaf) in enumerate(table.items())
    }


@dataclasses.dataclass(frozen=True, repr=False)
class Labelled:
    """Makes a result's pandas objects when they are asked for, so a server needs no pandas."""

    like: Structure
    value: Any
    columns: Mapping[str, Array]
    """The columns of its DataFrames by path, since one array cannot hold each one's dtype."""

    @classmethod
    def of(cls, like: Structure, value: Any, arrays: Sequence[Array]) -> "Labelled":
        tables = [x for x in tables_of(like).values() if isinstance(x, Table)]
        paths = {leaf.path for table in tables for leaf in table.leaves()}
        pairs = zip(like.leaves, arrays, strict=True)
        return cls(like, value, {x.path: a for x, a in pairs if x.path in paths})

    def __call__(self) -> Any:
        return map_parts(self._label, self.like.root, self.value)

    def _label(self, node: Node, part: Any) -> Any:
        if isinstance(node, Table):
            pairs = zip(node.children, np.asarray(part).T, strict=True)
            return node.build((self.columns.get(x.path, column) for x, column in pairs), True)
        return node.build(iter([part]), True) if isinstance(node, Column) else part


class HasLabels:
    """Gives `labelled` to a frozen dataclass with a `value`.

    The dataclass declares `_labels` as an `InitVar` with a default. `dataclasses.replace` then
    passes it on, while `asdict`, `repr` and comparisons do not see it.
    """

    value: Any
    _labels: Labelled | None

    def __post_init__(self, _labels: Labelled | None) -> None:
        if _labels and _labels.value is not self.value:  # The columns are the replaced value's.
            _labels = Labelled(_labels.like, self.value, {})
        object.__setattr__(self, "_labels", _labels)

    @functools.cached_property
    def labelled(self) -> Any:
        """The value, with a Series or DataFrame wherever the terms have one."""
        return self._labels() if self._labels else self.value
