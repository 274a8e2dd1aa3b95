"""Spreads work that releases the interpreter lock over the cores."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
_state = threading.local()


def cores() -> int:
    """The cores free for the caller: one inside `for_each`, whose threads hold the rest."""
    return 1 if getattr(_state, "busy", False) else all_cores()


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_to_one_core() -> None:
    """For a thread that is itself one of as many workers as there are cores."""
    _state.busy = True


def for_each(function: Callable[[T], None], items: Iterable[T], threads: int) -> None:
    """Calls `function` on each item. After a failure no more start, and the earliest is raised."""
    threads = min(threads, cores())
    if threads <= 1:
        for item in items:
            function(item)
        return
    pending = iter(list(enumerate(items)))
    failures: dict[int, BaseException] = {}

    def work() -> None:
        _state.busy = True
        position = -1
        try:
            while not failures and (entry := next(pending, None)) is not None:
                position = entry[0]
                function(entry[1])
        except BaseException as error:
            failures[position] = error
        finally:
            _state.busy = False

    helpers = []
    with contextlib.suppress(RuntimeError):  # If no more threads can start, fewer do the work.
        for _ in range(threads - 1):
            helper = threading.Thread(target=work, daemon=True)
            helper.start()
            helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[min(failures)]
