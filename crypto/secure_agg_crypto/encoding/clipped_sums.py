"""Adds records in fixed point, each within a bound on its norm.

Each record becomes whole numbers by itself, and those add exactly. So one record moves the sum by
its own norm and no more, which a sum in floats does not promise.
"""

from collections.abc import Sequence

import numpy as np

from secure_agg_crypto.structure.tensors import Array

_BLOCK = 2**15
_MARGIN = 1 - 2**-20
"""Covers float64's error in the norm of up to 2**32 values."""


def add_clipped(totals: Sequence[Array], chunk: Sequence[Array], bound: float, steps: int) -> int:
    """Adds a chunk's records to int64 `totals`, with `steps` to the bound, rounding towards zero.

    `chunk` has a matrix for each total, with a row for each record. Returns how many records were
    not finite, and so counted as zeros.
    """
    with np.errstate(all="ignore"):
        norms = np.sqrt(sum(np.einsum("ij,ij->i", x, x, dtype=np.float64) for x in chunk))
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


def _add_scaled(total: Array, matrix: Array, scales: Array) -> None:
    width = max(_BLOCK // max(len(matrix), 1), 1)
    for start in range(0, len(total), width):
        block = np.multiply(matrix[:, start : start + width], scales[:, None], dtype=np.float64)
        total[start : start + width] += np.trunc(block, out=block).sum(axis=0).astype(np.int64)
