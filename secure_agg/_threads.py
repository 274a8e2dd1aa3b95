"""Starts threads, in which asyncio can await a blocking call, or a blocking call a coroutine."""

import asyncio
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from secure_agg_crypto.errors import SecureAggError

T = TypeVar("T")


def start_thread(work: Callable[[], None], *, daemon: bool = True) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=daemon)
    try:
        thread.start()
    except RuntimeError as error:
        remedy = "check the limits on threads and memory"
        if not threading.main_thread().is_alive() and (3, 12) <= sys.version_info < (3, 12, 3):
            remedy = "keep the main thread alive, or use Python 3.12.3 or later"
        raise SecureAggError(f"Python could not start a thread ({error}); {remedy}") from None
    return thread


async def in_thread(work: Callable[[], T], stop: Callable[[], None]) -> T:
    """On cancellation, calls `stop` and waits for `work` to notice."""
    task = asyncio.ensure_future(_own_thread(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await _own_thread(stop)
        with contextlib.suppress(Exception):
            await task
        raise


def wait_for(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs `work` on a loop of its own, in another thread, since this one may have a loop."""
    variables = contextvars.copy_context()

    def run() -> T:
        # In notebooks, nest_asyncio replaces asyncio.run with one that leaves its loop open.
        with asyncio.Runner() as runner:
            try:
                return runner.run(work(), context=variables)
            except asyncio.CancelledError as error:  # It would cancel the caller's own task.
                raise CancelledError(*error.args) from error

    return _started(run, daemon=True).result()


async def _own_thread(work: Callable[[], T]) -> T:
    # Parties wait for one another, so a shared pool that filled up would never drain.
    # Nor can any pool be used once the main thread has ended.
    return await asyncio.wrap_future(_started(work, daemon=False))


def _started(work: Callable[[], T], *, daemon: bool) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    start_thread(run, daemon=daemon)
    return future
