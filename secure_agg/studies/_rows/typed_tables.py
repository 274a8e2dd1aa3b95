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
from secure_agg.studies._rows.blocks import (
    BLOCK_ROWS,
    Block,
    Texts,
    labels_of,
    say_total,
    text_of,
    texts_of,
)
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError


def parquet_header(file: BinaryIO) -> list[str]:
    with _parquet(file) as table:
        return [x for x in table.schema_arrow.names if not x.startswith("__index_level_")]


def parquet_blocks(file: BinaryIO, columns: Sequence[Column], decimal: str) -> Iterator[Block]:
    with _parquet(file) as table:
        schema, done = table.schema_arrow, 0
        wanted = [schema.names[place] for place in headers.places(schema.names, columns)]
        read = [x.name for x in schema if x.name in (schema.names[0], *wanted) or _is_text(x.type)]
        read, named = list(dict.fromkeys(read)), _index_columns(schema)
        for batch in table.iter_batches(BLOCK_ROWS, columns=read, use_threads=False):
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            every = (_texts(arrays[x], decimal) for x in read)
            index = [_texts(arrays[x], decimal) for x in read if x in named]
            cells = [_texts(arrays[x], decimal) for x in wanted]
            yield _block(cells, every, index, done, table.metadata.num_rows)
            done += len(batch)


def frame_blocks(frame: Any, columns: Sequence[Column], decimal: str) -> Iterator[Block]:
    places = headers.places([text_of(name) for name in frame.columns], columns)
    for start in range(0, len(frame), BLOCK_ROWS):
        part = frame.iloc[start : start + BLOCK_ROWS]
        every = (_series_texts(x, decimal) for _, x in part.items())
        levels = map(part.index.get_level_values, range(part.index.nlevels))
        index = [_series_texts(x.to_series(), decimal) for x in levels if x.dtype.kind == "O"]
        cells = [_series_texts(part.iloc[:, place], decimal) for place in places]
        yield _block(cells, every, index, start, len(frame))


def _block(
    cells: list[Texts], every: Iterator[Texts], index: list[Texts], start: int, total: int
) -> Block:
    labels = labels_of(every)
    for level in map(pc.utf8_trim_whitespace, index):  # Where pandas puts a row's "Total".
        labels = pc.if_else(say_total(level), level, labels)
    end = start + len(labels)
    return Block(np.arange(start, end) + 1, cells, labels, end, total)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string()) or bool(pa.types.is_dictionary(kind))


def _index_columns(schema: Any) -> list[Any]:
    try:
        return list(schema.pandas_metadata["index_columns"])
    except (ValueError, TypeError, LookupError):  # It is not from pandas.
        return []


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
