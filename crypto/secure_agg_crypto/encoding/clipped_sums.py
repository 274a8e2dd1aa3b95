"""Adds records in fixed point, each within a bound on its norm.

Each record becomes whole numbers by itself, and those add exactly. So one record moves the sum by
its own norm and no more, which a sum in floats does not promise.
"""

from collections.abc import Sequence

import numpy as np

from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors import kernel

_BLOCK = 2**15
_PARTIAL_SUMS = 512
"""A record's squares go to so many sums in turn, as in the kernel. That fixes the order of adding,
so that no bit of a norm depends on the rest of the chunk, or on its layout."""
_MARGIN = 1 - 2**-20
"""Covers float64's error in the norm of up to 2**32 values."""


def add_clipped(totals: Sequence[Array], chunk: Sequence[Array], bound: float, steps: int) -> int:
    """Adds a chunk's records to int64 `totals`, with `steps` to the bound, rounding towards zero.

    `chunk` has a matrix for each total, with a row for each record. Returns how many records were
    not finite, and so counted as zeros.
    """
    with np.errstate(all="ignore"):
        squares = np.zeros((len(chunk[0]) if chunk else 0, _PARTIAL_SUMS))
        for matrix in chunk:
            _add_squares(squares, matrix)
        norms = np.sqrt(squares.sum(axis=1))
        usual = np.isfinite(norms)
        scales = steps * _MARGIN / np.maximum(norms[usual], bound)
        for total, matrix in zip(totals, chunk, strict=True):
            _add_scaled(total, matrix if usual.all() else matrix[usual], scales)
        lost = 0
        for row in np.flatnonzero(~usual):
            record = [matrix[row : row + 1].astype(np.float64) for matrix in chunk]
            if all(np.isfinite(part).all() for part in record):
                peak = max(np.abs(part).max(initial=0) for part in record)
                # Still far past any bound, and its square fits.
                add_clipped(totals, [part * (1e130 / peak) for part in record], bound, steps)
            else:
                lost += 1
    return lost


def _add_squares(sums: Array, matrix: Array) -> None:
    if matrix.size and (level := kernel.level()) is not None:
        matrix = _for_kernel(matrix)
        kernel.compiled.add_squares(level, matrix, matrix.itemsize, sums)
        return
    for start in range(0, matrix.shape[1], _PARTIAL_SUMS):
        block = matrix[:, start : start + _PARTIAL_SUMS].astype(np.float64)
        sums[:, : block.shape[1]] += np.square(block, out=block)


def _add_scaled(total: Array, matrix: Array, scales: Array) -> None:
    if matrix.size and (level := kernel.level()) is not None:
        matrix = _for_kernel(matrix)
        kernel.compiled.add_scaled(level, matrix, matrix.itemsize, scales, total)
        return
    width = max(_BLOCK // max(len(matrix), 1), 1)
    for start in range(0, len(total), width):
        block = matrix[:, start : start + width].astype(np.float64)
        block *= scales[:, None]
        total[start : start + width] += block.astype(np.int64).sum(axis=0)


def _for_kernel(matrix: Array) -> Array:
    return np.ascontiguousarray(matrix, np.float32 if matrix.itemsize <= 4 else np.float64)
