"""Buffers that grow with a model: in memory up to a budget, and past it in mapped files.

The system pages a mapped file in and out, so a party's private memory stays fixed. The files are in
the temporary folder and have no name, so only this user can reach them, and they go when their
arrays or the process do, even in a crash. Each holds a descriptor, so ask for a value's tensors
together.
"""

import logging
import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from secure_agg_crypto.errors import InputError

SMALL_BYTES = 8 * 2**20
"""A buffer up to this size is always in memory."""
BUDGET_BYTES = 200 * 2**20
"""For all the larger ones of a process."""
_LINE = 64
_lock = threading.RLock()  # A finalizer can run while it is held.
_held = 0
log = logging.getLogger("secure_agg")


def allocate(size: int, *, zeroed: bool = False) -> NDArray[np.uint8]:
    """Bytes that start on a cache line, so that no vector load straddles two.

    Their `base` has one cache line more.
    """
    counted = size > SMALL_BYTES and _take(size)
    raw = _mapped(size + _LINE) if size > SMALL_BYTES and not counted else None
    if raw is None:
        try:
            raw = (np.zeros if zeroed else np.empty)(size + _LINE, np.uint8)
        finally:
            if counted and raw is None:
                _take(-size)
        if counted:
            weakref.finalize(raw, _take, -size).atexit = False
    return raw[-raw.ctypes.data % _LINE :][:size]


def starts_of(sizes: Iterable[int]) -> list[int]:
    """Where buffers start if each follows the last on a cache line, and where the next would."""
    starts = [0]
    for size in sizes:
        starts.append(starts[-1] + size + -size % _LINE)
    return starts


def arrays(forms: Iterable[tuple[tuple[int, ...], DTypeLike]]) -> list[NDArray[Any]]:
    """An unfilled array for each shape and dtype."""
    typed = [(shape, np.dtype(dtype)) for shape, dtype in forms]
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in typed]
    if sum(sizes) <= SMALL_BYTES:
        return [np.empty(shape, dtype) for shape, dtype in typed]
    *starts, end = starts_of(sizes)
    raw = allocate(end)
    return [
        raw[start : start + size].view(dtype).reshape(shape)
        for (shape, dtype), start, size in zip(typed, starts, sizes, strict=True)
    ]


def copies(originals: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    if sum(array.nbytes for array in originals) <= SMALL_BYTES:
        return [array.copy() for array in originals]
    made = arrays((array.shape, array.dtype) for array in originals)
    for copy, array in zip(made, originals, strict=True):
        np.copyto(copy, array)
    return made


def joined(buffers: Iterable[bytes | memoryview], size: int | None = None) -> bytes | memoryview:
    """Like `b"".join`. Given their `size` together, it takes the buffers one at a time."""
    if size is None:
        buffers = list(buffers)
        size = sum(map(len, buffers))
    if size <= SMALL_BYTES:
        return b"".join(buffers)
    whole, end = allocate(size).data, 0
    for buffer in buffers:
        start, end = end, end + len(buffer)
        whole[start:end] = buffer
    return whole[:end].toreadonly()


def free_bytes() -> int:
    try:
        return shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:
        return 0


def check_room(size: int, purpose: str = "this round") -> None:
    """Refuses work whose buffers would come to `size` bytes, if the disk cannot hold them."""
    if size > BUDGET_BYTES and size > (free := free_bytes()):
        raise InputError(
            f"{purpose} needs about {size:,} bytes of temporary files, and "
            f"{tempfile.tempdir or 'TMPDIR'} has {free:,} free; make room there, or set TMPDIR to "
            "another disk"
        )


def _take(size: int) -> bool:
    global _held
    with _lock:
        fits = size < 0 or _held + size <= BUDGET_BYTES
        _held += size * fits
        return fits


def _mapped(size: int) -> NDArray[np.uint8] | None:
    """Zeros. Their blocks are reserved, since a write to a full disk would end the process."""
    try:
        if size > free_bytes():
            raise OSError(None, "there is no room")
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.truncate(size)
            return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
    except OSError as error:  # A sum may be under way, and must not be lost.
        log.warning(
            "%s bytes stay in memory, as %s cannot take them: %s; set TMPDIR to another disk",
            *(f"{size:,}", tempfile.tempdir or "TMPDIR", error.strerror),
        )
        return None
