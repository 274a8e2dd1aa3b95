"""The simulated clients' values, loaded one at a time."""

import copy
import inspect
import threading
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.structure.containers import map_members, model_advice, refuse_model
from secure_agg_crypto.structure.labels import axes_of
from secure_agg_crypto.structure.tensors import as_array, refuse_table


class ClientInputs:
    """Anything with a length and integer indices. An entry that is a function loads the value."""

    def __init__(self, source: Any, count: int | None = None) -> None:
        refuse_model(source, "the list of clients")
        refuse_table(source, "the list of clients")
        self._source = source
        self.count = len(source) if count is None else count

    def load(self, client: int) -> Any:
        entry = self._source[client]
        if not is_loader(entry):
            return entry
        try:
            return entry()
        except TypeError:
            if not _needs_arguments(entry):
                raise
        raise InputTypeError(
            f"a client's value is a {type(entry).__name__} that needs arguments; pass its tensors, "
            "or a function that loads them with no arguments"
        )

    def at_hand(self, client: int) -> Any:
        """A client's value if it is in memory, and otherwise None."""
        if not isinstance(self._source, list | tuple) or client >= self.count:
            return None
        return None if is_loader(entry := self._source[client]) else entry

    def shard(self, clients: Sequence[int]) -> "ClientInputs":
        if isinstance(self._source, ReadOnce):
            raise InputError("an iterator cannot be spread over workers; give a list of loaders")
        if isinstance(self._source, list | tuple) or hasattr(self._source, "__array__"):
            return ClientInputs({client: self._source[client] for client in clients}, self.count)
        return self


def is_loader(entry: Any) -> bool:
    return callable(entry) and model_advice(entry) is None


def _needs_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # Some built-in functions have no signature.
        pass
    return False


def snapshot(value: Any) -> Any:
    """Copies an iterator's item, since a generator may refill one buffer for every client."""
    return value if callable(value) else map_members(_copied, value, keeps_numbers=True)


def _copied(part: Any) -> Any:
    if isinstance(part, int | float | np.generic):
        return part
    if axes_of(part):
        return copy.deepcopy(part)
    try:
        return as_array(part, "").copy()
    except InputError:  # It is refused under its client's name when it is read.
        return part


class ReadOnce:
    """Indexes an iterator that is read once, in nearly rising order."""

    def __init__(self, values: Iterator[Any], count: int, unused: Container[int]) -> None:
        self._values = values
        self._count = count
        self._unused = unused
        self._position = 0
        self._ahead: dict[int, Any] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, client: int) -> Any:
        with self._lock:
            self._read(client + 1)
            return self._ahead.pop(client)

    def check_finished(self) -> None:
        self._read(self._count)
        if next(self._values, self) is not self:
            raise InputError(f"values has more entries than num_clients, {self._count}")

    def _read(self, count: int) -> None:
        while self._position < count:
            value = next(self._values, self)
            if value is self:
                raise InputError(f"values has {self._position} entries, not {self._count}")
            if self._position not in self._unused:
                self._ahead[self._position] = snapshot(value)
            self._position += 1
