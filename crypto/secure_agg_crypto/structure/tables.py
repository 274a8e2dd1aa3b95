"""The parts of a structure that match pandas objects by label: a Series, and a DataFrame."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.cells import column_dtype, find_places, fitted, spread
from secure_agg_crypto.structure.coercion import with_gaps
from secure_agg_crypto.structure.labels import Labels, is_frame, is_series, oriented, refuse_doubt
from secure_agg_crypto.structure.nodes import Branch, Leaf, Node, Reading, child_path
from secure_agg_crypto.structure.tensors import Array, as_array, is_float


@dataclass(frozen=True, kw_only=True)
class Column(Leaf):
    """A Series. A value with no labels is taken to be in their order."""

    rows: Labels
    name: Any = field(default=None, compare=False)

    @property
    def axes(self) -> tuple[Labels, ...]:
        return (self.rows,)

    def collect(self, value: Any, reading: Reading) -> None:
        if is_series(value):
            places = find_places(self.rows, value.index, self.path, "row", reading)
            reading.arrays.append(spread(self, [value], places, reading))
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
    reordered: bool = field(default=False, compare=False)
    """Whether the member's own terms have these columns in another order."""

    @classmethod
    def of(
        cls, path: str, rows: Labels, columns: Labels, dtypes: Sequence[np.dtype[Any]]
    ) -> "Table":
        if columns.has_repeats and len(set(columns.keys)) != len(columns.keys):
            raise InputError(f"{path}: a column label comes twice; rename one")
        pairs = zip(_column_paths(path, columns), dtypes, strict=True)
        leaves = tuple(Leaf(own, (len(rows.keys),), dtype) for own, dtype in pairs)
        return cls(path, dict, columns.keys, leaves, rows=rows, columns=columns)

    @property
    def axes(self) -> tuple[Labels, ...]:
        return self.rows, self.columns

    def collect(self, value: Any, reading: Reading) -> None:
        leaves, shape = list(self.leaves()), (len(self.rows.keys), len(self.children))
        if is_frame(value):
            self._collect_frame(value, reading)
        elif reading.lenient and is_series(value):  # pandas makes one of some empty tables.
            reading.note(f"{self.path}: expected a DataFrame, so this Series counts as zeros")
            reading.arrays += [np.zeros(leaf.shape, leaf.dtype) for leaf in leaves]
        elif self.reordered:
            raise InputError(
                f"{self.path}: the server's terms have the columns in another order, so give a "
                "DataFrame and not a plain array"
            )
        else:
            array = (with_gaps if reading.lenient else as_array)(value, self.path)
            if array.shape != shape:
                raise InputError(f"{self.path}: expected the shape {shape}, found {array.shape}")
            reading.arrays += [fitted(*x, reading) for x in zip(leaves, array.T, strict=True)]

    def _collect_frame(self, frame: Any, reading: Reading) -> None:
        doubt = (lambda text, _: reading.note(text)) if reading.lenient else refuse_doubt
        frame = oriented(frame, self.axes, self.path, doubt)
        rows = find_places(self.rows, frame.index, self.path, "row", reading)
        places = find_places(self.columns, frame.columns, self.path, "column", reading)
        own = collections.defaultdict(list)
        for i, place in enumerate(places):
            own[place].append(frame.iloc[:, i])
        reading.arrays += [spread(x, own[i], rows, reading) for i, x in enumerate(self.leaves())]

    def build(self, arrays: Iterator[Array], labelled: bool) -> Any:
        columns = [next(arrays) for _ in self.children]
        if labelled:
            import pandas

            frame = pandas.DataFrame(dict(enumerate(columns)), self.rows.to_pandas())
            return frame.set_axis(self.columns.to_pandas(), axis=1)
        if not columns:
            return np.zeros((len(self.rows.keys), 0))
        pairs = zip(self.leaves(), columns, strict=True)  # A sum of integers outgrows their dtype.
        given = np.result_type(*(x.dtype if is_float(x.dtype) else y.dtype for x, y in pairs))
        return np.stack(columns, axis=1, dtype=given if is_float(given) else None, casting="unsafe")


def _column_paths(path: str, columns: Labels) -> list[str]:
    """Different labels that are spelt alike are told apart by their kinds."""
    paths = [child_path(path, key) for key in columns.keys]
    counts = collections.Counter(paths)
    return [
        child_path(own, columns.kinds[i]) if counts[own] > 1 and columns.kinds else own
        for i, own in enumerate(paths)
    ]


def describe_pandas(value: Any, path: str, *, public: bool) -> Node | None:
    if is_series(value):
        rows = Labels.of(value.index, public=public)
        return Column(path, value.shape, column_dtype(value, path), rows=rows, name=value.name)
    if not is_frame(value):
        return None
    rows, columns = (Labels.of(axis, public=public) for axis in value.axes)
    paths = enumerate(_column_paths(path, columns))
    dtypes = [column_dtype(value.iloc[:, i], own) for i, own in paths]
    return Table.of(path, rows, columns, dtypes)
