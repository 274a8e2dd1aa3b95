"""Nested dicts, lists and tuples of arrays: their form, and matching a value to it."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from secure_agg_crypto.encoding.codec import Array, Leaf
from secure_agg_crypto.errors import InputError, InputTypeError

MAX_DEPTH = 32
MAX_TENSORS = 1_000_000
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FLOATS = ["float16", np.dtype(ml_dtypes.bfloat16).name, "float32", "float64"]
DTYPES = {name: np.dtype(name) for name in ["bool", *_INTEGERS, *_FLOATS]}


@dataclass(frozen=True)
class _Branch:
    path: str
    container: Any
    keys: tuple[Any, ...] | None
    """None for a list or a plain tuple."""
    children: tuple["_Branch | Leaf", ...]


class Structure:
    """The form of one client's value: its containers, and each tensor's shape and dtype."""

    def __init__(self, root: _Branch | Leaf, zero_dimensional: frozenset[str]) -> None:
        self._root = root
        self._zero_dimensional = zero_dimensional
        self.leaves = list(_leaves(root))
        if len(self.leaves) > MAX_TENSORS:
            raise InputError(f"a value may hold {MAX_TENSORS} tensors; put numbers in arrays")

    @classmethod
    def of(cls, value: Any, who: str) -> "Structure":
        zero_dimensional: set[str] = set()

        def describe(part: Any, path: str, depth: int) -> _Branch | Leaf:
            if not isinstance(part, Mapping | list | tuple):
                array = as_array(part, f"{who}, {path}")
                if not array.ndim and not np.isscalar(part):
                    zero_dimensional.add(path)
                return Leaf(path, array.shape, array.dtype)
            _check_depth(depth)
            keys = tuple(part) if isinstance(part, Mapping) else getattr(part, "_fields", None)
            members = part.values() if isinstance(part, Mapping) else part
            pairs = zip(keys or range(len(part)), members, strict=True)
            children = tuple(describe(x, f"{path}[{key!r}]", depth + 1) for key, x in pairs)
            return _Branch(path, _container(part), keys, children)

        root = describe(value, "value", 0)
        return cls(root, frozenset(zero_dimensional))

    def flatten(self, value: Any, who: str) -> list[Array]:
        """Checks a value against this form, and lists its arrays."""
        arrays: list[Array] = []
        _collect([self._root], [value], who, arrays)
        return arrays

    def unflatten(self, arrays: Sequence[Array]) -> Any:
        remaining = iter(arrays)

        def build(node: _Branch | Leaf) -> Any:
            if isinstance(node, Leaf):
                array = next(remaining)
                return array if array.ndim or node.path in self._zero_dimensional else array[()]
            members = [build(child) for child in node.children]
            if node.keys is None:
                return node.container(members)
            if issubclass(node.container, tuple):
                return node.container._make(members)
            return node.container(zip(node.keys, members, strict=True))

        return build(self._root)

    def spread(self, bound: Any, name: str, applies: Sequence[bool]) -> list[Any]:
        """Gives each tensor its bound or None. A bound over a container skips unsuited tensors."""
        suited = iter(applies)

        def walk(node: _Branch | Leaf, part: Any, own: bool) -> Iterator[Any]:
            if isinstance(part, np.ndarray):
                part = part.tolist()
            nested = isinstance(part, Mapping | list | tuple)
            if isinstance(node, Leaf):
                if nested:
                    raise InputError(f"{name} for {node.path} must be one number")
                yield part if next(suited) or own else None
                return
            parts = _members(node, part, name, partial=True) if nested else None
            for index, child in enumerate(node.children):
                yield from walk(child, part if parts is None else parts[index], nested)

        return list(walk(self._root, bound, False))

    def to_json(self) -> Any:
        def describe(node: _Branch | Leaf) -> Any:
            if isinstance(node, Leaf):
                return ["array", node.dtype.name, node.shape, node.path in self._zero_dimensional]
            if not all(type(key) in (str, int) for key in node.keys or ()):
                raise InputError(f"{node.path}: between machines, keys are strings or integers")
            kinds = {"tuple": tuple, "list": list, "dict": dict}
            kind = next(k for k, base in kinds.items() if issubclass(node.container, base))
            return [kind, node.keys, [describe(child) for child in node.children]]

        return describe(self._root)

    @classmethod
    def from_json(cls, described: Any) -> "Structure":
        """Reads a peer's description. Raises `ValueError`, `TypeError` or `KeyError`."""
        zero_dimensional: set[str] = set()

        def read(part: Any, path: str, depth: int) -> _Branch | Leaf:
            if part[0] == "array":
                _, dtype, shape, is_array = part
                if len(shape) > MAX_DEPTH or not all(type(n) is int and n >= 0 for n in shape):
                    raise ValueError("a shape is malformed")
                zero_dimensional.update([path] if is_array else [])
                return Leaf(path, tuple(shape), DTYPES[dtype])
            _check_depth(depth)
            kind, keys, members = part
            container: Any = {"tuple": tuple, "list": list, "dict": dict}[kind]
            if kind == "dict" or (kind == "tuple" and keys is not None):
                keys = tuple(keys)
                if len(set(keys)) != len(keys) or any(type(k) not in (str, int) for k in keys):
                    raise ValueError("the keys are malformed")
                container = dict if kind == "dict" else collections.namedtuple("Value", keys)
            else:
                keys = None
            pairs = zip(range(len(members)) if keys is None else keys, members, strict=True)
            children = tuple(read(x, f"{path}[{key!r}]", depth + 1) for key, x in pairs)
            return _Branch(path, container, keys, children)

        root = read(described, "value", 0)
        return cls(root, frozenset(zero_dimensional))


