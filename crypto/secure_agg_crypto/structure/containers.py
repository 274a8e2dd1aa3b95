"""The one reader of containers: mappings, lists, tuples, named tuples, and classes with fields."""

import collections
import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from secure_agg_crypto.errors import InputError, InputTypeError

MAX_DEPTH = 32
_NUMBERS = {bool, int, float}
_MODELS = [
    ("torch.nn", "Module", "model.state_dict()"),
    ("keras", "Layer", "model.get_weights()"),
    ("tf_keras.layers", "Layer", "model.get_weights()"),
]
_HOLDS_ITSELF = "a container contains itself, so it would nest without end"
_Made = TypeVar("_Made")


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
    """What a container holds. None for anything else, but a model is refused."""
    if type(value) in _NUMBERS or is_scipy_sparse(value):
        return None
    refuse_model(value)
    found = _contents(value)
    if found is not None and id(value) in map(id, found.members):
        raise InputError(_HOLDS_ITSELF)
    return found


def _contents(value: Any) -> Contents | None:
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


class Walk(Generic[_Made]):
    """One descent into nested containers. It reads each once, however often it is held."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._done: dict[int, tuple[Any, _Made]] = {}  # Holding a container keeps its id its own.

    def enter(self, container: Any, read: Callable[[Any], _Made]) -> _Made:
        key = id(container)
        if key in self._open:
            raise InputError(_HOLDS_ITSELF)
        if key not in self._done:
            check_depth(len(self._open))
            self._open.add(key)
            self._done[key] = container, read(container)
            self._open.remove(key)
        return self._done[key][1]


def map_members(function: Callable[[Any], Any], value: Any, *, keeps_numbers: bool = False) -> Any:
    """The same containers, with `function` applied to all that is no container.

    If it `keeps_numbers` as they are, a list of Python's numbers is copied in one step.
    """
    walk = Walk[Any]()

    def mapped(part: Any) -> Any:
        if keeps_numbers and type(part) in (list, tuple) and set(map(type, part)) <= _NUMBERS:
            return part[:]
        if (found := contents(part)) is None:
            return function(part)
        return walk.enter(
            part, lambda _: fill(found.container, found.keys, map(mapped, found.members))
        )

    return mapped(value)


def refuse_cycles(value: Any) -> None:
    """For a reader that would otherwise go round a cycle until it reached a limit."""
    map_members(lambda part: part, value, keeps_numbers=True)


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional package, without importing that."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def is_scipy_sparse(value: Any) -> bool:
    """One kind of these is a dict, whose keys are the places of its entries."""
    return "scipy.sparse" in sys.modules and any(
        is_instance(value, "scipy.sparse", name) for name in ("sparray", "spmatrix")
    )


def model_advice(value: Any) -> str | None:
    """What to pass in place of a model. None for anything else."""
    if not callable(value):
        return None
    return next(
        (advice for module, name, advice in _MODELS if is_instance(value, module, name)), None
    )


def refuse_model(value: Any, path: str = "") -> None:
    """A model can be called, and often indexed, so it would pass for a loader or a list."""
    if advice := model_advice(value):
        raise InputTypeError(
            f"{path}{path and ': '}expected tensors, found the model {type(value).__name__}; "
            f"pass {advice}"
        )


def named_tuple(keys: Sequence[str]) -> Any:
    """Stands in for a named tuple's class that another party has."""
    return collections.namedtuple("Value", keys)


def check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise InputError(
            f"a value may nest {MAX_DEPTH} containers deep, and no more; check that none contains "
            "itself"
        )
