"""The simulated clients' values, loaded one at a time."""

import copy
import threading
from collections.abc import Container, Iterator, Sequence
from typing import Any

from secure_agg_crypto.encoding.containers import map_members
from secure_agg_crypto.errors import InputError


class ClientInputs:
    """Anything with a length and integer indices. An entry that is callable loads the value."""

    def __init__(self, source: Any, count: int | None = None) -> None:
        self._source = source
        self.count = len(source) if count is None else count

    def load(self, client: int) -> Any:
        entry = self._source[client]
        return entry() if callable(entry) else entry

    def at_hand(self, client: int) -> Any:
        """A client's value if it is in memory, and otherwise None."""
        if not isinstance(self._source, list | tuple) or client >= self.count:
            return None
        return None if callable(entry := self._source[client]) else entry

    def shard(self, clients: Sequence[int]) -> "ClientInputs":
        if isinstance(self._source, ReadOnce):
            raise InputError("an iterator cannot be spread over workers; give a list of loaders")
        if isinstance(self._source, list | tuple) or hasattr(self._source, "__array__"):
            return ClientInputs({client: self._source[client] for client in clients}, self.count)
        return self


def snapshot(value: Any) -> Any:
    """Copies an iterator's item, since a generator may refill one buffer for every client."""

    def copied(part: Any) -> Any:
        part = part.detach() if hasattr(part, "detach") else part
        return part if callable(part) else copy.deepcopy(part)

    return value if callable(value) else map_members(copied, value)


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
