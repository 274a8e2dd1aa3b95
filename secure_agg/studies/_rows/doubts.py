"""What only several rows together can show. Under privacy it warns, and changes no value."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from secure_agg.studies._design import Column, Number
from secure_agg.studies._rows import numbers
from secure_agg.studies._rows.blocks import Block, flags
from secure_agg.studies._rows.problems import Problems
from secure_agg.studies._rows.values import Kind, Parsed
from secure_agg_crypto.checks import shown

_MIN_ROWS_ABOVE_TOTALS = 3


class Marks:
    """Whether the text `1.500` is one and a half, as it is read, or has a thousands mark.

    That is in doubt where other numbers have the other decimal mark. It is also in doubt between
    semicolons, which go with decimal commas, unless some number shows that points set off decimals.
    """

    def __init__(self, columns: Sequence[Column], decimal: str) -> None:
        self._columns, self._decimal = columns, decimal
        self._first: dict[str, tuple[int, str]] = {}
        self._other_mark = self._own_mark = self._suspect = False

    def see(self, block: Block, keep: NDArray[np.bool_]) -> None:
        mark, other = self._decimal, numbers.OTHER_MARK[self._decimal]
        for column, texts in zip(self._columns, block.cells, strict=True):
            if not isinstance(column, Number):
                continue
            texts = pc.utf8_trim_whitespace(texts.filter(keep))
            if not self._other_mark:
                found = pc.match_substring_regex(texts, rf"[{other}]([0-9]{{1,2}}|[0-9]{{4,}})$")
                self._other_mark = bool(pc.any(found).as_py())
            if self._own_mark and column.name in self._first:
                continue
            either = flags(pc.match_substring_regex(texts, numbers.either_way(mark)))
            if not self._own_mark:
                self._own_mark = bool((flags(pc.match_substring(texts, mark)) & ~either).any())
            if either.any() and column.name not in self._first:
                at = int(either.argmax())
                self._first[column.name] = int(block.rows[keep][at]), texts[at].as_py()
                self._suspect |= (block.separator, mark) == (";", ".") and column.decimals < 3

    def finish(self, problems: Problems) -> None:
        if self._other_mark or (self._suspect and not self._own_mark):
            for name, (row, text) in self._first.items():
                problems.add(
                    row,
                    name,
                    f"{shown(text)} is ambiguous, since this file seems to have "
                    f"{numbers.OTHER_MARK[self._decimal]!r} as its decimal mark; save the numbers "
                    "without thousands separators, and with one decimal mark",
                    problems.as_it_stands,
                )


class LastRow:
    """Whether the last row holds totals with no label: only blanks, and sums of what is above."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self._sums, self._count = columns, [0] * len(columns), 0
        self._row = 0
        self._last: list[int | None] = []

    def see(self, block: Block, parsed: Sequence[Parsed], keep: NDArray[np.bool_]) -> None:
        if not keep.any():
            return
        at = int(np.flatnonzero(keep)[-1])
        self._row, self._count = int(block.rows[at]), self._count + int(keep.sum())
        self._last = [None if x.kinds[at] == Kind.BLANK else int(x.values[at]) for x in parsed]
        for place, cells in enumerate(parsed):
            self._sums[place] += int(cells.values[keep & (cells.kinds == Kind.VALUE)].sum())

    def finish(self, problems: Problems) -> None:
        if self._count <= _MIN_ROWS_ABOVE_TOTALS or None not in self._last or not any(self._last):
            return
        if all(
            last is None or (isinstance(column, Number) and 2 * last == total)
            for column, last, total in zip(self._columns, self._last, self._sums, strict=True)
        ):
            problems.add(
                self._row,
                None,
                "it looks like a row of totals, since it holds only the sums of the rows above; "
                "delete it, or move it up if it is a record",
                problems.as_it_stands,
            )
