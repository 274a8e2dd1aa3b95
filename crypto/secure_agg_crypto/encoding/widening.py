"""Gives Python's numbers, which have no dtype of their own, the one that suits every client.

A simulation takes its structure from the first client, whose loss may happen to be `0`, or whose
column of money may happen to be whole.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.labels import is_frame, is_series, plain_label
from secure_agg_crypto.encoding.nodes import Branch, Leaf, Node
from secure_agg_crypto.encoding.number_lists import CODES, NumberList
from secure_agg_crypto.encoding.structure import Structure
from secure_agg_crypto.encoding.tables import Table
from secure_agg_crypto.encoding.tensors import DTYPES, is_float
from secure_agg_crypto.errors import InputError

_LADDER = ["bool", "int64", "float64"]
_RANKS = np.array([{"b": 0, "i": 1, "u": 1}.get(dtype.kind, 2) for dtype in DTYPES.values()])
_RANK_OF_KIND = {"b": 0, "i": 1, "u": 1, "f": 2}


def may_widen(structure: Structure) -> bool:
    return not all(is_float(leaf.dtype) for leaf in structure.leaves)


def widened(structure: Structure, first: Any, others: Sequence[Any]) -> Structure:
    """A value that does not fit the structure is passed over here, and refused when it is read."""
    return Structure(_widen(structure.root, first, others)) if may_widen(structure) else structure


def _widen(node: Node, first: Any, others: Sequence[Any]) -> Node:
    if isinstance(node, NumberList):
        return _widen_list(node, others)
    if isinstance(node, Table):
        frames = filter(is_frame, others)
        needed = [{plain_label(k): _needed(x) for k, x in frame.items()} for frame in frames]
        wider = (_wider(leaf, [k.get(key) for k in needed]) for key, leaf in node.items())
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
    return node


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
    if _RANKS[list(node.places)].min() == 2:
        return node
    ladder = np.array([CODES[name] for name in _LADDER], np.uint8)
    for found in filter(None, map(node.read, others)):
        ranks = _RANKS[found[1]]
        codes = np.where(ranks > _RANKS[codes], ladder[ranks], codes)
    return dataclasses.replace(node, codes=codes.tobytes())
