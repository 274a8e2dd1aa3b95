"""Quantiles, from a count of the rows at each step of a column."""

import math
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


class Ranking(Method):
    columns = ("quantile", "value")
    noisy_columns = ("value",)
    noise_note = "The noise of a quantile is an estimate. A wider step gives less of it."

    def __init__(self, statistic: Quantiles) -> None:
        super().__init__(statistic)
        self._steps, self._at = Steps(statistic.of, statistic.step), statistic.at
        self.needs, self.slots = (statistic.of,), self._steps.size
        shares = listed([f"{100 * share:g}%" for share in self._at])
        self.purpose = f"the values of {statistic.of.name} under which lie {shares} of the rows"
        self.counted = f"the number of rows at {self._steps}"

    def slot(self, values: Values) -> Integers:
        return self._steps.place(values)

    def part(self, totals: Totals, min_count: int) -> Part:
        if (count := totals.count) < 1:
            return Part([(share, None) for share in self._at])
        below, rows = _running(totals), list[tuple[Cell, ...]]()
        for share in self._at:
            rank, rest = divmod(Fraction(repr(share)) * (count - 1), 1)
            low, high = _places(below, [rank, min(rank + 1, count - 1)]).tolist()
            rows.append((share, float(self._steps.value(low + (high - low) * rest))))
        return Part(rows)

    def noise(self, totals: Totals, noise: Noise) -> list[tuple[Cell, ...]]:
        """Noise in the counts on either side moves the rank. This is how far the value follows."""
        if (count := totals.count) < 1:
            return [(None,)] * len(self._at)
        below, rows = _running(totals), list[tuple[Cell, ...]]()
        step, chances = self._steps.value(1) - self._steps.value(0), np.exp(-(_NORMAL**2) / 2)
        for share in self._at:
            rank = share * (count - 1)
            left = int(_places(below, rank)) + 0.5
            moved = noise.count * math.sqrt(
                (1 - share) ** 2 * left + share**2 * (self.slots - left)
            )
            places = _places(below, rank + moved * _NORMAL)
            rows.append((float(step) * math.sqrt(np.cov(places, aweights=chances, ddof=0)),))
        return rows


def _running(totals: Totals) -> NDArray[np.float64]:
    """The rows up to each step. Noise makes it dip, and setting counts to zero would bias it."""
    running = totals.slots.cumsum(dtype=np.float64)
    highs, lows = np.maximum.accumulate(running), np.minimum.accumulate(running[::-1])[::-1]
    return np.asarray((highs + lows) / 2)


def _places(below: NDArray[np.float64], ranks: Any) -> NDArray[np.intp]:
    return np.asarray(np.minimum(below.searchsorted(ranks, side="right"), len(below) - 1))
