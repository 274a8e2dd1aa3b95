"""The parts of a structure that match pandas objects by label: a Series, and a DataFrame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.labels import Labels, is_frame, is_series
from secure_agg_crypto.encoding.nodes import Branch, Leaf, Node, Reading, child_path
from secure_agg_crypto.encoding.tensors import DTYPES, Array, as_array, is_float
from secure_agg_crypto.errors import InputError, InputTypeError


@dataclass(frozen=True, kw_only=True)
class Column(Leaf):
    """A Series. A value with no labels is taken to be in their order."""

    rows: Labels
    name: Any = field(default=None, compare=False)

    def collect(self, value: Any, reading: Reading) -> None:
        if is_series(value):
            places = self.rows.places(value.index, self.path, "row")
            reading.arrays.append(_spread(self, value, places))
        else:
            reading.arrays.append(self.conform(value, reading))

    def build(self, arrays: Iterator[Array], labelled: bool) -> Any:
        if not labelled:
            return next(arrays)
        import pandas

        return pandas.Series(next(arrays), self.rows.to_pandas(), name=self.name, copy=True)


@dataclass(frozen=True, kw_only=True)
class Table(Branch):
    """A DataFrame: a leaf for each column. Without labels its result is one array."""

    rows: Labels
    columns: Labels

    @classmethod
    def of(
        cls, path: str, rows: Labels, columns: Labels, dtypes: Sequence[np.dtype[Any]]
    ) -> "Table":
        if len(set(columns.keys)) != len(columns.keys):
            raise InputError(f"{path}: a column label comes twice; rename one")
        pairs = zip(columns.keys, dtypes, strict=True)
        leaves = tuple(Leaf(child_path(path, key), (len(rows.keys),), x) for key, x in pairs)
        return cls(path, dict, columns.keys, leaves, rows=rows, columns=columns)

    def collect(self, value: Any, reading: Reading) -> None:
        leaves, arrays = list(self.leaves()), reading.arrays
        if is_frame(value):
            rows = self.rows.places(value.index, self.path, "row")
            places = self.columns.places(value.columns, self.path, "column")
            own = {
                place: i for i, place in enumerate(range(len(leaves)) if places is None else places)
            }
            for place, leaf in enumerate(leaves):
                absent = place not in own
                arrays.append(
                    np.zeros(leaf.shape, leaf.dtype)
                    if absent
                    else _spread(leaf, value.iloc[:, own[place]], rows)
                )
            return
        array, shape = as_array(value, self.path), (len(self.rows.keys), len(leaves))
        if array.shape != shape:
            raise InputError(f"{self.path}: expected the shape {shape}, found {array.shape}")
        arrays += [_exactly(leaf, column) for leaf, column in zip(leaves, array.T, strict=True)]

    def build(self, arrays: Iterator[Array], labelled: bool) -> Any:
        columns = [next(arrays) for _ in self.children]
        if labelled:
            import pandas

            frame = pandas.DataFrame(dict(enumerate(columns)), self.rows.to_pandas())
            return frame.set_axis(self.columns.to_pandas(), axis=1)
        if not columns:
            return np.zeros((len(self.rows.keys), 0))
        given = np.result_type(*(leaf.dtype for leaf in self.leaves()))
        return np.stack(columns, axis=1, dtype=given if is_float(given) else None, casting="unsafe")


def describe_pandas(value: Any, path: str, *, public: bool) -> Node | None:
    if is_series(value):
        rows = Labels.of(value.index, public=public)
        return Column(path, value.shape, _dtype(value, path), rows=rows, name=value.name)
    if not is_frame(value):
        return None
    rows, columns = (Labels.of(axis, public=public) for axis in value.axes)
    dtypes = [_dtype(value.iloc[:, i], child_path(path, k)) for i, k in enumerate(columns.keys)]
    return Table.of(path, rows, columns, dtypes)


def column_values(series: Any, path: str) -> Array:
    dtype = _dtype(series, path)
    if series.isna().any():
        raise InputError(f"{path}: a value is missing (NaN or NA); fill it, or drop its row")
    return np.asarray(series.to_numpy(dtype))


def _dtype(series: Any, path: str) -> np.dtype[Any]:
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


def _spread(leaf: Leaf, series: Any, places: list[int] | None) -> Array:
    """Puts a client's rows at their places, with zeros between."""
    array = np.zeros(leaf.shape, leaf.dtype)
    if len(series):  # An empty column has whatever dtype pandas guessed.
        own = column_values(series, leaf.path)
        array[slice(None) if places is None else places] = _exactly(leaf, own)
    return array


def _exactly(leaf: Leaf, column: Array) -> Array:
    """pandas turns counts into floats freely, so a column may take any dtype that holds it."""
    with np.errstate(all="ignore"):
        converted = column.astype(leaf.dtype, copy=False)
    if not np.can_cast(column.dtype, leaf.dtype) and converted.tolist() != column.tolist():
        raise InputTypeError(
            f"{leaf.path}: expected {leaf.dtype.name}, found {column.dtype.name}; give every "
            "client's column the same dtype, or give the dtypes with like="
        )
    return converted
