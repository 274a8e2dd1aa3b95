"""Long lists of single numbers, handled as arrays.

To callers, to peers and in the context hash, each number in a list is a tensor of its own. Here
the numbers of one dtype share a leaf, which gives the same vector at a fraction of the cost.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.containers import MAX_DEPTH
from secure_agg_crypto.structure.nodes import Branch, Leaf, Node, Reading, child_path
from secure_agg_crypto.structure.tensors import DTYPES, Array, is_float

MAX_TENSORS = 1_000_000
_WORTH_FOLDING = 256
_DTYPES = list(DTYPES.values())
CODES = {name: code for code, name in enumerate(DTYPES)}
_CODE_OF_TYPE: dict[type, int] = {dtype.type: code for code, dtype in enumerate(_DTYPES)}
_CODE_OF_TYPE |= {bool: CODES["bool"], int: CODES["int64"], float: CODES["float64"]}
_CASTABLE = np.array([[np.can_cast(a, b) for b in _DTYPES] for a in _DTYPES])


@dataclass(frozen=True)
class NumberList(Node):
    """A list or tuple of numbers, or of equally long ones, to any depth."""

    containers: tuple[Any, ...]
    shape: tuple[int, ...]
    codes: bytes
    """Each number's dtype, by its place in `DTYPES`."""

    @functools.cached_property
    def places(self) -> dict[int, Array]:
        """Where the numbers of each dtype are, in the order in which the dtypes first come."""
        codes = np.frombuffer(self.codes, np.uint8)
        return {code: np.flatnonzero(codes == code) for code in dict.fromkeys(self.codes)}

    def leaves(self) -> Iterator[Leaf]:
        for code, places in self.places.items():
            dtype = _DTYPES[code]
            path = self.path if len(self.places) == 1 else f"{self.path}[each {dtype.name}]"
            yield Listed(path, places.shape, dtype, whole=self, code=code)

    def collect(self, value: Any, reading: Reading) -> None:
        found = self.read(value)
        own = reading.any_float and len(self.places) == 1 and is_float(_DTYPES[self.codes[0]])
        if found is not None and own and all(is_float(_DTYPES[x]) for x in np.unique(found[1])):
            reading.arrays.append(_floats(found[0]))
        elif found is not None and _CASTABLE[found[1], np.frombuffer(self.codes, np.uint8)].all():
            reading.arrays += self._split(found[0])
        else:  # One number at a time, to convert or name it.
            singles = Reading(reading.lenient, own, notes=reading.notes)
            self.unfolded().collect(value, singles)
            numbers = [single[()] for single in singles.arrays]
            reading.arrays += [_floats(numbers)] if own else self._split(numbers)

    def build(self, arrays: Iterator[Array], labelled: bool) -> Any:
        flat = np.empty(len(self.codes), object)
        for places in self.places.values():
            flat[places] = np.fromiter(next(arrays), object, len(places))
        return self.nest(flat.tolist(), lambda container, members: container(members))

    def read(self, value: Any) -> tuple[list[Any], Array] | None:
        """A value's numbers and their codes, if it has this shape."""
        found = flattened(value)
        codes = _codes(found[2]) if found and found[1] == self.shape else None
        return (found[2], np.frombuffer(codes, np.uint8)) if found and codes else None

    def nest(self, flat: list[Any], make: Callable[[Any, list[Any]], Any]) -> Any:
        for container, size in zip(self.containers[::-1], self.shape[::-1], strict=True):
            flat = [make(container, flat[i : i + size]) for i in range(0, len(flat), size)]
        return flat[0]

    def paths(self) -> list[str]:
        paths = [self.path]
        for size in self.shape:
            paths = [f"{path}[{index}]" for path in paths for index in range(size)]
        return paths

    def unfolded(self) -> Node:
        codes = iter(self.codes)

        def node(path: str, level: int) -> Node:
            if level == len(self.shape):
                return Leaf(path, (), _DTYPES[next(codes)])
            children = (node(child_path(path, i), level + 1) for i in range(self.shape[level]))
            return Branch(path, self.containers[level], None, tuple(children))

        return node(self.path, 0)

    def _split(self, flat: list[Any]) -> list[Array]:
        if len(self.places) == 1:
            return [np.array(flat, _DTYPES[self.codes[0]])]
        items = np.fromiter(flat, object, len(flat))
        return [np.array(items[at].tolist(), _DTYPES[code]) for code, at in self.places.items()]


@dataclass(frozen=True, kw_only=True)
class Listed(Leaf):
    """The numbers of one dtype in a long list."""

    whole: NumberList = field(repr=False)
    code: int

    def paths(self) -> list[str]:
        return list(map(self.whole.paths().__getitem__, self.whole.places[self.code].tolist()))

    @property
    def each_shape(self) -> tuple[int, ...]:
        return ()


def fold(value: Any, path: str, depth: int) -> NumberList | None:
    """Describes a value, if it is a long list of numbers."""
    found = flattened(value, depth)
    codes = _codes(found[2]) if found else None
    return NumberList(path, found[0], found[1], codes) if found and codes else None


def _python_level(items: Sequence[Any]) -> tuple[Any, Sequence[Sequence[Any]]] | None:
    kind = type(items[0])
    return (kind, items) if kind in (list, tuple) and set(map(type, items)) == {kind} else None


def flattened(
    value: Any,
    depth: int = 0,
    open_level: Callable[[list[Any]], tuple[Any, Sequence[Sequence[Any]]] | None] = _python_level,
) -> tuple[tuple[Any, ...], tuple[int, ...], list[Any]] | None:
    """The containers, shape and innermost items of nested lists, if there are many and none is
    ragged. `open_level` gives the container and the members of each item, if all are alike.
    """
    containers, shape, items = list[Any](), list[int](), [value]
    while depth + len(shape) < MAX_DEPTH and (level := open_level(items)):
        sizes = set(map(len, level[1]))
        if len(sizes) != 1 or 0 in sizes:
            return None
        containers.append(level[0])
        shape.append(sizes.pop())
        check_count(math.prod(shape))
        items = list(itertools.chain.from_iterable(level[1]))
    return (tuple(containers), tuple(shape), items) if len(items) >= _WORTH_FOLDING else None


def check_count(tensors: int) -> None:
    if tensors > MAX_TENSORS:
        raise InputError(f"a value may hold {MAX_TENSORS} tensors; put numbers in arrays")


def _floats(numbers: list[Any]) -> Array:
    """In their own dtype, if they have just one."""
    kinds = set(map(type, numbers))
    return np.array(numbers, kinds.pop() if len(kinds) == 1 else np.float64)


def _codes(items: list[Any]) -> bytes | None:
    kinds = set(map(type, items))
    if not kinds <= _CODE_OF_TYPE.keys():
        return None
    if int in kinds and not all(-(2**63) <= x < 2**63 for x in items if type(x) is int):
        return None
    if len(kinds) == 1:
        return bytes([_CODE_OF_TYPE[kinds.pop()]]) * len(items)
    return bytes(map(_CODE_OF_TYPE.__getitem__, map(type, items)))
