"""Numbers and groups as the page words them."""

import math
from collections.abc import Iterable

from secure_agg.studies._findings import Cell

_SMALL, _LARGE = 1e-4, 1e16


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def group(cells: Iterable[Cell]) -> str:
    return " · ".join(map(str, cells)) or "all rows"


def exact(number: float) -> str:
    return f"{number:,}".removesuffix(".0")


def rounded(number: float) -> str:
    """At least four significant digits and two decimals. Whole counts stay whole."""
    if isinstance(number, int) or number == 0:
        return exact(abs(number) if number == 0 else number)
    if not _SMALL <= abs(number) < _LARGE:
        return f"{number:.3e}"
    return f"{number:,.{max(2, 3 - math.floor(math.log10(abs(number))))}f}"


def p_value(number: float) -> str:
    return f"< {_SMALL}" if number < _SMALL else f"{number:.4f}"
