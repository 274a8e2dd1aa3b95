"""Finds the header among a source's first rows, and the study's columns in it."""

import re
from collections.abc import Sequence

from secure_agg.studies._design import Column, folded
from secure_agg.studies._rows.values import BOOLEANS, spelling, spellings
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError

HEAD_ROWS = 100
"""The header is among so many first rows."""
MAX_COLUMNS = 2**14
_MAX_LISTED = 20
_LIKE_DATA = re.compile(r"[\W\d]*\d[\W\d]*|[-+.,\d]+e[-+]?\d+|\d{4}-\d\d-\d\dt.*|\S+@\S+\.\S+")

Row = Sequence[str]


def matches(row: Row, columns: Sequence[Column]) -> int:
    """How many of the study's columns a row names."""
    cells = set(map(spelling, row))
    return sum(not cells.isdisjoint(spellings(column)) for column in columns)


def best_row(head: Sequence[Row], columns: Sequence[Column]) -> int:
    """The first row that names most columns, so no row below a whole header can displace it."""
    if not any(cell.strip() for row in head for cell in row):
        raise InputError(f"it is empty, or has no header in its first {HEAD_ROWS} rows")
    return max(range(len(head)), key=lambda place: matches(head[place], columns))


def places(header: Row, columns: Sequence[Column]) -> list[int]:
    if len(header) > MAX_COLUMNS:
        raise InputError(f"it has over {MAX_COLUMNS} columns; save only those of the study")
    cells, found, faults = [spelling(cell) for cell in header], [], []
    for column in columns:
        names = spellings(column)
        at = [place for place, cell in enumerate(cells) if cell in names]
        found += at
        if not at:
            others = "".join(f" or {shown(name)}" for name in column.names[:_MAX_LISTED])
            faults.append(f"column {column.name!r}{others} is absent; add it, or rename its header")
        elif len(at) > 1:
            twice = " and ".join(f"{shown(header[x])} (column {x + 1})" for x in at[:2])
            faults.append(f"column {column.name!r} is there twice, as {twice}; keep one")
    if not faults:
        return found
    lines = faults[:_MAX_LISTED]
    if len(faults) > _MAX_LISTED:
        lines.append(f"and {len(faults) - _MAX_LISTED} more")
    if found:
        listed = ", ".join(map(shown, header[:_MAX_LISTED]))
        lines.append(f"the header has {listed}{', ...' * (len(header) > _MAX_LISTED)}")
    else:
        lines.append(
            f"none of the first {HEAD_ROWS} rows names a column; the cells of a text file must be "
            "separated by commas, semicolons, tabs or bars"
        )
    raise InputError("the header does not fit the study:", *(f"\n  {line}" for line in lines))


def guess(head: Sequence[Row]) -> list[str]:
    """The header when there is no study to look for. In doubt it refuses, and quotes nothing."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in head]
    if not any(filled):
        raise InputError(f"it is empty, or has no header in its first {HEAD_ROWS} rows")
    widest = max(filled)
    for place, row in enumerate(head):
        set_apart = filled[place + 1 : place + 2] == [0] and filled[place] < widest
        if 2 * filled[place] <= widest and (filled[place] < 2 or _like_data(row, [])):
            continue
        if set_apart and any(n == widest and not _like_data(x, []) for n, x in _below(head, place)):
            continue
        if not _like_data(row, head[place + 1 :]):
            return [cell.strip() for cell in row if cell.strip()]
        break
    raise InputError(
        "it seems to have no header: its first full row holds numbers, dates, or values that "
        "recur below. A draft must hold no data, so put the columns' names in the first row"
    )


def _below(head: Sequence[Row], place: int) -> list[tuple[int, Row]]:
    """The next row that is not empty, and how many cells it fills."""
    rows = [(sum(bool(cell.strip()) for cell in row), row) for row in head[place + 1 :]]
    return [row for row in rows if row[0]][:1]


def _like_data(row: Row, below: Sequence[Row]) -> bool:
    cells = [folded(cell) for cell in row]
    if any(_LIKE_DATA.fullmatch(x) or (len(x) > 2 and x in BOOLEANS) for x in cells):
        return True
    others = ([folded(cell) for cell in other] for other in below)
    return any(
        other != cells and any(x and x == y for x, y in zip(cells, other, strict=False))
        for other in others
    )
