"""What the cells of one column mean. No cell's meaning depends on another cell."""

import enum
import re
from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from secure_agg.studies._design import Boolean, Category, Column, Number, folded
from secure_agg.studies._rows import numbers
from secure_agg.studies._rows.blocks import Texts
from secure_agg.studies._rows.problems import Words
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import Option

BLANKS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "-", "."])
"""Unless a category lists them."""
BOOLEANS = {
    **dict.fromkeys(["no", "n", "false", "f", "0"], 0),
    **dict.fromkeys(["yes", "y", "true", "t", "1"], 1),
}
NO_VALUE = "#NO STORED VALUE!"
MERGED = "#MERGED CELL!"
"""These two stand for cells that a workbook's reader would otherwise give as empty."""
_ERROR = re.compile(r"#[a-z/0_ ]+[!?]|#{3,}|err:\d{3}")
_INVISIBLE = str.maketrans("", "", "\ufeff\u200b")


class Kind(enum.IntEnum):
    """What a cell was found to be. Past `BLANK`, it is a problem in a row that counts."""

    VALUE = 0
    OTHER = 1
    BLANK = 2
    OUT_OF_RANGE = 3
    AMBIGUOUS = 4
    UNREADABLE = 5
    BROKEN = 6


class Parsed(NamedTuple):
    values: NDArray[np.int64]
    kinds: NDArray[np.int8]
    names_column: NDArray[np.bool_]


def spelling(text: str) -> str:
    """Quotes are still there when a space came before them."""
    text = folded(text.translate(_INVISIBLE))
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == '"' else text


def spellings(column: Column) -> set[str]:
    return {spelling(name) for name in (column.name, *column.names)}


class Parser:
    def __init__(self, column: Column, decimal: str) -> None:
        self.column, self._decimal, self._headers = column, decimal, spellings(column)
        self._listed = dict(BOOLEANS) if isinstance(column, Boolean) else {}
        if isinstance(column, Boolean) and column.aliases:
            self._listed |= {folded(alias): BOOLEANS[to] for alias, to in column.aliases.items()}
        self._other = None
        if isinstance(column, Category):
            place = {group: place for place, group in enumerate(column.groups)}
            self._listed = {folded(alias): place[to] for alias, to in column.aliases.items()}
            self._listed |= {folded(group): place[group] for group in column.groups}
            self._other = None if column.other is None else place[column.other]
        # A spreadsheet stores the code 01 as 1, and pandas writes it as 1.0.
        self._coded: dict[Decimal, set[int]] = defaultdict(set)
        for text, value in self._listed.items():
            for number in numbers.readings(text, ".")[:1]:
                self._coded[number].add(value)

    def lists(self, text: str) -> bool:
        return folded(text) in self._listed

    def parse(self, texts: Texts) -> Parsed:
        column, count = self.column, len(texts)
        values, sure = np.zeros(count, np.int64), np.zeros(count, np.bool_)
        kinds, names_column = np.zeros(count, np.int8), np.zeros(count, np.bool_)
        if isinstance(column, Number):
            trimmed = pc.ascii_trim_whitespace(texts)
            values, sure = numbers.plain_units(trimmed, column.decimals, self._decimal)
        if not sure.all():
            rest = ~sure
            distinct = texts.filter(rest).dictionary_encode()
            found = np.array([self._cell(x) for x in distinct.dictionary.to_pylist()], np.int64)
            values[rest], kinds[rest], names_column[rest] = found[distinct.indices.to_numpy()].T
        if isinstance(column, Number):
            clamped = values.clip(column.low, column.high)
            kinds[(clamped != values) & (kinds == Kind.VALUE)] = Kind.OUT_OF_RANGE
            values = clamped
        return Parsed(values, kinds, names_column)

    def _cell(self, text: str) -> tuple[int, Kind, bool]:
        word = spelling(text)
        return *self._meaning(text, word), word in self._headers

    def _meaning(self, text: str, word: str) -> tuple[int, Kind]:
        if (value := self._listed.get(folded(text), self._listed.get(word))) is not None:
            return value, Kind.VALUE
        if word in BLANKS:
            return 0, Kind.BLANK
        if "\ufffd" in word or _ERROR.fullmatch(word):
            return 0, Kind.BROKEN
        # Not `word`: folding would turn 10² into 102.
        found = numbers.readings(text.translate(_INVISIBLE).strip().strip('"'), self._decimal)
        if isinstance(self.column, Number):
            if len(found) == 1:
                return numbers.units(found[0], self.column.decimals), Kind.VALUE
            return 0, Kind.AMBIGUOUS if found else Kind.UNREADABLE
        if coded := {value for number in found for value in self._coded.get(number, ())}:
            return (
                (min(coded), Kind.VALUE) if len(coded) == len(found) == 1 else (0, Kind.AMBIGUOUS)
            )
        return (0, Kind.UNREADABLE) if self._other is None else (self._other, Kind.OTHER)

    def complaint(self, text: str, kind: int) -> Words:
        column, value = self.column, shown(text)
        if text == NO_VALUE:
            return ("its formula has no stored value; recalculate in a spreadsheet, and save",)
        if text == MERGED:
            return ("it is merged with another cell; unmerge them, and fill in each",)
        if kind == Kind.BROKEN and "\ufffd" in text:
            return (f"{value} was not saved as UTF-8; save the file as CSV UTF-8",)
        if kind == Kind.BROKEN:
            return (f"{value} is a spreadsheet's error; mend the formula, or empty the cell",)
        if isinstance(column, Boolean):
            return (
                f"{value} is not yes or no, true or false, 1 or 0; correct it, or add an alias",
            )
        if isinstance(column, Category):
            if kind == Kind.AMBIGUOUS:
                return (f"{value} may be one of several codes; write it as the study does",)
            listed = ", ".join(map(shown, column.groups[:8])) + ", ..." * (len(column.groups) > 8)
            return (f"{value} is not one of {listed}; correct it, or give the study an alias",)
        if kind == Kind.OUT_OF_RANGE:
            ends = f"{column.shown(column.low)} to {column.shown(column.high)}"
            return (f"{value} is outside the range {ends}; correct it, or empty the cell",)
        if kind == Kind.AMBIGUOUS:
            mark = numbers.OTHER_MARK[self._decimal]
            return (
                f"{value} is ambiguous: if {mark!r} marks thousands, save the numbers without "
                "thousands separators; if it is this file's decimal mark, give ",
                Option("decimal", f'"{mark}"'),
            )
        return (f"{value} is not a number; write digits with no unit or date, or empty the cell",)
