"""A structure as JSON, for the other parties of a round.

A tensor is `["array", dtype, shape, boxed]`, and a container `[kind, keys or null, members]`.
"""

from typing import Any

from secure_agg_crypto.encoding.containers import MAX_DEPTH, check_depth, named_tuple
from secure_agg_crypto.encoding.structure import ROOT, Branch, Leaf, Node, Structure, child_path
from secure_agg_crypto.encoding.tensors import DTYPES
from secure_agg_crypto.errors import InputError

_KINDS = {"tuple": tuple, "list": list, "dict": dict}


def describe(structure: Structure) -> Any:
    return _describe(structure.root)


def read(described: Any) -> Structure:
    """Reads a peer's description. Raises `ValueError`, `TypeError` or `LookupError`."""
    return Structure(_read(described, ROOT, 0))


def _describe(node: Node) -> Any:
    if isinstance(node, Leaf):
        return ["array", node.dtype.name, node.shape, node.boxed]
    if not all(type(key) in (str, int) for key in node.keys or ()):
        raise InputError(f"{node.path}: between machines, keys are strings or integers")
    kind = next((k for k, base in _KINDS.items() if issubclass(node.container, base)), "dict")
    return [kind, node.keys, [_describe(child) for child in node.children]]


def _read(part: Any, path: str, depth: int) -> Node:
    if part[0] == "array":
        _, dtype, shape, boxed = part
        if len(shape) > MAX_DEPTH or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("a shape is malformed")
        return Leaf(path, tuple(shape), DTYPES[dtype], bool(boxed))
    check_depth(depth)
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
    children = tuple(_read(x, child_path(path, key), depth + 1) for key, x in pairs)
    return Branch(path, container, keys, children)
