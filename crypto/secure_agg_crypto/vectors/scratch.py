"""Buffers that grow with a model: in memory up to a budget, and past it in mapped files.

The system pages a mapped file in and out, so a party's private memory stays fixed. The files are in
the temporary folder and have no name, so only this user can reach them, and they go when their
arrays or the process do, even in a crash. Each holds a descriptor, so ask for a value's tensors
together.
"""

import contextlib
import errno
import logging
import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from secure_agg_crypto.errors import InputError

SMALL_BYTES = 8 * 2**20
"""A buffer up to this size is always in memory."""
BUDGET_BYTES = 200 * 2**20
"""For all the larger ones of a process."""
_LINE = 64
_MOST_KEPT, _MOST_KEPT_BYTES = 32, 2**31
_lock = threading.RLock()  # A finalizer can run while it is held.
_held = 0
_keepers = 0
_kept: list[NDArray[np.uint8]] = []
log = logging.getLogger("secure_agg")


def allocate(size: int, *, zeroed: bool = False, passing: bool = False) -> NDArray[np.uint8]:
    """Bytes that start on a cache line, so that no vector load straddles two.

    Their `base` has one cache line more. A `passing` buffer never reaches the caller of a round,
    and so can be used again.
    """
    raw = _reused(size + _LINE) if passing and size > SMALL_BYTES else None
    if raw is None:
        raw = _new(size + _LINE, zeroed)
    elif zeroed:
        raw.fill(0)
    if passing and size > SMALL_BYTES:
        raw = _lent(raw)
    return raw[-raw.ctypes.data % _LINE :][:size]


def spool(size: int) -> NDArray[np.uint8]:
    """A passing buffer that is in a file at any size. Without room, it raises `OSError`."""
    raw = _reused(size)
    return _lent(_mapped(size) if raw is None else raw)


@contextlib.contextmanager
def keeping() -> Iterator[None]:
    """In this block, passing buffers are kept for the next of their size. New pages are slow."""
    global _keepers
    with _lock:
        _keepers += 1
    try:
        yield
    finally:
        with _lock:
            _keepers -= 1
            if not _keepers:
                _kept.clear()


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
    if size > BUDGET_BYTES and size > (free := free_bytes() + sum(map(len, list(_kept)))):
        raise InputError(
            f"{purpose} needs about {size:,} bytes of temporary files, and "
            f"{tempfile.tempdir or 'TMPDIR'} has {free:,} free; make room there, or set TMPDIR to "
            "another disk"
        )


def _new(size: int, zeroed: bool) -> NDArray[np.uint8]:
    make = np.zeros if zeroed else np.empty
    if size - _LINE <= SMALL_BYTES:
        return make(size, np.uint8)
    with _lock:
        if _held + size - _LINE > BUDGET_BYTES:
            _kept[:] = [raw for raw in list(_kept) if not raw.flags.owndata]
        if _held + size - _LINE <= BUDGET_BYTES:
            raw = make(size, np.uint8)
            _count(size - _LINE)
            weakref.finalize(raw, _count, _LINE - size).atexit = False
            return raw
    try:
        return _mapped(size)
    except OSError as error:  # A sum may be under way, and must not be lost.
        log.warning(
            "%s bytes stay in memory, as %s cannot take them: %s; set TMPDIR to another disk",
            *(f"{size:,}", tempfile.tempdir or "TMPDIR", error.strerror),
        )
        return make(size, np.uint8)


def _count(size: int) -> None:
    global _held
    with _lock:
        _held += size


def _mapped(size: int) -> NDArray[np.uint8]:
    """Zeros. Their blocks are reserved, since a write to a full disk would end the process."""
    with tempfile.TemporaryFile() as file:
        if size > free_bytes():
            _kept.clear()
        if size > free_bytes():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.truncate(size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)


def _lent(raw: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The same bytes under a new owner, which ends with the last view of them."""
    owner = np.frombuffer(raw.data, np.uint8)
    weakref.finalize(owner, _keep, raw, os.getpid()).atexit = False
    return owner


def _keep(raw: NDArray[np.uint8], process: int) -> None:
    if _keepers and process == os.getpid():
        with _lock:
            _kept.append(raw)
            while len(_kept) > _MOST_KEPT or sum(map(len, _kept)) > _MOST_KEPT_BYTES:
                del _kept[0]


def _reused(size: int) -> NDArray[np.uint8] | None:
    with _lock:
        found = next((raw for raw in _kept[::-1] if len(raw) == size), None)
        _kept[:] = [raw for raw in list(_kept) if raw is not found]
        return found


def _forget() -> None:
    """A child shares its parent's files, and must not write to them."""
    global _lock
    _lock = threading.RLock()
    _kept.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
