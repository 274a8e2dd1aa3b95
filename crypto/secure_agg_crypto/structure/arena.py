"""Room for a value's converted tensors, where their sizes are only known one at a time."""

import math
from typing import Any

import numpy as np

from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors import scratch

_MOST_SPARE = 2**30


class Arena:
    """Cuts arrays from scratch buffers that double in size, so that few files are open."""

    def __init__(self) -> None:
        self._used = 0
        self._free: Array = np.empty(0, np.uint8)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        before, self._used = self._used, self._used + size
        if self._used <= scratch.SMALL_BYTES or not size:
            return np.empty(shape, dtype)
        if size > len(self._free):
            self._free = scratch.allocate(max(size, min(before, _MOST_SPARE)))
        own, self._free = self._free[:size], self._free[scratch.starts_of([size])[-1] :]
        return own.view(dtype).reshape(shape)

    def copy(self, array: Array, dtype: np.dtype[Any]) -> Array:
        made = self.empty(array.shape, dtype)
        np.copyto(made, array)
        return made
