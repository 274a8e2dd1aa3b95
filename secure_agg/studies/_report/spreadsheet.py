"""A table as a CSV file that a spreadsheet opens with a double click."""

import csv
import io
import re

from secure_agg.studies._findings import Cell, Table
from secure_agg.studies._report.markup import printable

# Where the separator is a semicolon, a spreadsheet starts a new cell at each one. Some take the
# full-width signs for the plain ones.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[ "]*[-+=@\uff0d\uff0b\uff1d\uff20])')


def name(table: Table) -> str:
    return f"{table.name}.csv"


def write(table: Table) -> bytes:
    """Numbers keep every digit, and a hidden or undefined cell is empty."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (table.columns, *table.rows))
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel assumes a local code page.


def _inert(cell: Cell) -> Cell:
    """Puts an apostrophe before text that would be run as a formula."""
    return _FORMULA_START.sub("'", printable(cell)) if isinstance(cell, str) else cell
