"""Reads a chunk of records, so that what one of them holds never changes how another is read.

Otherwise one record could move a sum by more than its own norm.
"""

import dataclasses
from typing import Any

import numpy as np

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.coercion import as_numbers, with_gaps
from secure_agg_crypto.structure.nodes import Branch, Leaf, Node, Reading
from secure_agg_crypto.structure.tensors import DTYPES, Array, is_float

_WIDEST = DTYPES["float64"]


def with_rows(node: Node, rows: int) -> Node:
    """The same structure with one more leading axis."""
    if isinstance(node, Branch):
        return dataclasses.replace(node, children=tuple(with_rows(x, rows) for x in node.children))
    return _Rows(node.path, (rows, *node.shape), node.dtype) if isinstance(node, Leaf) else node


class _Rows(Leaf):
    """Floats of any dtype, with NaN for what is missing or no number."""

    def conform(self, value: Any, reading: Reading) -> Array:
        if not (isinstance(value, list | tuple) and len(value) == self.shape[0]):
            return _floats(value, self.path, self.shape)
        chunk = np.full(self.shape, np.nan)
        for index, row in enumerate(value):  # NumPy would give them all one dtype.
            if row is not None:
                chunk[index] = _floats(with_gaps(row, self.path)[None], self.path, chunk[:1].shape)[
                    0
                ]
        return chunk


def _floats(value: Any, path: str, shape: tuple[int, ...]) -> Array:
    array = with_gaps(value, path)
    if array.shape != shape:  # The message keeps the number of rows, which is secret, to itself.
        found = f"rows of the shape {array.shape[1:]}"
        if array.shape[:1] != shape[:1]:
            found = "another number of rows; do not add them up or drop any"
        raise InputError(f"{path}: expected the shape {shape[1:]} for each index, found {found}")
    if array.dtype.name not in DTYPES:
        return as_numbers(array, _WIDEST)
    return array.astype(DTYPES[array.dtype.name] if is_float(array.dtype) else _WIDEST, copy=False)
