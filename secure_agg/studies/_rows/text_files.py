"""CSV and TSV. Only the header decides the separator, so no row changes how another is read."""

import codecs
import csv
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from secure_agg.studies._design import Column
from secure_agg.studies._rows import headers
from secure_agg.studies._rows.blocks import Block, flags, labels_of
from secure_agg.studies._rows.problems import Problems
from secure_agg_crypto.errors import InputError

MAX_ROW_BYTES = 2**23
_READ_BYTES = 2**20
_MAX_TRAILING = 256
"""Separators after a row's last column."""
_MAX_REPEATS = 300
_SEPARATORS = "\t;|,"
_LINE_END = re.compile(rb"\r\n?|\n")
_NOT_UTF8 = 'it is not UTF-8 text; save it as "CSV UTF-8", xlsx or Parquet'


class _Head(NamedTuple):
    """The first rows, as one separator splits them."""

    separator: str
    rows: list[list[str]]
    ends: list[int]
    """Where each ends in the file."""


def header(file: BinaryIO) -> list[str]:
    def evenness(head: _Head) -> int:
        return max(Counter(len(row) for row in head.rows if len(row) > 1).values(), default=0)

    rows = max(_heads(file), key=evenness).rows
    _check_encoding(rows)
    return headers.guess(rows)


def blocks(
    file: BinaryIO, columns: Sequence[Column], decimal: str, problems: Problems
) -> Iterator[Block]:
    def fit(head: _Head) -> tuple[int, int, int, bool]:
        place = headers.best_row(head.rows, columns)
        row = head.rows[place]
        usual = head.separator == (";" if decimal == "," else ",")
        return headers.matches(row, columns), -head.ends[place], len(row), usual

    heads = _heads(file)
    head = max(
        [x for x in heads if any(map(str.strip, itertools.chain(*x.rows)))] or heads, key=fit
    )
    place = headers.best_row(head.rows, columns)
    names = head.rows[place]
    if not problems.private or headers.matches(names, columns) < len(columns):
        _check_encoding(head.rows)
    body = _Body(head.separator, names, headers.places(names, columns), place + 2, problems)
    size = os.fstat(file.fileno()).st_size
    file.seek(head.ends[place])
    for data in _whole_rows(file, head.separator):
        if data is None:
            body.skip("a quote opens a cell and is not closed; close it, or remove it")
        else:
            yield body.block(data, file.tell(), size)
    body.finish()


def _heads(file: BinaryIO) -> list[_Head]:
    data = file.read(_READ_BYTES)
    start = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
    separators = _SEPARATORS
    if named := re.match(rb'(?i)"?sep=([\t -!#-~])"?[,;\t]*(\r\n?|\n)', data[start:]):
        separators, start = named[1].decode(), start + named.end()
    lines = data[start:].splitlines(keepends=True)
    if len(data) == _READ_BYTES and len(lines) > 1:
        lines.pop()  # It may be cut short.
    ends = list(itertools.accumulate(map(len, lines), initial=start))
    heads = [_Head(separator, [], []) for separator in separators]
    for head in heads:
        texts = (line.decode(errors="surrogateescape") for line in lines)
        reader = csv.reader(texts, delimiter=head.separator)
        try:
            for row in itertools.islice(reader, headers.HEAD_ROWS):
                head.rows.append(row)
                head.ends.append(ends[reader.line_num])
        except csv.Error:
            continue  # A cell too long for a header: the header is above it, if anywhere.
    return heads


def _check_encoding(rows: list[list[str]]) -> None:
    if any(re.search("[\0\udc80-\udcff]", cell) for row in rows for cell in row):
        raise InputError(_NOT_UTF8)


def _whole_rows(file: BinaryIO, separator: str) -> Iterator[bytes | None]:
    """Runs of whole rows, and None for each line with a stray quote.

    A parser would let such a quote swallow the rows after it, and say nothing.
    """
    edge = re.escape(separator).encode() + rb"\r\n"
    sound = re.compile(
        rb'(?:(?:[^"\r\n]++'
        rb'|(?<=[^%b])"'  # Inside a cell, a quote is just a character.
        rb'|"(?:[^"\r\n]++|"")*+"'
        rb'|"(?:[^"]++|"")*+" *+(?=[%b])'  # A cell of several lines ends at its closing quote.
        rb")*+(?:\r\n?|\n))*+" % (edge, edge)
    )
    data, more = b"", True
    while more:
        read = file.read(_READ_BYTES)
        more, data, start = bool(read), data + read, 0
        if not more and data and not data.endswith((b"\n", b"\r")):
            data += b"\n"
        # A last \r may be half of \r\n.
        limit = max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data) - more)) + 1
        while start < limit:
            run = sound.match(data, start, limit) if data.find(b'"', start) >= 0 else None
            end = run.end() if run else limit
            if end > start:
                yield data[start:end]
            start = end
            line_end = _LINE_END.search(data, end, limit)
            if line_end is None or (more and len(data) - end <= MAX_ROW_BYTES):
                break
            yield None
            start = line_end.end()
        data = data[start:]
        if len(data) > MAX_ROW_BYTES + _READ_BYTES:
            raise InputError(f"a line is longer than {MAX_ROW_BYTES >> 20} MiB, which is the limit")


