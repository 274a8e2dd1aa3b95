"""Keeps what is slow to build from a computation."""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import cachetools

T = TypeVar("T")


class Cache(Generic[T]):
    """The most recently used values, within a count and a total size. It is thread-safe.

    A value above the total size is kept too, in place of the others.
    """

    def __init__(self, max_count: int, max_bytes: float = math.inf) -> None:
        self._max_count = max_count
        self._entries: cachetools.LRUCache[Hashable, tuple[T, int]] = cachetools.LRUCache(
            max_bytes, getsizeof=lambda entry: min(entry[1], max_bytes)
        )
        self._lock = threading.Lock()
        self._build_lock = threading.Lock()

    def get(self, key: Hashable, build: Callable[[], T], size: int = 0) -> T:
        """Returns the key's value. One is built at a time, and kept ones do not wait for that."""
        if entry := self._find(key):
            return entry[0]
        with self._build_lock:  # The clients all ask for a new value at the same moment.
            if entry := self._find(key):
                return entry[0]
            value = build()
            with self._lock:
                self._entries[key] = value, size
                if len(self._entries) > self._max_count:
                    self._entries.popitem()
            return value

    def _find(self, key: Hashable) -> tuple[T, int] | None:
        with self._lock:
            return self._entries.get(key)
