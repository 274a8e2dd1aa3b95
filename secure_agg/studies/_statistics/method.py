"""What every kind of statistic offers.

A statistic sorts each group's rows into slots and counts them. It may also add up variables and
their products. Those integers are all that a site sends, and the table follows from their totals.
"""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from secure_agg.studies._design import Boolean, Column, Number, Statistic
from secure_agg.studies._findings import Cell

Integers: TypeAlias = NDArray[np.int64]
Values: TypeAlias = Mapping[str, Integers]
"""Rows with no blank in the columns that a statistic needs, by column."""
_CLEAR_DEVIATIONS = 5


class Variable(NamedTuple):
    """A number to add up. It is sent as whole units above `low`, from 0 to `span`."""

    name: str
    column: Column
    low: int = 0
    span: int = 1
    decimals: int = 0
    level: int | None = None
    """If given, the variable is 1 for this value of a category and otherwise 0."""

    @classmethod
    def of(cls, column: Number | Boolean) -> "Variable":
        if isinstance(column, Boolean):
            return cls(column.name, column)
        return cls(column.name, column, column.low, column.high - column.low, column.decimals)

    def read(self, values: Values) -> Integers:
        own = values[self.column.name]
        return own - self.low if self.level is None else (own == self.level).astype(np.int64)


class Steps(NamedTuple):
    """A column's values, rounded down to whole multiples of a step."""

    column: Number
    step: int

    @property
    def size(self) -> int:
        return self.column.high // self.step - self.column.low // self.step + 1

    def place(self, values: Values) -> Integers:
        return values[self.column.name] // self.step - self.column.low // self.step

    def value(self, place: int | Fraction) -> Fraction:
        units = (place + self.column.low // self.step) * self.step
        return Fraction(units, 10**self.column.decimals)

    def __str__(self) -> str:
        return f"each step of {self.column.shown(self.step)} in {self.column.name}"


class Totals(NamedTuple):
    """One group's sums over all sites."""

    slots: Integers
    missing: int
    sums: Sequence[Any]
    """Of each variable, as exact numbers."""
    products: Sequence[Any]
    """Of each pair of variables, in the order of `numpy.triu_indices`."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return sum(self.slots.tolist())


class Noise(NamedTuple):
    """The standard deviations of the noise in one group's sums."""

    count: float  # type: ignore[assignment]
    centred: float = 0.0
    """In the sum of the variable, when that is scaled to run from -1 to 1."""
    squared: float = 0.0
    """In the sum of its square, when that is scaled to run from -1 to 1 too."""


@dataclass
class Part:
    """One group's rows of a table, without the `by` columns."""

    rows: list[tuple[Cell, ...]]
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class Method(abc.ABC):
    columns: ClassVar[tuple[str, ...]]
    noisy_columns: ClassVar[tuple[str, ...]] = ()
    """Those that show their noise under privacy. A kind with none is refused there."""
    noise_note: ClassVar[str | None] = None
    needs: tuple[Column, ...] = ()
    """A row with a blank in one of these is missing."""
    slots: int = 1
    most_rows: int = 1
    """Of one group, in the table."""
    variables: tuple[Variable, ...] = ()
    purpose: str
    """What the table shows, for a reader who approves the study."""
    counted: str = "the number of rows"

    def __init__(self, statistic: Statistic) -> None:
        self.statistic = statistic

    def slot(self, values: Values) -> Integers | int:
        return 0

    @abc.abstractmethod
    def part(self, totals: Totals, min_count: int) -> Part:
        """The rows of a group that is large enough to show."""

    def noise(self, totals: Totals, noise: Noise) -> list[tuple[Cell, ...]]:
        """For each of those rows, the standard deviations of its `noisy_columns`."""
        raise NotImplementedError

    def is_drowned(self, totals: Totals, noise: Noise) -> bool:
        """Whether a group's rows fail to stand clear of the noise in their number."""
        return bool(totals.count < _CLEAR_DEVIATIONS * noise.count * self.slots**0.5)

    def compare(self, groups: Sequence[Totals]) -> list[str]:
        """Notes on the shown groups together."""
        return []


def plain(number: Fraction) -> int | float:
    return number.numerator if number.denominator == 1 else float(number)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
