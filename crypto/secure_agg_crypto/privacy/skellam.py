"""Skellam noise, the difference of two Poisson draws, by inverting its cumulative distribution.

A draw is a uniform number of which only as many bits are read as decide it: 32 nearly always, then
128, and then twice as many each time against a table of that precision. So there is no cut tail and
no rounding to add to delta. Warning: the table look-ups are not constant-time.
"""

import bisect
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.primitives.randomness import Random, random_bits
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors import kernel
from secure_agg_crypto.vectors.draws import Randomness, words

MAX_TABLE_DEVIATION = 4096
"""Wider noise is a sum of draws, since the variances of Skellam draws add."""
MAX_DRAWS = 2**32
GUIDE_BITS = 18
UNDECIDED = -(2**31)
_FIRST_PRECISION = 128
_GUARD_BITS = 96
_DRAWS_AT_ONCE = 2**22


def reach(variance: float, bits: float) -> int:
    """A size that a draw passes with a chance below 2**-bits, by Bernstein's inequality."""
    exponent = (bits + 1) * math.log(2)
    return math.ceil(exponent / 3 + math.sqrt(exponent**2 / 9 + 2 * exponent * variance))


def draws_for(variance: float, count: int) -> int:
    """How many draws make one value's noise."""
    draws = math.ceil(variance / MAX_TABLE_DEVIATION**2)
    if draws > 1 and draws * count > MAX_DRAWS:
        raise InputError(
            f"this noise takes over {MAX_DRAWS} draws from each client; count in larger units, so "
            "that the ",
            Option("sensitivity"),
            " is smaller",
        )
    return draws


def sample(variance: float, count: int, randomness: Randomness) -> Array:
    """`count` independent values."""
    draws = draws_for(variance, count)
    if draws == 1:
        return _draw(_table(variance), count, randomness)
    table = _table(math.nextafter(variance / draws, math.inf))
    total, batch = np.zeros(count, np.int64), max(1, _DRAWS_AT_ONCE // max(count, 1))
    for done in range(0, draws, batch):
        rows = min(batch, draws - done)
        total += (
            _draw(table, rows * count, randomness).reshape(rows, count).sum(axis=0, dtype=np.int64)
        )
    return total


@dataclass(frozen=True)
class _Table:
    variance: float
    first: int
    """The value that belongs to the first of `words`."""
    words: Array
    """The first 32 bits of each value's cumulative probability."""
    guide: Array
    """By the top bits of a word: the value, or `UNDECIDED` where they do not settle it."""


def _draw(table: _Table, count: int, randomness: Randomness) -> Array:
    drawn = _look_up(table, count, randomness.key())
    for index in np.flatnonzero(drawn < UNDECIDED // 2).tolist():
        word = int(table.words[int(drawn[index]) - UNDECIDED])
        drawn[index] = _break_tie(table.variance, word, randomness.secret)
    return drawn


def _look_up(table: _Table, count: int, key: bytes) -> Array:
    """A word that is in the table decides nothing, and gives `UNDECIDED` plus its place there."""
    if level := kernel.aes_level():
        drawn = np.empty(count, np.int32)
        kernel.compiled.look_up(level, key, table.guide, table.words, table.first, drawn)
        return drawn
    uniform = words(key, count)
    drawn = table.guide.take(uniform >> (32 - GUIDE_BITS))
    undecided = np.flatnonzero(drawn == UNDECIDED)
    places = np.searchsorted(table.words, uniform[undecided])
    tied = table.words[places] == uniform[undecided]
    drawn[undecided] = places + np.where(tied, UNDECIDED, table.first)
    return drawn


def _break_tie(variance: float, uniform: int, random: Random) -> int:
    known, precision = 32, _FIRST_PRECISION
    while True:
        uniform = uniform << (precision - known) | random_bits(precision - known, random)
        steps = _cumulative(variance, precision)
        place = bisect.bisect_left(steps, uniform)
        if 0 < place < len(steps) and steps[place - 1] + 2 < uniform < steps[place] - 2:
            return place - len(steps) // 2
        known, precision = precision, 2 * precision


@functools.lru_cache(maxsize=4)
def _table(variance: float) -> _Table:
    steps = _cumulative(variance, _FIRST_PRECISION)
    top = np.array([min(x >> (_FIRST_PRECISION - 32), 2**32 - 1) for x in steps], np.uint32)
    # Of the tails, whose first words are all alike, one entry each is enough to show a tie.
    start, stop = np.searchsorted(top, 1) - 1, np.searchsorted(top, 2**32 - 1) + 1
    top, first = top[start:stop], int(start) - len(steps) // 2
    edges = np.arange(2**GUIDE_BITS + 1, dtype=np.int64) << (32 - GUIDE_BITS)
    places = np.searchsorted(top.astype(np.int64), edges)
    guide = np.where(places[:-1] == places[1:], places[:-1] + first, UNDECIDED).astype(np.int32)
    return _Table(variance, first, top, guide)


@functools.lru_cache(maxsize=4)
def _cumulative(variance: float, precision: int) -> list[int]:
    """`P(X <= x) * 2**precision` to within 1, for each `x` from `-n` to `n`.

    `P(X = x)` is proportional to the Bessel function `I_x(variance)`, whose recurrence is stable
    downwards from any start far enough out (Miller's algorithm).
    """
    top, bottom = variance.as_integer_ratio()
    above, weights = 0, [1 << (precision + _GUARD_BITS)]
    for x in range(reach(variance, precision + _GUARD_BITS), 0, -1):
        weights.append(above + 2 * x * bottom * weights[-1] // top)
        above = weights[-2]
    sums = list(itertools.accumulate([*weights, *weights[-2::-1]]))
    return [(part << precision) // sums[-1] for part in sums]
