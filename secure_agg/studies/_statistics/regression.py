"""Least squares from exact sums of products. Nothing is rounded until the table is written."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import gmpy2
from scipy import special

from secure_agg.studies._design import Category, Column, Number, Regression
from secure_agg.studies._findings import Cell
from secure_agg.studies._statistics.method import Method, Part, Totals, Variable, listed

INTERCEPT = "intercept"


class _SingularError(Exception):
    """The term at `place` follows from the earlier ones at `others`."""

    def __init__(self, place: int, others: list[int]) -> None:
        self.place, self.others = place, others


class LeastSquares(Method):
    columns = ("term", "estimate", "std_error", "p_value")

    def __init__(self, statistic: Regression) -> None:
        super().__init__(statistic)
        self._on = statistic.on
        self.needs = (*statistic.on, statistic.of)
        self.variables = tuple(x for column in self.needs for x in _variables(column))
        self._terms = [INTERCEPT, *(x.name for x in self.variables[:-1])]
        self.most_rows = len(self._terms)
        others = listed([column.name for column in statistic.on])
        self.purpose = f"a linear regression of {statistic.of.name} on {others}"

    def part(self, totals: Totals, min_count: int) -> Part:
        part, matrix = Part([]), self._matrix(totals)
        used, hidden = self._choose(matrix, min_count, part)
        baselines = [f"{x.name}={x.groups[0]}" for x in self._on if isinstance(x, Category)]
        against = f", with the baseline {listed(baselines)}" * bool(baselines)
        part.notes.append(f"the fit is of {totals.count:,} rows{against}")
        found: dict[int, tuple[Cell, ...]] = {}
        if totals.count < len(used):
            part.faults.append(
                f"the regression is singular: it has fewer rows than its {len(used)} terms; take "
                "columns out of `on` or `by`"
            )
        else:
            try:
                found = self._solve(matrix, used)
            except _SingularError as error:
                part.faults.append(
                    self._explain(used[error.place], [used[i] for i in error.others])
                )
            except OverflowError:
                part.faults.append(
                    "the regression is so nearly singular that its numbers are too large to "
                    "write; take columns out of `on`"
                )
        for place, term in enumerate(self._terms):
            shown = place in found and place not in hidden
            part.rows.append((term, *(found[place] if shown else (None,) * 3)))
        return part

    def _matrix(self, totals: Totals) -> list[list[int]]:
        """The sums of products of the intercept, the terms and the outcome, in their units."""
        count, sums, lows = totals.count, totals.sums, [x.low for x in self.variables]
        firsts = [total + count * low for total, low in zip(sums, lows, strict=True)]
        matrix = [[count, *firsts], *([first] * (len(lows) + 1) for first in firsts)]
        pairs = itertools.combinations_with_replacement(range(len(lows)), 2)
        for (i, j), product in zip(pairs, totals.products, strict=True):
            matrix[i + 1][j + 1] = product + lows[i] * firsts[j] + lows[j] * sums[i]
            matrix[j + 1][i + 1] = matrix[i + 1][j + 1]
        return matrix

    def _choose(
        self, matrix: list[list[int]], min_count: int, part: Part
    ) -> tuple[list[int], set[int]]:
        """The terms that have rows, and those whose estimates would describe a small group."""
        used, hidden = list(range(len(self._terms))), set[int]()
        for column in self._on:
            if isinstance(column, Number):
                continue
            places = [i for i, x in enumerate(self.variables, 1) if x.column == column]
            counts = [matrix[0][place] for place in places]
            counts.insert(0, matrix[0][0] - sum(counts))
            least = max(min_count, 1)
            for group, place, count in zip(column.groups, [0, *places], counts, strict=True):
                if count >= least:
                    continue
                hidden |= {place} if place else {0, *places}
                expected = place and isinstance(column, Category) and group == column.other
                (part.notes if expected else part.faults).append(
                    f"{column.name}={group} has {f'under {least}' if least > 1 else 'no'} rows, so "
                    + (
                        "its term is empty"
                        if place
                        else f"the intercept and {column.name} are empty"
                    )
                    + ("" if place else "; a baseline, which is listed first, needs more")
                )
            filled = [place for place, count in zip([0, *places], counts, strict=True) if count]
            used = [place for place in used if place not in places or place in filled[1:]]
        return used, hidden

    def _solve(self, matrix: list[list[int]], used: list[int]) -> dict[int, tuple[Cell, ...]]:
        chosen = [*used, len(self._terms)]
        swept, determinant = _sweep([[matrix[i][j] for j in chosen] for i in chosen])
        freedom = matrix[0][0] - len(used)
        residual = Fraction(max(int(swept[-1][-1]), 0), determinant)
        found: dict[int, tuple[Cell, ...]] = {}
        for row, place in enumerate(used):
            decimals = self.variables[place - 1].decimals if place else 0
            scale = Fraction(10**decimals, 10 ** self.variables[-1].decimals)
            estimate = Fraction(int(swept[row][-1]), determinant) * scale
            error = p_value = None
            if freedom:
                variance = residual / freedom * Fraction(int(swept[row][row]), determinant)
                error = math.sqrt(variance * scale**2)
            if error is not None and (error or estimate):
                p_value = (
                    2 * float(special.stdtr(freedom, -abs(estimate) / error)) if error else 0.0
                )
            found[place] = float(estimate), error, p_value
        return found

    def _explain(self, place: int, others: Sequence[int]) -> str:
        names = [self._terms[other] for other in others if other]
        cause = f"follows exactly from {listed(names)}" if names else "is the same in every row"
        column = self.variables[place - 1].column.name
        return (
            f"the regression is singular: {self._terms[place]} {cause}; take {column} out of `on`"
        )


def _variables(column: Column) -> list[Variable]:
    if not isinstance(column, Category):
        return [Variable.of(column)]
    levels = list(enumerate(column.groups))[1:]
    return [Variable(f"{column.name}={group}", column, level=level) for level, group in levels]


def _sweep(matrix: list[list[int]]) -> tuple[list[list[Any]], int]:
    """Sweeps all but the last row, with Bareiss's exact divisions.

    Over the determinant that is returned, the result holds the inverse, the estimates in its last
    column, and the residual sum of squares in its corner.
    """
    rows, previous = [[gmpy2.mpz(x) for x in row] for row in matrix], gmpy2.mpz(1)
    for k in range(len(rows) - 1):
        lead = rows[k]
        if (pivot := lead[k]) <= 0:
            raise _SingularError(k, [i for i in range(k) if rows[i][k]])
        for i, row in enumerate(rows):
            if i != k:
                factor = row[k]
                rows[i] = [
                    (pivot * x - factor * y) // previous for x, y in zip(row, lead, strict=True)
                ]
                rows[i][k] = -factor
        lead[k], previous = previous, pivot
    return rows, int(previous)
