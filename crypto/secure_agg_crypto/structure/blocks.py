"""Walks tensors of any size a block at a time, so that nothing as large as they are is made."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from secure_agg_crypto.structure.tensors import Array

VALUES = 2**18
"""In a block. It is a multiple of 8."""
FEW = 1024
"""A tensor of so few numbers costs more to walk than to copy."""


def spans(length: int) -> Iterator[slice]:
    return (slice(start, min(start + VALUES, length)) for start in range(0, length, VALUES))


def flat(tensor: Any) -> Any:
    """A tensor's numbers in order, to be sliced. It needs only `size` and `flat`."""
    plain = isinstance(tensor, np.ndarray) and tensor.flags.c_contiguous
    return tensor.reshape(-1) if plain else tensor.flat


def of(tensors: Iterable[Any]) -> Iterator[Array]:
    """The tensors' numbers end to end, in the blocks that `spans` gives.

    Floats may be of several dtypes, and integers of one.
    """
    held, room = list[Array](), VALUES
    for tensor in tensors:
        if tensor.size < room and type(tensor) is np.ndarray:
            held.append(tensor)
            room -= tensor.size
            continue
        numbers, start = flat(tensor), 0
        while start < tensor.size:
            held.append(numbers[start : start + room])
            start, room = start + len(held[-1]), room - len(held[-1])
            if not room:
                yield _joined(held)
                held, room = [], VALUES
    if room < VALUES:
        yield _joined(held)


def peak(tensor: Any) -> float:
    """The size of the largest number, which is NaN if any is."""
    with np.errstate(invalid="ignore"):
        if tensor.size <= FEW and type(tensor) is np.ndarray and tensor.dtype.kind == "f":
            return float(np.abs(tensor).max(initial=0))
        found = [peaks(block, np.zeros(1, np.intp))[0] for block in of([tensor])]
    return float(np.max(found, initial=0))


def total(tensors: Iterable[Any]) -> int:
    """The exact sum of integers of one dtype, of which none is negative."""
    wide = (block.astype(np.uint64) for block in of(tensors))
    return sum((int((x >> 32).sum()) << 32) + int((x & 0xFFFFFFFF).sum()) for x in wide)


def peaks(numbers: Array, starts: Array) -> Array:
    """The same for each run of a flat array, of which none is empty."""
    if numbers.dtype.itemsize == 2 and numbers.dtype.kind not in "iu":
        # Short floats are slow to compare. Without its sign each is in the order of its bits.
        signed, unsigned = (np.maximum.reduceat(numbers.view(x), starts) for x in ("i2", "u2"))
        most = np.maximum(signed, (unsigned & 0x7FFF).view("i2"))
        return np.asarray(most.view(numbers.dtype).astype(np.float64))
    ends = [x.reduceat(numbers, starts).astype(np.float64) for x in (np.minimum, np.maximum)]
    return np.asarray(np.maximum(*map(np.abs, ends)))


def _joined(parts: list[Array]) -> Array:
    if len(parts) == 1:
        return parts[0].reshape(-1)
    mixed = len({part.dtype for part in parts}) > 1  # NumPy cannot join the two short floats.
    return np.concatenate(parts, axis=None, dtype=np.float64 if mixed else None)
