"""The one reader of containers: mappings, lists, tuples, named tuples, and classes with fields."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from secure_agg_crypto.errors import InputError

MAX_DEPTH = 32


class Contents(NamedTuple):
    container: Any
    """The class that `fill` rebuilds: any mapping becomes a dict, and a list's subclass a list."""
    keys: tuple[Any, ...] | None
    """None for a list or a plain tuple."""
    members: Sequence[Any]

    def items(self) -> list[tuple[Any, Any]]:
        """Each member with its key, or with None."""
        return list(zip(self.keys or [None] * len(self.members), self.members, strict=True))


def contents(value: Any) -> Contents | None:
    """What a container holds. None for anything else."""
    kind = type(value)
    if isinstance(value, Mapping):
        ordered = isinstance(value, collections.OrderedDict)
        container = collections.OrderedDict if ordered else dict
        return Contents(container, tuple(value), list(value.values()))
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return Contents(kind, tuple(kind._fields), value)
    if isinstance(value, list | tuple):
        return Contents(list if isinstance(value, list) else tuple, None, value)
    if dataclasses.is_dataclass(kind):
        names = tuple(field.name for field in dataclasses.fields(kind))
    elif hasattr(kind, "__attrs_attrs__"):
        names = tuple(field.name for field in kind.__attrs_attrs__)
    else:
        return None
    return Contents(kind, names, [getattr(value, name) for name in names])


def fill(container: Any, keys: Sequence[Any] | None, members: Iterable[Any]) -> Any:
    """The inverse of `contents`."""
    if keys is None:
        return container(members)
    if issubclass(container, tuple):
        return container._make(members)
    if issubclass(container, dict):
        return container(zip(keys, members, strict=True))
    made = object.__new__(container)  # Its own checks are for one client's value, not for a sum.
    for name, member in zip(keys, members, strict=True):
        object.__setattr__(made, name, member)
    return made


def map_members(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """The same containers, with `function` applied to all that is no container."""
    if (found := contents(value)) is None:
        return function(value)
    check_depth(depth)
    members = [map_members(function, member, depth + 1) for member in found.members]
    return fill(found.container, found.keys, members)


def named_tuple(keys: Sequence[str]) -> Any:
    """Stands in for a named tuple's class that another party has."""
    return collections.namedtuple("Value", keys)


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise InputError(f"a value may nest {MAX_DEPTH} containers deep, and no more")
