"""A structure as JSON, for the other parties of a round.

| Part | Description |
|---|---|
| A tensor | `["array", dtype, shape, boxed]` |
| A container | `["dict", "list" or "tuple", keys or null, members]` |
| A Series; a DataFrame | `["column", dtype, rows]`; `["table", dtypes, rows, columns]` |
| Text or None; bytes | `["constant", text or null]`; `["bytes", base64]` |

Release 0.1 knows the first two. The names and kinds of labels travel beside the description, where
release 0.2 passes over them.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure import number_lists
from secure_agg_crypto.structure.containers import MAX_DEPTH, check_depth, named_tuple
from secure_agg_crypto.structure.labels import Labels
from secure_agg_crypto.structure.nodes import ROOT, Branch, Constant, Leaf, Node, child_path
from secure_agg_crypto.structure.number_lists import NumberList
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Column, Table
from secure_agg_crypto.structure.tensors import DTYPES

_KINDS = {"tuple": tuple, "list": list, "dict": dict}


def describe(structure: Structure) -> Any:
    return _describe(structure.root)


def read(described: Any, details: Any = None) -> Structure:
    """Reads a peer's description. Raises `ValueError`, `TypeError` or `LookupError`."""
    return Structure(_read(described, ROOT, 0, dict(details or {})))


def _describe(node: Node) -> Any:
    match node:
        case Column():
            return ["column", node.dtype.name, node.rows.keys]
        case Table():
            return ["table", [x.dtype.name for x in node.leaves()], node.rows.keys, node.keys]
        case Leaf():
            return ["array", node.dtype.name, node.shape, node.boxed]
        case NumberList():
            singles = [["array", name, (), False] for name in DTYPES]
            flat = [singles[code] for code in node.codes]
            return node.nest(flat, lambda container, members: [container.__name__, None, members])
        case Constant(value=bytes() as raw):
            return ["bytes", base64.b64encode(raw).decode()]
        case Constant():
            return ["constant", node.value]
        case Branch() if all(type(key) in (str, int) for key in node.keys or ()):
            kind = next((k for k, b in _KINDS.items() if issubclass(node.container, b)), "dict")
            return [kind, node.keys, [_describe(child) for child in node.children]]
    raise InputError(f"{node.path}: between machines, keys are strings or integers")


def _read(part: Any, path: str, depth: int, details: Mapping[str, Any]) -> Node:
    match part:
        case ["array", dtype, [*shape], boxed]:
            if len(shape) > MAX_DEPTH or not all(type(n) is int and n >= 0 for n in shape):
                raise ValueError("a shape is malformed")
            return Leaf(path, tuple(shape), DTYPES[dtype], bool(boxed))
        case ["column", dtype, [*rows]]:
            (down,) = details.get(path, [None])
            return Column(path, (len(rows),), DTYPES[dtype], rows=Labels.read(rows, down))
        case ["table", [*dtypes], rows, columns]:
            kinds = [DTYPES[dtype] for dtype in dtypes]
            down, across = details.get(path, [None, None])
            return Table.of(path, Labels.read(rows, down), Labels.read(columns, across), kinds)
        case ["constant", str() | None as text]:
            return Constant(path, text)
        case ["bytes", str() as text]:
            return Constant(path, base64.b64decode(text, validate=True))
    check_depth(depth)
    if (folded := _fold(part, path, depth)) is not None:
        return folded
    kind, keys, members = part
    container: Any = _KINDS[kind]
    if kind == "dict" or (kind == "tuple" and keys is not None):
        keys = tuple(keys)
        if len(set(keys)) != len(keys) or any(type(k) not in (str, int) for k in keys):
            raise ValueError("the keys are malformed")
        container = dict if kind == "dict" else named_tuple(keys)
    else:
        keys = None
    pairs = zip(range(len(members)) if keys is None else keys, members, strict=True)
    children = tuple(_read(x, child_path(path, key), depth + 1, details) for key, x in pairs)
    return Branch(path, container, keys, children)


def _fold(part: Any, path: str, depth: int) -> NumberList | None:
    def open_level(items: list[Any]) -> tuple[Any, Sequence[Sequence[Any]]] | None:
        kind = items[0][0]
        alike = kind in ("list", "tuple") and all(x[:2] == [kind, None] for x in items)
        return (_KINDS[kind], [members for _, _, members in items]) if alike else None

    found = number_lists.flattened(part, depth, open_level)
    if found is None or not all(x[0] == "array" and x[2:] == [[], False] for x in found[2]):
        return None
    return NumberList(path, *found[:2], bytes(number_lists.CODES[x[1]] for x in found[2]))
