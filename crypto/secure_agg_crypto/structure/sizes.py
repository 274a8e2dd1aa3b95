"""Refuses shapes that no round, or no round on this machine, could hold."""

import math
import mmap
import os

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.vectors import scratch

MAX_VALUES = 2**39
"""At a bit each, they fill the largest message."""
_ALWAYS_TRIED = 2**26
_SWAP_FACTOR = 4


def check_count(like: Structure) -> None:
    """An empty tensor's other sizes count, since NumPy multiplies them too."""
    if sum(math.prod(filter(None, leaf.shape)) for leaf in like.leaves) > MAX_VALUES:
        raise InputError(f"these shapes are over the limit of {MAX_VALUES:,} values")


def check_memory(like: Structure) -> None:
    """Goes by the least that any party holds: one value, and a byte a number for its vector."""
    needed = sum(math.prod(x.shape) * (x.dtype.itemsize + 1) for x in like.leaves)
    if needed > _ALWAYS_TRIED and needed > scratch.free_bytes() and not _can_hold(needed):
        raise InputError(
            f"these terms need at least {needed / 2**30:,.1f} GiB of memory or temporary files, "
            "which is more than this machine gives; check the shapes, or sum fewer tensors in "
            "each round"
        )


def _can_hold(size: int) -> bool:
    """Reserves addresses and touches none. Some systems promise any amount of them."""
    if hasattr(os, "sysconf") and size > _SWAP_FACTOR * os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE:
        return False
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except (OSError, OverflowError):
        return False
    return True
