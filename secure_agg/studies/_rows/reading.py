"""Opens a source, decides which of its rows count, and gives them as chunks."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from secure_agg.studies._cells import MAX_CHUNK_ROWS, Cells, Chunk
from secure_agg.studies._design import MAX_ROWS, Design
from secure_agg.studies._rows import text_files, typed_tables, workbooks
from secure_agg.studies._rows.blocks import Block, flags, say_total
from secure_agg.studies._rows.doubts import LastRow, Marks
from secure_agg.studies._rows.problems import Problems
from secure_agg.studies._rows.values import Kind, Parsed, Parser
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError, InputTypeError, Option, concerning
from secure_agg_crypto.structure.labels import is_frame

_WORKBOOK, _PARQUET, _OLD_WORKBOOK = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"


def read(
    source: Any,
    design: Design,
    *,
    sheet: str | None = None,
    decimal: str = ".",
    progress: Callable[[int, int], None] | None = None,
) -> Iterator[Chunk]:
    """The rows of a file or a DataFrame.

    Problems are raised together at the end, so no chunk may be trusted until the last is taken.
    """
    if not isinstance(decimal, str) or decimal not in (".", ","):
        raise InputError(Option("decimal"), f' must be "." or ",", found {shown(decimal)}')
    problems = Problems(private=design.privacy is not None)
    if is_frame(source):
        blocks = typed_tables.frame_blocks(source, design.columns, decimal)
        yield from _chunks(blocks, design, decimal, problems, progress)
        return
    with _opened(source, sheet) as (file, kind):
        if kind == _WORKBOOK:
            blocks = workbooks.blocks(file, sheet, design.columns, decimal)
        elif kind == _PARQUET:
            blocks = typed_tables.parquet_blocks(file, design.columns, decimal)
        else:
            blocks = text_files.blocks(file, design.columns, decimal, problems)
        yield from _chunks(blocks, design, decimal, problems, progress)


def header(path: str | os.PathLike[str], *, sheet: str | None = None) -> list[str]:
    """The names of a file's columns. It refuses a file whose first row seems to be data."""
    with _opened(path, sheet) as (file, kind):
        if kind == _WORKBOOK:
            return workbooks.header(file, sheet)
        return typed_tables.parquet_header(file) if kind == _PARQUET else text_files.header(file)


@contextlib.contextmanager
def _opened(path: object, sheet: str | None) -> Iterator[tuple[BinaryIO, bytes]]:
    """The file and its first bytes, which tell its format more surely than its name does."""
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"rows must be a path or a DataFrame, found {type(path).__name__}")
    name = os.fsdecode(path)
    if sheet is not None and not isinstance(sheet, str):
        raise InputError(Option("sheet"), f" must be a sheet's name, found {shown(sheet)}")
    with concerning(name if name.isprintable() else repr(name)):
        try:
            if "\0" in name or not stat.S_ISREG(os.stat(name).st_mode):
                raise InputError("it is not a regular file; give a CSV, TSV, xlsx or Parquet file")
            with open(name, "rb") as file:
                kind = file.read(4)
                if kind == _OLD_WORKBOOK:
                    raise InputError(
                        "it is an xls workbook, or has a password; save it as xlsx with none"
                    )
                file.seek(0)
                yield file, kind
        except OSError as error:
            raise InputError(f"it cannot be read: {error.strerror}") from None


def _chunks(
    blocks: Iterator[Block],
    design: Design,
    decimal: str,
    problems: Problems,
    progress: Callable[[int, int], None] | None,
) -> Iterator[Chunk]:
    parsers = [Parser(column, decimal) for column in design.columns]
    marks, last_row, count = Marks(design.columns, decimal), LastRow(design.columns), 0
    for block in blocks:
        parsed = [parser.parse(x) for parser, x in zip(parsers, block.cells, strict=True)]
        keep = _records(block, parsers, parsed, problems)
        for parser, texts, cells in zip(parsers, block.cells, parsed, strict=True):
            faulty = keep & (cells.kinds > Kind.BLANK)
            problems.add_all(
                block.rows[faulty].tolist(),
                parser.column.name,
                map(parser.complaint, map(str, texts.filter(faulty)), cells.kinds[faulty]),
            )
        problems.check_count()
        marks.see(block, keep)
        last_row.see(block, parsed, keep)
        places = np.flatnonzero(keep)
        if (count := count + len(places)) > MAX_ROWS:
            raise InputError(f"it has over {MAX_ROWS:,} rows, which is the limit for a site")
        for start in range(0, 0 if problems.refused else len(places), MAX_CHUNK_ROWS):
            part = places[start : start + MAX_CHUNK_ROWS]
            yield {x.name: _cells(y, part) for x, y in zip(design.columns, parsed, strict=True)}
        if progress is not None:
            progress(block.done, block.total)
    marks.finish(problems)
    last_row.finish(problems)
    problems.finish()


def _records(
    block: Block, parsers: Sequence[Parser], parsed: Sequence[Parsed], problems: Problems
) -> NDArray[np.bool_]:
    """Which rows are neither the header again nor totals."""
    repeated = np.all([cells.names_column for cells in parsed], axis=0)
    keep = ~(repeated & np.any([cells.kinds != Kind.VALUE for cells in parsed], axis=0))
    for at in np.flatnonzero(keep & flags(say_total(block.labels))):
        label = block.labels[at].as_py()
        if not any(parser.lists(label) for parser in parsers):
            keep[at] = False
            problems.add(
                int(block.rows[at]),
                None,
                f"it looks like a row of totals, since it starts with {shown(label)}; delete it, "
                "or change that cell if it is a record",
            )
    return np.asarray(keep)


def _cells(parsed: Parsed, places: NDArray[np.intp]) -> Cells:
    kinds = parsed.kinds[places]
    return Cells(parsed.values[places], (kinds >= Kind.BLANK) & (kinds != Kind.OUT_OF_RANGE))
