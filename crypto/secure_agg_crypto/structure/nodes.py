"""The two basic parts of a structure: a tensor, and a container of other parts."""

import abc
import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.arena import Arena
from secure_agg_crypto.structure.coercion import coerced, with_gaps
from secure_agg_crypto.structure.containers import contents, fill, is_instance
from secure_agg_crypto.structure.tensors import DTYPES, Array, as_array, is_float

ROOT = "value"
_TABLES = "Series", "DataFrame"
TALLIES = collections.Counter, collections.defaultdict
"""Dicts whose keys follow from the data, as a table's labels do."""


def child_path(path: str, key: Any) -> str:
    """Paths name tensors in errors, and enter the context hash."""
    try:
        return f"{path}[{key!r}]"
    except ValueError:  # A number too long to write out.
        raise InputError(f"{path}: {shown(key)} cannot be a key") from None


@dataclass(repr=False)
class Reading:
    """One value on its way to being a list of arrays."""

    lenient: bool = False
    """Whether every value of the right structure is made to fit. Under privacy a refusal that
    depends on the data would be an answer without noise."""
    any_float: bool = False
    """Whether a float tensor keeps a float dtype of its own, for an encoding that takes any."""
    arrays: list[Array] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was dropped or changed. They are for the value's owner alone."""
    arena: Arena = field(default_factory=Arena)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def widened(self, array: Array, dtype: np.dtype[Any]) -> Array:
        """For a dtype that holds all of the array's values."""
        return array if array.dtype == dtype else self.arena.copy(array, dtype)

    def converted(self, array: Array, leaf: "Leaf") -> Array:
        """Leniently, the nearest values in the leaf's dtype. What is no number becomes zero."""
        made, changes = self.arena.empty(array.shape, leaf.dtype), dict[str, None]()
        numbers, out = blocks.flat(array), made.reshape(-1)
        for span in blocks.spans(array.size):
            out[span], found = coerced(numbers[span], leaf.dtype)
            changes |= dict.fromkeys(found)
        self.notes += [f"{leaf.path}: {change}" for change in changes]
        return made


@dataclass(frozen=True)
class Node(abc.ABC):
    path: str

    @abc.abstractmethod
    def leaves(self) -> Iterator["Leaf"]: ...

    @abc.abstractmethod
    def collect(self, value: Any, reading: Reading) -> None:
        """Checks a value against this part, and gives the reading an array for each leaf."""

    @abc.abstractmethod
    def build(self, arrays: Iterator[Array], labelled: bool) -> Any:
        """The inverse of `collect`. If `labelled`, tables come back as pandas objects."""

    def walk(self) -> Iterator["Node"]:
        yield self


@dataclass(frozen=True)
class Leaf(Node):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    boxed: bool = False
    """Whether a single number stays in an array of no dimensions."""

    def leaves(self) -> Iterator["Leaf"]:
        yield self

    def paths(self) -> list[str]:
        """Those of the tensors that it holds, as peers count them."""
        return [self.path]

    @property
    def each_shape(self) -> tuple[int, ...]:
        return self.shape

    def collect(self, value: Any, reading: Reading) -> None:
        fits = type(value) is np.ndarray and value.dtype is self.dtype and value.shape == self.shape
        reading.arrays.append(value if fits else self.conform(value, reading))

    def build(self, arrays: Iterator[Array], labelled: bool) -> Any:
        array = next(arrays)
        return array if array.ndim or self.boxed else array[()]

    def conform(self, value: Any, reading: Reading) -> Array:
        lenient = reading.lenient and not isinstance(value, Mapping)
        array = with_gaps(value, self.path) if lenient else as_array(value, self.path)
        if array.shape != self.shape:
            fault = f"{self.path}: expected the shape {self.shape}, found {array.shape}"
            if not (lenient and any(is_instance(value, "pandas", name) for name in _TABLES)):
                raise InputError(fault)
            reading.note(f"{fault}, so it counts as zeros")  # Its rows follow from the data.
            return np.zeros(self.shape, self.dtype)
        if array.dtype.name in DTYPES:
            if reading.any_float and is_float(array.dtype) and is_float(self.dtype):
                return reading.widened(array, DTYPES[array.dtype.name])
            if np.can_cast(array.dtype, self.dtype):
                return reading.widened(array, self.dtype)
        if lenient:
            return reading.converted(array, self)
        # A Python number has no dtype of its own, so it may take any that holds it exactly.
        if type(value) in (int, float) and (is_float(self.dtype) or not is_float(array.dtype)):
            with np.errstate(all="ignore"):
                converted = array.astype(self.dtype)
            if converted.item() == value:
                return converted
        raise InputTypeError(
            f"{self.path}: expected {self.dtype.name}, found {array.dtype.name}; give every "
            "client's value the same dtype, or give the dtypes with like="
        )


@dataclass(frozen=True)
class Branch(Node):
    container: Any
    keys: tuple[Any, ...] | None
    """None for a list or a plain tuple."""
    children: tuple[Node, ...]

    def items(self) -> Iterator[tuple[Any, Node]]:
        """Each child with its key or index."""
        return zip(self.keys or range(len(self.children)), self.children, strict=True)

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self) -> Iterator[Leaf]:
        for child in self.children:
            yield from child.leaves()

    def collect(self, value: Any, reading: Reading) -> None:
        if reading.lenient and self.keys is not None and isinstance(value, TALLIES):
            self._collect_tally(value, reading)
            return
        for child, member in zip(self.children, self.members_of(value), strict=True):
            child.collect(member, reading)

    def _collect_tally(self, tally: Mapping[Any, Any], reading: Reading) -> None:
        if unknown := len(tally.keys() - set(self.keys or ())):
            reading.note(f"{self.path}: {unknown} of its keys are unknown, and so are dropped")
        for key, child in self.items():
            if key in tally:
                child.collect(tally[key], reading)
            else:
                reading.arrays += [np.zeros(leaf.shape, leaf.dtype) for leaf in child.leaves()]

    def build(self, arrays: Iterator[Array], labelled: bool) -> Any:
        return fill(self.container, self.keys, [x.build(arrays, labelled) for x in self.children])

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
                raise InputError(f"{self.path}: the key {shown(unknown[0])} is not expected")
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


@dataclass(frozen=True)
class Constant(Node):
    """Text, bytes or None in a broadcast. It travels in the description, and is no tensor."""

    value: str | bytes | None

    def leaves(self) -> Iterator[Leaf]:
        yield from ()

    def collect(self, value: Any, reading: Reading) -> None:
        pass

    def build(self, arrays: Iterator[Array], labelled: bool) -> Any:
        return self.value
