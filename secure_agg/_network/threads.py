"""Runs a party's blocking call for asyncio."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
    pool = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, work)
    finally:
        pool.shutdown(wait=False)
