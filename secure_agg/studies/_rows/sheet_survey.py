"""Looks through a sheet's XML for what calamine does not tell.

It gives errors and formulas with no stored value as empty cells, and it allocates a sheet's whole
rectangle at once, which one far cell can make too large for any machine. It also gives up on
the whole sheet for one number that is formatted as a date and cannot be one.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Callable
from typing import BinaryIO
from xml.parsers import expat

from secure_agg.studies._rows.values import NO_VALUE
from secure_agg_crypto.errors import InputError

MAX_CELLS = 5_000_000
"""In the rectangle from A1 to a sheet's last filled row and column."""
MAX_UNPACKED_BYTES = 2**28
_REFERENCE = re.compile(r"([A-Z]{1,3})([0-9]{1,9})")
_REMEDY = "which is the limit for a workbook; save the rows as CSV or Parquet"

_LAST_DAY = 2_958_466
"""The end of the year 9999, as a spreadsheet counts."""
_DATE_FORMATS = frozenset(map(str, [*range(14, 23), 45, 46, 47]))
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^]]*\]')
_TAGS = frozenset(["sheet", "calcPr", "Relationship", "numFmt", "cellXfs", "xf"])

_Start = Callable[[str, dict[str, str]], None]


def check_size(archive: zipfile.ZipFile) -> None:
    if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB, {_REMEDY}")


class Survey:
    """One sheet. Places count from 0."""

    def __init__(self, archive: zipfile.ZipFile, sheet: str) -> None:
        self.unread: dict[tuple[int, int], str] = {}
        """Text for the cells that calamine would misread, by row and column."""
        self.height = self.width = 0
        self._row = self._column = -1
        self._type = self._value = self._tag = ""
        self._formula = self._filled = False
        book = _elements(archive, "xl/workbook.xml")
        # Programs that cannot calculate store 0 for each formula, and ask for this.
        self._stale = any(x.get("fullCalcOnLoad") in ("1", "true") for _, x in book)
        link = {x.get("name"): x.get("id") for tag, x in book if tag == "sheet"}[sheet]
        links = _elements(archive, "xl/_rels/workbook.xml.rels")
        target = {x.get("Id"): x.get("Target", "") for _, x in links}[link]
        self._path = posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
        self._date_styles, self._is_date = _date_styles(archive), False
        self._value_at = 0
        self._impossible: list[int] = []
        """Where the values of impossible dates start in the XML."""
        self._parser = _parser(self._start, self._end, self._text)
        _parse(archive, self._path, self._parser)

    def readable(self, archive: zipfile.ZipFile, file: BinaryIO) -> BinaryIO:
        """The workbook, or a copy with zeros for this sheet's impossible dates."""
        if self._impossible:
            file = io.BytesIO()
            with zipfile.ZipFile(file, "w") as copy:
                for name in dict.fromkeys(archive.namelist()):
                    data = bytearray(archive.read(name))
                    for at in self._impossible if name.lower() == self._path.lower() else []:
                        start = data.index(b">", at) + 1
                        end = data.index(b"<", start)
                        data[start:end] = b"0" * (end - start)
                    copy.writestr(name, data)
        file.seek(0)
        return file

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._tag = tag = _local(name)
        if tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
        elif tag == "c":
            self._column += 1
            if "r" in attributes:
                if not (found := _REFERENCE.fullmatch(attributes["r"].upper())):
                    raise ValueError("a cell's reference is malformed")
                self._row, self._column = int(found[2]) - 1, -1
                for letter in found[1]:
                    self._column = (self._column + 1) * 26 + ord(letter) - ord("A")
            self._type, self._value = attributes.get("t", ""), ""
            self._formula = self._filled = False
            self._is_date = attributes.get("s", "0") in self._date_styles
        else:
            if tag == "v":
                self._value_at = self._parser.CurrentByteIndex
            self._filled = True
            self._formula |= tag == "f"

    def _text(self, text: str) -> None:
        if self._tag == "v":
            self._value += text.strip()

    def _end(self, name: str) -> None:
        if not self._filled or _local(name) != "c":
            return
        self.height, self.width = max(self.height, self._row + 1), max(self.width, self._column + 1)
        if self.height * self.width > MAX_CELLS:
            raise InputError(f"a sheet spans over {MAX_CELLS:,} cells, {_REMEDY}")
        empty = not self._value and self._type not in ("str", "inlineStr")
        if self._type == "e":
            self.unread[self._row, self._column] = self._value or "#ERROR!"
        elif self._is_date and self._type in ("", "n") and not _possible(self._value):
            self.unread[self._row, self._column] = "########"
            self._impossible.append(self._value_at)
        elif self._formula and (empty or (self._stale and self._value == "0")):
            self.unread[self._row, self._column] = NO_VALUE


def _possible(day: str) -> bool:
    try:
        return 0 <= float(day) < _LAST_DAY
    except ValueError:
        return True  # What is no number is not turned into a date.


def _date_styles(archive: zipfile.ZipFile) -> set[str]:
    if "xl/styles.xml" not in map(str.lower, archive.namelist()):
        return set()
    dates = set(_DATE_FORMATS)
    styles: list[bool] = []
    for tag, found in _elements(archive, "xl/styles.xml"):
        if tag == "numFmt":
            code = _LITERAL.sub("", found.get("formatCode", "").lower())
            change = dates.add if re.search("[dmyhs]", code) else dates.discard
            change(found.get("numFmtId", ""))
        elif tag == "cellXfs":
            styles.clear()  # Those before it are named styles, which cells do not point to.
        elif tag == "xf":
            styles.append(found.get("numFmtId") in dates)
    return {str(place) for place, is_date in enumerate(styles) if is_date}


def _local(name: str) -> str:
    return name.rpartition(":")[2]


def _elements(archive: zipfile.ZipFile, path: str) -> list[tuple[str, dict[str, str]]]:
    found = []

    def start(name: str, attributes: dict[str, str]) -> None:
        if _local(name) in _TAGS:
            found.append((_local(name), {_local(key): x for key, x in attributes.items()}))

    _parse(archive, path, _parser(start))
    return found


def _parser(
    start: _Start,
    end: Callable[[str], None] | None = None,
    text: Callable[[str], None] | None = None,
) -> expat.XMLParserType:
    def refuse(*_: object) -> None:
        raise ValueError("it declares a document type")

    parser = expat.ParserCreate()
    parser.buffer_text, parser.StartDoctypeDeclHandler = True, refuse
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = text
    return parser


def _parse(archive: zipfile.ZipFile, path: str, parser: expat.XMLParserType) -> None:
    with archive.open({x.lower(): x for x in archive.namelist()}[path.lower()]) as part:
        parser.ParseFile(part)
