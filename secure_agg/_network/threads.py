"""Runs a party's blocking call for asyncio."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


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


async def _own_thread(work: Callable[[], T]) -> T:
    # Parties wait for one another, so a shared pool that filled up would never drain.
    # Nor can any pool be used once the main thread has ended.
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=False).start()
    return await asyncio.wrap_future(future)