class _Body:
    """Splits the rows below the header, and sets aside those that do not line up with it."""

    def __init__(
        self, separator: str, names: list[str], places: list[int], row: int, problems: Problems
    ) -> None:
        self._separator, self._places, self._row, self._problems = separator, places, row, problems
        self._width = self._usual = len(names)
        self._named = max(place for place, name in enumerate(names) if name.strip()) + 1
        self._first_of_width: dict[int, int] = {}

    def skip(self, why: str) -> None:
        self._problems.add(self._row, None, why)
        self._problems.check_count()
        self._row += 1

    def block(self, data: bytes, done: int, total: int) -> Block:
        try:
            data = data.decode(errors="replace" if self._problems.private else "strict").encode()
        except UnicodeDecodeError:
            raise InputError(_NOT_UTF8) from None
        usual, ragged = self._split(data, self._usual)
        count = len(usual) + len(ragged)
        rows = np.arange(self._row, self._row + count)
        by_width = defaultdict(list)
        for place, width, text in ragged:
            if self._named <= width <= self._width + _MAX_TRAILING:
                by_width[width].append((place, text))
            elif text.replace(self._separator, "").replace('"', "").strip():
                self._misfit(self._row + place, width)
        usual_rows = np.delete(rows, [place for place, _, _ in ragged])
        if b'"' in data and max(data.count(b"\n"), data.count(b"\r")) > count:
            self._doubt_long_cells(usual, usual_rows)
        parts = [self._fitting(usual, usual_rows)]
        for width, found in by_width.items():
            table, _ = self._split("".join(f"{text}\n" for _, text in found).encode(), width)
            parts.append(self._fitting(table, rows[[place for place, _ in found]]))
            if 2 * len(found) > count:
                self._usual = width
        self._row += count
        table = pa.concat_tables(parts).sort_by("row") if by_width else parts[0]
        numbers, labels, *cells = (column.combine_chunks() for column in table.columns)
        return Block(numbers.to_numpy(), cells, labels, done, total, self._separator)

    def finish(self) -> None:
        """A separator at the end of only some rows may be a cell that was pushed along."""
        if len(self._first_of_width) > 1:
            for width, row in self._first_of_width.items():
                if width != self._width:
                    self._misfit(row, width, self._problems.as_it_stands)

    def _doubt_long_cells(self, table: Any, rows: NDArray[np.int64]) -> None:
        """Two stray quotes make one valid cell of the rows between them. Three are a sign."""
        separator = f"\\x{ord(self._separator):02x}"
        cell = f"[^{separator}\\r\\n]*"
        line = f"(?:{cell}{separator}){{{min(table.num_columns - 1, _MAX_REPEATS)}}}{cell}"
        pattern = rf"[\r\n](?:{line}[\r\n]+){{3}}"
        found = np.any([flags(pc.match_substring_regex(x, pattern)) for x in table.columns], axis=0)
        for row in rows[found].tolist():
            self._problems.add(
                row,
                None,
                "a quote opens a cell that holds what look like whole rows; remove the quote, or "
                "the line breaks in that cell",
                self._problems.as_it_stands,
            )

    def _split(self, data: bytes, width: int) -> tuple[Any, list[tuple[int, int, str]]]:
        """The rows of this width, and the place, width and text of the others."""
        names, ragged = [str(place) for place in range(width)], []

        def set_aside(row: Any) -> str:
            ragged.append((row.number - 2, row.actual_columns, row.text))
            return "skip"

        # An empty first line keeps Arrow from taking a row's first bytes for a byte-order mark.
        table = pyarrow.csv.read_csv(
            pa.BufferReader(b"\n" + data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 2, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return table.slice(1), ragged

    def _fitting(self, table: Any, rows: NDArray[np.int64]) -> Any:
        labels = labels_of(table.columns)
        keep = flags(pc.not_equal(labels, ""))
        if beyond := table.columns[self._width :]:
            spilt = flags(pc.not_equal(labels_of(beyond), ""))
            for row in rows[spilt].tolist():
                self._misfit(row, table.num_columns)
            keep &= ~spilt
        if keep.any():
            self._first_of_width.setdefault(table.num_columns, int(rows[keep.argmax()]))
        cells = {str(n): table.column(place) for n, place in enumerate(self._places)}
        found = pa.table({"row": rows, "label": labels, **cells})
        return found if keep.all() else found.filter(keep)

    def _misfit(self, row: int, width: int, *more: str) -> None:
        remedy = (
            f"put quotes around a cell that holds {self._separator!r}"
            if width > self._width
            else "give it every cell, or delete it if it is a note or a total"
        )
        cells = f"{width} cell{'s' * (width > 1)}"
        self._problems.add(
            row, None, f"it has {cells}, and the header {self._width}; {remedy}", *more
        )