def as_array(value: Any, where: str) -> Array:
    """Views a number or any framework's tensor as an array of a supported dtype."""
    if isinstance(value, np.ma.MaskedArray):
        raise InputTypeError(f"{where}: a masked array has no agreed sum; fill it first")
    try:
        array = np.asarray(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InputTypeError(
            f"{where}: NumPy cannot view this {type(value).__name__}; move it to the CPU, or "
            "convert its dtype"
        ) from None
    if array.dtype.name not in DTYPES:
        found = type(value).__name__ if array.dtype.kind in "OUS" else array.dtype.name
        raise InputTypeError(
            f"{where}: expected booleans, or integers or floats of up to 64 bits, found {found}"
        )
    return array.astype(DTYPES[array.dtype.name], copy=False)


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise InputError(f"a value may nest {MAX_DEPTH} containers deep, and no more")


def _container(part: Any) -> Any:
    if hasattr(part, "_fields") or isinstance(part, collections.OrderedDict):
        return type(part) if isinstance(part, tuple) else collections.OrderedDict
    return dict if isinstance(part, Mapping) else list if isinstance(part, list) else tuple


def _leaves(node: _Branch | Leaf) -> Iterator[Leaf]:
    if isinstance(node, Leaf):
        yield node
    else:
        for child in node.children:
            yield from _leaves(child)


def _members(node: _Branch, value: Any, who: str, *, partial: bool = False) -> Sequence[Any]:
    """A container's members in the branch's order. If `partial`, a missing key gives None."""
    where = f"{who}, {node.path}"
    if node.keys is not None and hasattr(value, "_asdict"):
        value = value._asdict()
    if node.keys is not None and isinstance(value, Mapping):
        if tuple(value) == node.keys:
            return list(value.values())
        if not partial and (missing := [key for key in node.keys if key not in value]):
            raise InputError(f"{where}: the key {missing[0]!r} is missing")
        known = set(node.keys)
        if unknown := [key for key in value if key not in known]:
            raise InputError(f"{where}: the key {unknown[0]!r} is not expected")
        return [value.get(key) for key in node.keys]
    if not isinstance(value, list | tuple) or issubclass(node.container, dict):
        raise InputTypeError(
            f"{where}: expected a {node.container.__name__}, found {type(value).__name__}"
        )
    if len(value) != len(node.children):
        raise InputError(f"{where}: expected {len(node.children)} items, found {len(value)}")
    return value


def _collect(
    nodes: Sequence[_Branch | Leaf], parts: Sequence[Any], who: str, arrays: list[Array]
) -> None:
    for node, part in zip(nodes, parts, strict=True):
        if isinstance(node, _Branch):
            _collect(node.children, _members(node, part, who), who, arrays)
        elif type(part) is np.ndarray and part.dtype is node.dtype and part.shape == node.shape:
            arrays.append(part)
        else:
            arrays.append(_conform(node, part, f"{who}, {node.path}"))


def _conform(leaf: Leaf, value: Any, where: str) -> Array:
    array = as_array(value, where)
    if array.shape != leaf.shape:
        raise InputError(f"{where}: expected the shape {leaf.shape}, found {array.shape}")
    if np.can_cast(array.dtype, leaf.dtype):
        return array.astype(leaf.dtype, copy=False)
    # A Python number has no dtype of its own, so it may take any that holds it exactly.
    if type(value) in (int, float):
        with np.errstate(all="ignore"):
            converted = array.astype(leaf.dtype)
        if converted.item() == value and (type(value) is int or leaf.dtype.kind not in "biu"):
            return converted
    raise InputTypeError(
        f"{where}: expected {leaf.dtype.name}, found {array.dtype.name}; give every client's "
        "value the same dtype"
    )
