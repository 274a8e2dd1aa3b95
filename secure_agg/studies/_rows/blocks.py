"""What every kind of source gives: some rows, with their cells as text."""

import datetime
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Texts: TypeAlias = Any
"""An Arrow array of strings, with no nulls."""

BLOCK_ROWS = 2**16
_TOTALS = (
    r"(?i)^((grand |sub[- ]?)?totals?|sum|summe|gesamt|insgesamt|totale|totaal|average|mean)"
    r"\s*(:.*|\(.*\))?$"
)


class Block(NamedTuple):
    rows: NDArray[np.int64]
    """Their numbers, as a spreadsheet shows them. Empty rows are not among them."""
    cells: list[Texts]
    """For each of the study's columns."""
    labels: Texts
    """Each row's first cell that is not empty, in any column. A row of totals is named there."""
    done: int
    total: int
    separator: str = ""
    """Only a text file has one."""


def labels_of(columns: Iterable[Texts]) -> Texts:
    remaining = iter(columns)
    labels = pc.utf8_trim_whitespace(next(remaining))
    while pc.any(empty := pc.equal(labels, "")).as_py():
        if (column := next(remaining, None)) is None:
            break
        labels = pc.if_else(empty, pc.utf8_trim_whitespace(column), labels)
    return labels


def say_total(labels: Texts) -> Any:
    return pc.match_substring_regex(labels, _TOTALS)


def flags(array: Any) -> NDArray[np.bool_]:
    return np.array(array.to_numpy(zero_copy_only=False), dtype=np.bool_)


def text_of(value: object, decimal: str = ".") -> str:
    """A float gets the shortest digits that give it back, which are the ones that were typed.

    Three decimals get a fourth, so that a stored number is never taken for one with thousands.
    """
    if value is None:
        return ""
    if isinstance(value, float | np.floating | Decimal):
        text = str(value).removesuffix(".0")
        return (text + "0" * (text[-4:-3] == "." and "e" not in text.lower())).replace(".", decimal)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int) and not isinstance(value, bool):
        return str(Decimal(value))  # `str` refuses a very long int.
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).encode(errors="surrogatepass").decode(errors="replace")


def texts_of(values: Iterable[object], decimal: str) -> Texts:
    return pa.array([text_of(value, decimal) for value in values], pa.string())
