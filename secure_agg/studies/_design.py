"""What a study says, as checked values: its columns and the statistics that it asks for.

A number is held as a whole count of its column's units, which are `10**-decimals`.
"""

import itertools
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TypeAlias

from secure_agg_crypto.privacy.accounting import Privacy

MAX_UNITS = 10**15
"""No end of a range is further from zero, so float64 holds every value exactly."""
MAX_ROWS = 2**32
"""At one site."""
BLANK = "(blank)"
"""The group of the rows whose cell is blank."""


def folded(text: str) -> str:
    """One spelling for headers and categories that differ only in case, spaces or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@dataclass(frozen=True)
class Number:
    name: str
    names: tuple[str, ...]
    """Other headers that sites use."""
    low: int
    high: int
    decimals: int = 0
    bins: tuple[int, ...] = ()
    """Rising edges from `low` to `high`. Only the last group includes its upper edge."""

    def shown(self, units: int) -> str:
        return f"{Decimal(units).scaleb(-self.decimals).normalize():f}"

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(
            f"{self.shown(low)} to {'under ' * (high != self.bins[-1])}{self.shown(high)}"
            for low, high in itertools.pairwise(self.bins)
        )


@dataclass(frozen=True)
class Category:
    name: str
    names: tuple[str, ...]
    groups: tuple[str, ...]
    """The listed values, and then `other` if it is not among them."""
    aliases: Mapping[str, str] = field(default_factory=dict, hash=False)
    other: str | None = None
    """The group of unlisted values. Without it they are errors."""


@dataclass(frozen=True)
class Boolean:
    name: str
    names: tuple[str, ...]
    aliases: Mapping[str, str] | None = field(default=None, hash=False)

    @property
    def groups(self) -> tuple[str, ...]:
        return "no", "yes"


Column: TypeAlias = Number | Category | Boolean


@dataclass(frozen=True)
class Statistic:
    name: str
    by: tuple[Column, ...]


@dataclass(frozen=True)
class Count(Statistic):
    pass


@dataclass(frozen=True)
class Summary(Statistic):
    of: Number | Boolean


@dataclass(frozen=True)
class Quantiles(Statistic):
    of: Number
    step: int
    at: tuple[float, ...]


@dataclass(frozen=True)
class Regression(Statistic):
    of: Number | Boolean
    on: tuple[Column, ...]


@dataclass(frozen=True)
class Survival(Statistic):
    time: Number
    event: Boolean
    step: int


@dataclass(frozen=True)
class Design:
    name: str
    min_count: int
    columns: tuple[Column, ...]
    statistics: tuple[Statistic, ...]
    privacy: Privacy | None
    """Its sensitivity is not yet set: that follows from the sums."""
