"""Tells whoever watches how far long work has come. Only the command line watches."""

import contextlib
from collections.abc import Callable, Iterator

Advance = Callable[[int], None]
Watcher = Callable[[str, int], contextlib.AbstractContextManager[Advance]]
"""Takes the work's name and its total. Any thread may call it, and several at once."""
LEAST_TOTAL = 2**24
_watchers: list[Watcher] = []


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def bar(name: str, total: int) -> contextlib.AbstractContextManager[Advance]:
    """Gives a function to call with each amount done, in values or in bytes."""
    if total >= LEAST_TOTAL and (watchers := _watchers[-1:]):
        return watchers[0](name, total)
    return contextlib.nullcontext(_ignore)


def _ignore(_: int) -> None:
    pass
