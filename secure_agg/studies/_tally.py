"""Adds up one statistic's sums at a site, exactly, a chunk of rows at a time."""

import itertools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from secure_agg.studies._cells import Chunk
from secure_agg.studies._design import Number, Statistic
from secure_agg.studies._statistics.method import Integers, Method

Exact: TypeAlias = NDArray[Any]
"""Python's integers or fractions, as objects."""
_LIMB_BITS = 15
"""Products of so many bits add up exactly in float64 over a chunk, and in int64 over a site."""
_BLOCK = 2**15


class Tallied(NamedTuple):
    """Each has a row for each group."""

    counts: Integers
    """The slots, and then the missing rows if the statistic can have any."""
    sums: Exact
    products: Exact


def group_shape(statistic: Statistic) -> tuple[int, ...]:
    """The last place in each column is for its blanks."""
    return tuple(len(column.groups) + 1 for column in statistic.by)


def shapes(method: Method) -> tuple[tuple[int, int], ...]:
    """Those of `Tallied`."""
    groups, variables = math.prod(group_shape(method.statistic)), len(method.variables)
    widths = method.slots + bool(method.needs), variables, variables * (variables + 1) // 2
    return tuple((groups, width) for width in widths)


def is_possible(method: Method, tallied: Tallied) -> bool:
    """Whether exact totals are within what rows in range can add up to. Not every fault shows."""
    if (tallied.counts < 0).any():
        return False
    rows = tallied.counts[:, : method.slots].sum(axis=1, keepdims=True).astype(object)
    spans = [variable.span for variable in method.variables]
    pairs = [a * b for a, b in itertools.combinations_with_replacement(spans, 2)]
    return all(
        ((sums >= 0) & (sums <= rows * np.array(most, object))).all()
        for sums, most in ((tallied.sums, spans), (tallied.products, pairs))
    )


class Tally:
    def __init__(self, method: Method) -> None:
        self._method = method
        self._counts = np.zeros(shapes(method)[0], np.int64)
        self._limbs = [
            (place, shift)
            for place, variable in enumerate(method.variables)
            for shift in range(0, variable.span.bit_length(), _LIMB_BITS)
        ]
        size = len(self._limbs) + 1 if self._limbs else 0  # The last limb is always 1.
        self._products = np.zeros((len(self._counts), size, size), np.int64)

    def add(self, chunk: Chunk, rows: int) -> None:
        method, width = self._method, self._counts.shape[1]
        groups = self._groups(chunk, rows)
        values = {column.name: chunk[column.name].values for column in method.needs}
        missing = np.logical_or.reduce([chunk[name].blank for name in values])
        if missing.any():
            self._counts[:, -1] += np.bincount(groups[missing], minlength=len(self._counts))
            groups, values = groups[~missing], {name: x[~missing] for name, x in values.items()}
        cells = np.bincount(groups * width + method.slot(values), minlength=self._counts.size)
        self._counts += cells.reshape(-1, width)
        for start in range(0, len(groups) * bool(self._limbs), _BLOCK):
            block = {name: x[start : start + _BLOCK] for name, x in values.items()}
            self._multiply(
                groups[start : start + _BLOCK], [x.read(block) for x in method.variables]
            )

    def result(self) -> Tallied:
        _, *layout = shapes(self._method)
        sums, products = (np.zeros(shape, object) for shape in layout)
        pairs = itertools.combinations_with_replacement(range(sums.shape[1]), 2)
        places = {pair: place for place, pair in enumerate(pairs)}
        for a, (i, shift) in enumerate(self._limbs):
            sums[:, i] += self._products[:, a, -1].astype(object) << shift
            for b, (j, other) in enumerate(self._limbs):
                if i <= j:
                    found = self._products[:, min(a, b), max(a, b)].astype(object)
                    products[:, places[i, j]] += found << shift + other
        return Tallied(self._counts, sums, products)

    def _groups(self, chunk: Chunk, rows: int) -> Integers:
        statistic, groups = self._method.statistic, np.zeros(rows, np.int64)
        for column, size in zip(statistic.by, group_shape(statistic), strict=True):
            places, blank = chunk[column.name]
            if isinstance(column, Number):
                places = np.searchsorted(
                    np.array(column.bins[1:-1], np.int64), places, side="right"
                )
            groups = groups * size + np.where(blank, size - 1, places)
        return groups

    def _multiply(self, groups: Integers, variables: list[Integers]) -> None:
        """Adds to the upper triangle of each group's products, by the shorter of two loops."""
        count, size, _ = self._products.shape
        limbs = np.ones((size, len(groups)))
        for row, (place, shift) in enumerate(self._limbs):
            limbs[row] = variables[place] >> shift & 2**_LIMB_BITS - 1
        if count > 10 * size**2:
            for a, b in itertools.combinations_with_replacement(range(size), 2):
                found = np.bincount(groups, limbs[a] * limbs[b], count)
                self._products[:, a, b] += found.astype(np.int64)
            return
        if count > 1:
            limbs = limbs[:, groups.astype(np.min_scalar_type(count)).argsort(kind="stable")]
        sizes = np.bincount(groups)
        ends = sizes.cumsum()
        for group in np.flatnonzero(sizes):
            own = limbs[:, ends[group] - sizes[group] : ends[group]]
            self._products[group] += (own @ own.T).astype(np.int64)
