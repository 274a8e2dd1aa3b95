"""Counts and cross-tables."""

from secure_agg.studies._findings import Cell
from secure_agg.studies._statistics.method import Method, Noise, Part, Totals


class Counting(Method):
    columns = noisy_columns = ("count",)
    purpose = "the number of rows"

    def part(self, totals: Totals, min_count: int) -> Part:
        return Part([(totals.count,)])

    def noise(self, totals: Totals, noise: Noise) -> list[tuple[Cell, ...]]:
        return [(noise.count,)]
