"""Gives Python's numbers, which have no dtype of their own, the one that suits every client.

A simulation takes its structure from the first client, whose loss may happen to be `0`, or whose
column of money may happen to be whole. Its number may also be NumPy's, and too narrow for theirs.
"""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.labels import is_frame, is_series, oriented
from secure_agg_crypto.structure.nodes import Branch, Leaf, Node
from secure_agg_crypto.structure.number_lists import CODES, NumberList
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Table
from secure_agg_crypto.structure.tensors import DTYPES, is_float

_LADDER = ["bool", "int64", "float64"]
_RANKS = np.array([{"b": 0, "i": 1, "u": 1}.get(dtype.kind, 2) for dtype in DTYPES.values()])
_RANK_OF_KIND = {"b": 0, "i": 1, "u": 1, "f": 2}


def may_widen(structure: Structure) -> bool:
    return any(
        not is_float(leaf.dtype)
        or (leaf.dtype.itemsize < 8 and (structure.has_lists or not leaf.shape))
        for leaf in structure.leaves
    )


def widened(structure: Structure, first: Any, others: Sequence[Any]) -> Structure:
    """A value that does not fit the structure is passed over here, and refused when it is read."""
    if not may_widen(structure):
        return structure
    kept = []
    for other in others:
        with contextlib.suppress(InputError):
            kept.append(structure.kept(other))
    return Structure(_widen(structure.root, structure.kept(first), kept), structure.exclude)


def _widen(node: Node, first: Any, others: Sequence[Any]) -> Node:
    if isinstance(node, NumberList):
        return _widen_list(node, others)
    if isinstance(node, Table):
        needed = [_needed_by_column(node, frame) for frame in filter(is_frame, others)]
        wider = (_wider(leaf, [x.get(i) for x in needed]) for i, leaf in enumerate(node.children))
        return dataclasses.replace(node, children=tuple(wider))
    if type(node) is Branch:
        rows = [members for x in others if (members := _members(node, x)) is not None]
        pairs = enumerate(zip(node.children, node.members_of(first), strict=True))
        wider = (
            child if type(own) is np.ndarray else _widen(child, own, [row[i] for row in rows])
            for i, (child, own) in pairs
        )
        return dataclasses.replace(node, children=tuple(wider))
    if is_series(first):
        return _wider(node, [_needed(x) for x in others if is_series(x)])
    if type(first) in (bool, int):
        kinds = {type(x) for x in others if isinstance(x, int | float | np.number)}
        return _wider(node, [np.dtype(kind) for kind in kinds])
    if isinstance(first, np.generic) and isinstance(node, Leaf):
        return dataclasses.replace(node, dtype=_holding(node.dtype, others))
    return node


def _holding(dtype: np.dtype[Any], others: Sequence[Any]) -> np.dtype[Any]:
    """This dtype if it holds each of Python's own numbers exactly, and otherwise theirs."""
    own = [x for x in others if type(x) is float or (type(x) is int and -(2**63) <= x < 2**63)]
    floats = float in map(type, own)
    if is_float(dtype) or not floats:
        with np.errstate(all="ignore"):
            if all(np.array(x).astype(dtype).item() == x for x in own):
                return dtype
    if floats or is_float(dtype):
        return DTYPES["float64"]
    return DTYPES["int64"] if np.can_cast(dtype, np.int64) else dtype


def _needed_by_column(table: Table, frame: Any) -> dict[int | None, Any]:
    def pass_over(text: str, ambiguous: bool) -> None:
        """It comes up again when the value is read."""

    frame = oriented(frame, table.axes, table.path, pass_over)
    places = table.columns.locate(frame.columns, table.path, pass_over)
    return {place: _needed(frame.iloc[:, i]) for i, place in enumerate(places)}


def _needed(column: Any) -> Any:
    """A column's dtype, but int64 for counts that pandas has turned into floats."""
    whole = column.dtype.kind == "f" and (column.dropna() % 1 == 0).all()
    return None if column.empty else DTYPES["int64"] if whole else column.dtype


def _members(node: Branch, value: Any) -> Sequence[Any] | None:
    try:
        return node.members_of(value)
    except InputError:
        return None


def _wider(node: Node, dtypes: Sequence[Any]) -> Node:
    rank = max((_RANK_OF_KIND.get(getattr(x, "kind", ""), 0) for x in dtypes), default=0)
    if isinstance(node, Leaf) and rank > _RANK_OF_KIND.get(node.dtype.kind, 2):
        return dataclasses.replace(node, dtype=DTYPES[_LADDER[rank]])
    return node


def _widen_list(node: NumberList, others: Sequence[Any]) -> NumberList:
    codes = np.frombuffer(node.codes, np.uint8)
    if node.places.keys() == {CODES["float64"]}:
        return node
    ladder = np.array([CODES[name] for name in _LADDER], np.uint8)
    readable = list(filter(None, map(node.read, others)))
    for found in readable:
        ranks = _RANKS[found[1]]
        codes = np.where(ranks > _RANKS[codes], ladder[ranks], codes)
    codes, dtypes = codes.copy(), list(DTYPES.values())
    pythons = [numbers for numbers, _ in readable if {int, float} & set(map(type, numbers))]
    for at in np.flatnonzero(~np.isin(codes, ladder)) if pythons else ():
        codes[at] = CODES[_holding(dtypes[codes[at]], [x[at] for x in pythons]).name]
    return dataclasses.replace(node, codes=codes.tobytes())
