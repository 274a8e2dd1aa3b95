"""The total, mean and standard deviation of a column."""

import math
from fractions import Fraction

from secure_agg.studies._design import Summary
from secure_agg.studies._findings import Cell
from secure_agg.studies._statistics.method import Method, Noise, Part, Totals, Variable


class Summarising(Method):
    columns = noisy_columns = ("count", "missing", "total", "mean", "sd")
    noise_note = (
        "The noise of a mean or sd is an estimate, which holds while it is small beside the value."
    )

    def __init__(self, statistic: Summary) -> None:
        super().__init__(statistic)
        self._of = Variable.of(statistic.of)
        self._scale: int = 10**self._of.decimals
        self.needs, self.variables = (statistic.of,), (self._of,)
        self.purpose = f"the total, mean and standard deviation of {statistic.of.name}"

    def part(self, totals: Totals, min_count: int) -> Part:
        count, spread = totals.count, self._spread(totals)
        total = Fraction(totals.sums[0] + count * self._of.low, self._scale)
        mean = float(total / count) if count > 0 else None
        sd = None if spread is None else spread / self._scale
        shown = round(total) if self._scale == 1 else float(round(total, self._of.decimals))
        return Part([(count, totals.missing, shown, mean, sd)])

    def noise(self, totals: Totals, noise: Noise) -> list[tuple[Cell, ...]]:
        """The total is linear in the noised sums. The mean and sd are taken to be nearly so."""
        count, half = totals.count, self._of.span / 2
        total = math.hypot(half * noise.centred, (self._of.low + half) * noise.count)
        mean = sd = None
        if count > 0:
            centre = float(totals.sums[0]) / count / half - 1
            mean = half * math.hypot(noise.centred, centre * noise.count) / count / self._scale
            if spread := self._spread(totals):
                by_count = 0.5 + centre**2 - (spread / half) ** 2
                squares = noise.squared / 2, 2 * centre * noise.centred, by_count * noise.count
                sd = half**2 * math.hypot(*squares) / (count - 1) / (2 * spread) / self._scale
        return [(noise.count, noise.count, total / self._scale, mean, sd)]

    def _spread(self, totals: Totals) -> float | None:
        """The standard deviation in units. There is none if noise left a negative variance."""
        if (count := totals.count) < 2:
            return None
        squares = totals.products[0] - Fraction(totals.sums[0] ** 2, count)
        return math.sqrt(squares / (count - 1)) if squares >= 0 else None
