"""Puts a client's column of numbers at its public places, exactly or whatever it holds."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.structure.labels import Labels
from secure_agg_crypto.structure.nodes import Leaf, Reading
from secure_agg_crypto.structure.tensors import DTYPES, Array, is_float

_LABELS_SHOWN = 5


def column_dtype(series: Any, path: str) -> np.dtype[Any]:
    # Nullable, Arrow and sparse columns name the NumPy dtype beneath them.
    dtype = getattr(series.dtype, "numpy_dtype", None) or series.dtype
    dtype = getattr(dtype, "subtype", dtype) if type(dtype).__name__ == "SparseDtype" else dtype
    if type(dtype).__name__ == "CategoricalDtype":
        dtype = dtype.categories.dtype
    if not isinstance(dtype, np.dtype) or dtype.name not in DTYPES:
        raise InputTypeError(
            f"{path}: the column holds {series.dtype.name}, not numbers; drop it, convert it, or "
            "make it the index"
        )
    return DTYPES[dtype.name]


def column_values(series: Any, path: str) -> Array:
    dtype = column_dtype(series, path)
    if series.isna().any():
        raise InputError(f"{path}: a value is missing (NaN or NA); fill it, or drop its row")
    return np.asarray(series.to_numpy(dtype))


def fitted(leaf: Leaf, column: Array, reading: Reading) -> Array:
    """pandas turns counts into floats freely, so a column may take any dtype that holds it."""
    if reading.any_float and is_float(leaf.dtype) and column.dtype.name in DTYPES:
        leaf = dataclasses.replace(leaf, dtype=column.dtype) if is_float(column.dtype) else leaf
    if reading.lenient:
        return reading.converted(column, leaf)
    with np.errstate(all="ignore"):
        converted = column.astype(leaf.dtype, copy=False)
    if not np.can_cast(column.dtype, leaf.dtype) and converted.tolist() != column.tolist():
        raise InputTypeError(
            f"{leaf.path}: expected {leaf.dtype.name}, found {column.dtype.name}; give every "
            "client's column the same dtype, or give the dtypes with like="
        )
    return converted


def find_places(
    labels: Labels, index: Any, path: str, what: str, reading: Reading
) -> Sequence[int | None]:
    """Where each of a client's rows or columns belongs. Only a lenient reading drops any."""
    if not reading.lenient:
        return labels.places(index, path, what) or range(len(index))
    places = labels.locate(index, f"{path}: its {what} levels", lambda text, _: reading.note(text))
    if unknown := [i for i, place in enumerate(places) if place is None]:
        shown = ""
        with contextlib.suppress(ValueError):  # An integer may be too long to print.
            shown = f", such as {index[unknown[:_LABELS_SHOWN]].tolist()}"
        reading.note(f"{path}: dropped {len(unknown)} {what} labels that are not public{shown}")
    if len(set(places) - {None}) < len(places) - len(unknown):
        reading.note(f"{path}: {what}s with the same label are added together")
    return places


def spread(
    leaf: Leaf, columns: Sequence[Any], places: Sequence[int | None], reading: Reading
) -> Array:
    """Adds up Series with the same rows, each row at its place, with zeros between."""
    kept = np.array([i for i, place in enumerate(places) if place is not None], int)
    targets = np.array([place for place in places if place is not None], int)
    if not (columns and len(kept)):  # An empty column has whatever dtype pandas guessed.
        return np.zeros(leaf.shape, leaf.dtype)
    own = [fitted(leaf, _cells(x.iloc[kept], leaf.path, reading), reading) for x in columns]
    # Without leniency labels repeat only where the public ones do, and each has its own place.
    if len(own) == 1 and len(np.unique(targets)) == len(targets):
        array = np.zeros(leaf.shape, own[0].dtype)
        array[targets] = own[0]
        return array
    total = np.zeros(leaf.shape, np.float64 if is_float(leaf.dtype) else object)
    with np.errstate(all="ignore"):
        for column in own:
            np.add.at(total, targets, column.astype(total.dtype))
    return fitted(leaf, total, reading)


def _cells(series: Any, path: str, reading: Reading) -> Array:
    if not reading.lenient:
        return column_values(series, path)
    try:
        dtype = column_dtype(series, path)
    except InputTypeError:
        return np.fromiter(series, object, len(series))
    cells, present = np.zeros(len(series), dtype), ~np.asarray(series.isna(), bool)
    cells[present] = series.iloc[present].to_numpy(dtype)
    if not present.all():
        reading.note(f"{path}: a value is missing, so it counts as zero")
    return cells
