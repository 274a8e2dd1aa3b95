"""Quantiles, from a count of the rows at each step of a column."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secure_agg.studies._design import Quantiles
from secure_agg.studies._findings import Cell
from secure_agg.studies._statistics.method import (
    Integers,
    Method,
    Noise,
    Part,
    Steps,
    Totals,
    Values,
    listed,
)

_NORMAL = np.linspace(-4, 4, 81)
_CHANCES = np.exp(-(_NORMAL**2) / 2) / np.exp(-(_NORMAL**2) / 2).sum()


class Ranking(Method):
    columns = ("quantile", "value")
    noisy_columns = ("value",)
    noise_note = "The noise of a quantile is an estimate. A wider step gives less of it."

    def __init__(self, statistic: Quantiles) -> None:
        super().__init__(statistic)
        self._steps, self._at = Steps(statistic.of, statistic.step), statistic.at
        self.needs, self.slots = (statistic.of,), self._steps.size
        self.most_rows = len(self._at)
        self._ratios = [Fraction(repr(share)).as_integer_ratio() for share in self._at]
        shares = listed([f"{100 * share:g}%" for share in self._at])
        self.purpose = f"the values of {statistic.of.name} under which lie {shares} of the rows"
        self.counted = f"the number of rows at {self._steps}"

    def slot(self, values: Values) -> Integers:
        return self._steps.place(values)

    def part(self, totals: Totals, min_count: int) -> Part:
        if (count := totals.count) < 1:
            return Part([(share, None) for share in self._at])
        splits = [divmod(above * (count - 1), below) for above, below in self._ratios]
        ranks = [(rank, min(rank + 1, count - 1)) for rank, _ in splits]
        places, rows = _places(_running(totals), ranks).tolist(), list[tuple[Cell, ...]]()
        for share, (_, below), (_, rest), (low, high) in zip(
            self._at, self._ratios, splits, places, strict=True
        ):
            place = low if low == high else low + Fraction((high - low) * rest, below)
            rows.append((share, float(self._steps.value(place))))
        return Part(rows)

    def noise(self, totals: Totals, noise: Noise) -> list[tuple[Cell, ...]]:
        """Noise in the counts on either side moves the rank. This is how far the value follows."""
        if (count := totals.count) < 1:
            return [(None,)] * len(self._at)
        below, shares = _running(totals), np.array(self._at)[:, None]
        ranks = shares * float(count - 1)
        left = _places(below, ranks) + 0.5
        moved = noise.count * np.sqrt((1 - shares) ** 2 * left + shares**2 * (self.slots - left))
        places = _places(below, ranks + moved * _NORMAL)
        places -= places[:, :1]  # So that a value which does not move has exactly no noise.
        spreads = np.sqrt((places - places @ _CHANCES[:, None]) ** 2 @ _CHANCES)
        if self.is_drowned(totals, noise):  # The value could be anywhere, whatever the counts say.
            spreads = np.maximum(spreads, (self.slots - 1) / 3)
        step = self._steps.step / 10**self._steps.column.decimals
        return [(step * spread,) for spread in spreads.tolist()]


def _running(totals: Totals) -> NDArray[np.float64]:
    """The rows up to each step. Noise makes it dip, and setting counts to zero would bias it."""
    running = totals.slots.cumsum(dtype=np.float64)
    highs, lows = np.maximum.accumulate(running), np.minimum.accumulate(running[::-1])[::-1]
    return np.asarray((highs + lows) / 2)


def _places(below: NDArray[np.float64], ranks: Any) -> NDArray[np.intp]:
    return np.asarray(np.minimum(below.searchsorted(ranks, side="right"), len(below) - 1))
