"""xlsx workbooks. A sheet is held in memory whole, so its size is limited."""

import itertools
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from secure_agg.studies._design import Column
from secure_agg.studies._rows import headers
from secure_agg.studies._rows.blocks import BLOCK_ROWS, Block, text_of, texts_of
from secure_agg.studies._rows.sheet_survey import Survey, check_size
from secure_agg.studies._rows.values import MERGED
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError, Option

_DAMAGE = (
    *(CalamineError, ExpatError, zipfile.BadZipFile, zlib.error),
    *(EOFError, LookupError, OverflowError, RuntimeError, ValueError),
)


def header(file: BinaryIO, sheet: str | None) -> list[str]:
    return headers.guess(_head(_sheet(file, sheet)[0]))


def blocks(
    file: BinaryIO, sheet: str | None, columns: Sequence[Column], decimal: str
) -> Iterator[Block]:
    rows, merged = _sheet(file, sheet)
    head = _head(rows)
    top = headers.best_row(head, columns)
    places = headers.places(head[top], columns)
    for (first, left), (last, right) in merged:
        spanned = [place for place in places if left <= place <= right]
        below = range(max(first, top + 1), min(last + 1, len(rows)))
        for row, place in itertools.product(below, spanned):
            if first > top and (row, place) != (first, left):
                rows[row][place] = MERGED
    for start in range(top + 1, len(rows), BLOCK_ROWS):
        end = min(start + BLOCK_ROWS, len(rows))
        labels = {row: label for row in range(start, end) if (label := _label(rows[row]))}
        yield Block(
            np.array(list(labels), np.int64) + 1,
            [texts_of((rows[row][place] for row in labels), decimal) for place in places],
            pa.array(list(labels.values()), pa.string()),
            end,
            len(rows),
        )


def _head(rows: list[list[object]]) -> list[list[str]]:
    return [[text_of(cell) for cell in row] for row in rows[: headers.HEAD_ROWS]]


def _label(row: list[object]) -> str:
    return next(filter(None, (text_of(cell).strip() for cell in row)), "")


def _sheet(
    file: BinaryIO, name: str | None
) -> tuple[list[list[object]], list[tuple[tuple[int, int], tuple[int, int]]]]:
    """Its cells from A1, and the corners of its merged cells."""
    try:
        with zipfile.ZipFile(file) as archive:
            check_size(archive)
            file.seek(0)
            with CalamineWorkbook.from_filelike(file) as book:
                name, survey = _choose(book, archive, name)
            with CalamineWorkbook.from_filelike(survey.readable(archive, file)) as book:
                sheet = book.get_sheet_by_name(name)
                rows: list[list[object]] = sheet.to_python(skip_empty_area=False)  # type: ignore[assignment]
                merged = sheet.merged_cell_ranges or []
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"it is damaged, or not an xlsx workbook ({shown(str(error))}); save it as xlsx or CSV"
        ) from None
    rows += [[] for _ in range(survey.height - len(rows))]
    for cells in rows:
        cells += [""] * (survey.width - len(cells))
    for (row, place), text in survey.unread.items():
        rows[row][place] = text
    return rows, merged


def _choose(
    book: CalamineWorkbook, archive: zipfile.ZipFile, name: str | None
) -> tuple[str, Survey]:
    """The named sheet, or else the only one that is visible and not empty."""
    sheets = [x for x in book.sheets_metadata if x.typ == SheetTypeEnum.WorkSheet]
    names = [x.name for x in sheets]
    if name is not None:
        wanted = name.strip().casefold()
        alike = [x for x in names if x == name] or [
            x for x in names if x.strip().casefold() == wanted
        ]
        if len(alike) != 1:
            raise InputError(f"it has no sheet {shown(name)}; its sheets are {_listed(names)}")
        return alike[0], Survey(archive, alike[0])
    visible = [x.name for x in sheets if x.visible == SheetVisibleEnum.Visible]
    surveys = ((x, Survey(archive, x)) for x in visible)
    filled = list(itertools.islice((x for x in surveys if x[1].height), 2))
    if len(filled) == 1:
        return filled[0]
    if len(names) < 2:
        raise InputError("it is empty")
    raise InputError(f"it has several sheets, {_listed(names)}; choose one with ", Option("sheet"))


def _listed(names: list[str]) -> str:
    return ", ".join(map(shown, names[:20])) + ", ..." * (len(names) > 20)
