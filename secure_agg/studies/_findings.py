"""What a study publishes: its tables with small groups hidden. They hold none of the sums."""

from dataclasses import dataclass
from typing import TypeAlias

Cell: TypeAlias = str | int | float | None


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[str, ...]
    """The `by` columns, those of the statistic's kind, and under privacy `NAME_noise` for each of
    those that has noise: its standard deviation."""
    rows: tuple[tuple[Cell, ...], ...]
    """None is hidden, or not defined. A float is finite."""
    hidden: tuple[tuple[str, ...], ...] = ()
    """The groups under `min_count`, each as its `by` cells."""
    notes: tuple[str, ...] = ()
    """Sentences for the report: how many rows were missing, a log-rank test."""
    faults: tuple[str, ...] = ()
    """Why a part could not be worked out, such as a singular regression, and what to change."""


@dataclass(frozen=True)
class Findings:
    tables: tuple[Table, ...]
    """In the order of the study's statistics."""
    contributors: tuple[str, ...]
    absent: tuple[str, ...]
