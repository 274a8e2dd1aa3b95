"""The form of a client's value: its containers, and each tensor's shape and dtype."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.containers import check_depth, contents, fill
from secure_agg_crypto.encoding.tensors import Array, as_array, is_float
from secure_agg_crypto.errors import InputError, InputTypeError

MAX_TENSORS = 1_000_000
ROOT = "value"


@dataclass(frozen=True)
class Leaf:
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    boxed: bool = False
    """Whether a single number stays in an array of no dimensions."""


@dataclass(frozen=True)
class Branch:
    path: str
    container: Any
    keys: tuple[Any, ...] | None
    """None for a list or a plain tuple."""
    children: tuple["Node", ...]

    def items(self) -> Iterator[tuple[Any, "Node"]]:
        """Each child with its key or index."""
        return zip(self.keys or range(len(self.children)), self.children, strict=True)

    def members_of(self, value: Any, *, partial: bool = False) -> Sequence[Any]:
        """A container's members in this branch's order. If `partial`, a missing key gives None."""
        found = contents(value)
        if found and self.keys is not None and found.keys is not None:
            if found.keys == self.keys:
                return found.members
            by_key, known = dict(found.items()), set(self.keys)
            if not partial and (missing := [key for key in self.keys if key not in by_key]):
                raise InputError(f"{self.path}: the key {missing[0]!r} is missing")
            if unknown := [key for key in by_key if key not in known]:
                raise InputError(f"{self.path}: the key {unknown[0]!r} is not expected")
            return [by_key.get(key) for key in self.keys]
        if not isinstance(value, list | tuple) or not issubclass(self.container, list | tuple):
            raise InputTypeError(
                f"{self.path}: expected a {self.container.__name__}, found {type(value).__name__}"
            )
        if len(value) != len(self.children):
            raise InputError(
                f"{self.path}: expected {len(self.children)} items, found {len(value)}"
            )
        return value


Node = Branch | Leaf


def child_path(path: str, key: Any) -> str:
    """Paths name tensors in errors, and enter the context hash."""
    return f"{path}[{key!r}]"


class Structure:
    """Matches values to one form, and puts results back into it. It holds no value."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.leaves = list(leaves_of(root))
        if len(self.leaves) > MAX_TENSORS:
            raise InputError(f"a value may hold {MAX_TENSORS} tensors; put numbers in arrays")

    @classmethod
    def of(cls, value: Any) -> "Structure":
        return value if isinstance(value, Structure) else cls(_describe(value, ROOT, 0))

    def flatten(self, value: Any) -> list[Array]:
        """Checks a value against this form, and lists its arrays."""
        arrays: list[Array] = []
        _collect([self.root], [value], arrays)
        return arrays

    def unflatten(self, arrays: Sequence[Array]) -> Any:
        remaining = iter(arrays)

        def build(node: Node) -> Any:
            if isinstance(node, Branch):
                return fill(node.container, node.keys, [build(child) for child in node.children])
            array = next(remaining)
            return array if array.ndim or node.boxed else array[()]

        return build(self.root)


def leaves_of(node: Node) -> Iterator[Leaf]:
    if isinstance(node, Leaf):
        yield node
    else:
        for child in node.children:
            yield from leaves_of(child)


def _describe(value: Any, path: str, depth: int) -> Node:
    if (found := contents(value)) is None:
        array = as_array(value, path)
        return Leaf(path, array.shape, array.dtype, not array.ndim and not np.isscalar(value))
    check_depth(depth)
    pairs = zip(found.keys or range(len(found.members)), found.members, strict=True)
    children = tuple(_describe(x, child_path(path, key), depth + 1) for key, x in pairs)
    return Branch(path, found.container, found.keys, children)


def _collect(nodes: Sequence[Node], parts: Sequence[Any], arrays: list[Array]) -> None:
    for node, part in zip(nodes, parts, strict=True):
        if isinstance(node, Branch):
            _collect(node.children, node.members_of(part), arrays)
        elif type(part) is np.ndarray and part.dtype is node.dtype and part.shape == node.shape:
            arrays.append(part)
        else:
            arrays.append(_conform(node, part))


def _conform(leaf: Leaf, value: Any) -> Array:
    array = as_array(value, leaf.path)
    if array.shape != leaf.shape:
        raise InputError(f"{leaf.path}: expected the shape {leaf.shape}, found {array.shape}")
    if np.can_cast(array.dtype, leaf.dtype):
        return array.astype(leaf.dtype, copy=False)
    # A Python number has no dtype of its own, so it may take any that holds it exactly.
    if type(value) in (int, float):
        with np.errstate(all="ignore"):
            converted = array.astype(leaf.dtype)
        if converted.item() == value and (type(value) is int or is_float(leaf.dtype)):
            return converted
    raise InputTypeError(
        f"{leaf.path}: expected {leaf.dtype.name}, found {array.dtype.name}; give every client's "
        "value the same dtype"
    )
