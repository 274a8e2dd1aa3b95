"""Parquet files and DataFrames. Each row is a record, even if empty, and the first is row 1."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from secure_agg.studies._design import Column
from secure_agg.studies._rows import headers
from secure_agg.studies._rows.blocks import BLOCK_ROWS, Block, Texts, labels_of, text_of, texts_of
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError

_INDEX = "__index_level_"
_TEXT = pa.string(), pa.large_string()


def parquet_header(file: BinaryIO) -> list[str]:
    with _parquet(file) as table:
        return [x for x in table.schema_arrow.names if not x.startswith(_INDEX)]


def parquet_blocks(file: BinaryIO, columns: Sequence[Column], decimal: str) -> Iterator[Block]:
    with _parquet(file) as table:
        schema, done = table.schema_arrow, 0
        places = headers.places(schema.names, columns)
        index = [n for n, x in enumerate(schema) if x.name.startswith(_INDEX) and x.type in _TEXT]
        for batch in table.iter_batches(BLOCK_ROWS, use_threads=False):
            cells = [_texts(batch.column(place), decimal) for place in places]
            every = (_texts(batch.column(n), decimal) for n in [*index, *range(len(schema))])
            yield _block(cells, every, done, table.metadata.num_rows)
            done += len(batch)


def frame_blocks(frame: Any, columns: Sequence[Column], decimal: str) -> Iterator[Block]:
    places = headers.places([text_of(name) for name in frame.columns], columns)
    for start in range(0, len(frame), BLOCK_ROWS):
        part = frame.iloc[start : start + BLOCK_ROWS]
        cells = [_series_texts(part.iloc[:, place], decimal) for place in places]
        index = [part.index.to_series()] if part.index.dtype.kind == "O" else []
        every = (_series_texts(x, decimal) for x in [*index, *(x for _, x in part.items())])
        yield _block(cells, every, start, len(frame))


def _block(cells: list[Texts], every: Iterator[Texts], start: int, total: int) -> Block:
    """`every` column, after an index of text, which is where pandas puts a row's "Total"."""
    labels = labels_of(every)
    end = start + len(labels)
    return Block(np.arange(start, end) + 1, cells, labels, end, total)


@contextlib.contextmanager
def _parquet(file: BinaryIO) -> Iterator[Any]:
    try:
        yield pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"it is damaged Parquet ({shown(str(error))}); save it again") from None


def _series_texts(series: Any, decimal: str) -> Texts:
    # Arrow would infer one type for a column of objects, and so let a cell change the others.
    if series.dtype != object and series.dtype != "category" and series.dtype.kind not in "mM":
        with contextlib.suppress(pa.ArrowException, TypeError, UnicodeError):
            return _texts(pa.array(series, from_pandas=True), decimal)
    cells = zip(series, series.isna(), strict=True)
    return texts_of((None if absent else cell for cell, absent in cells), decimal)


def _texts(array: Any, decimal: str) -> Texts:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind, types = array.type, pa.types
    if types.is_floating(kind) or types.is_decimal(kind):
        # As in `text_of`, three decimals get a fourth.
        texts = pc.replace_substring_regex(array.cast(pa.string()), r"\.[0-9]{3}$", r"\00")
        texts = pc.replace_substring(texts, ".", decimal)
    elif types.is_timestamp(kind):
        texts = pc.replace_substring_regex(array.cast(pa.string()), r" 00:00:00(\.0*)?$", "")
    elif types.is_duration(kind) or types.is_nested(kind):
        # A duration would be cast to a bare number, in a unit that nobody chose.
        texts = pc.if_else(array.is_valid(), f"({kind})", "")
    else:
        try:
            texts = array.cast(pa.string())
            texts.validate(full=True)
        except pa.ArrowException:
            texts = texts_of(array.to_pylist(), decimal)
    return texts.fill_null("")
