"""Exact draws of symmetric whole-number noise, by inverting its cumulative distribution.

A draw is a uniform number of which only as many bits are read as decide it: 32 nearly always, then
128, and then twice as many each time against a table of that precision. So there is no cut tail and
no rounding to add to delta. Warning: the table look-ups are not constant-time.
"""

import bisect
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from secure_agg_crypto.primitives.randomness import Random, random_bits
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors import kernel
from secure_agg_crypto.vectors.draws import Randomness, words

GUIDE_BITS = 18
UNDECIDED = -(2**31)
_FIRST_PRECISION = 128
_GUARD_BITS = 96


@dataclass(frozen=True)
class Law:
    weights: Callable[[Fraction, int], list[int]]
    """Given the variance and `bits`: numbers in proportion to `P(X = x)`, for `x` from `-n` to 0.

    The tails past `n` hold less than `2**-bits`, and rounding may spoil the last 64 of the bits.
    """
    variance: Fraction


@dataclass(frozen=True)
class _Table:
    first: int
    """The value that belongs to the first of `words`."""
    words: Array
    """The first 32 bits of each value's cumulative probability."""
    guide: Array
    """By the top bits of a word: the value, or `UNDECIDED` where they do not settle it."""


def draw(law: Law, count: int, randomness: Randomness) -> Array:
    """`count` independent values, as int32."""
    table = _table(law)
    drawn = _look_up(table, count, randomness.key())
    for index in np.flatnonzero(drawn < UNDECIDED // 2).tolist():
        word = int(table.words[int(drawn[index]) - UNDECIDED])
        drawn[index] = _break_tie(law, word, randomness.secret)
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


def _break_tie(law: Law, uniform: int, random: Random) -> int:
    known, precision = 32, _FIRST_PRECISION
    while True:
        uniform = uniform << (precision - known) | random_bits(precision - known, random)
        steps = _cumulative(law, precision)
        place = bisect.bisect_left(steps, uniform)
        if 0 < place < len(steps) and steps[place - 1] + 2 < uniform < steps[place] - 2:
            return place - len(steps) // 2
        known, precision = precision, 2 * precision


@functools.lru_cache(maxsize=32)
def _table(law: Law) -> _Table:
    steps = _cumulative(law, _FIRST_PRECISION)
    top = np.array([min(x >> (_FIRST_PRECISION - 32), 2**32 - 1) for x in steps], np.uint32)
    # Of the tails, whose first words are all alike, one entry each is enough to show a tie.
    start, stop = np.searchsorted(top, 1) - 1, np.searchsorted(top, 2**32 - 1) + 1
    top, first = top[start:stop], int(start) - len(steps) // 2
    edges = np.arange(2**GUIDE_BITS + 1, dtype=np.int64) << (32 - GUIDE_BITS)
    places = np.searchsorted(top.astype(np.int64), edges)
    guide = np.where(places[:-1] == places[1:], places[:-1] + first, UNDECIDED).astype(np.int32)
    return _Table(first, top, guide)


@functools.lru_cache(maxsize=4)
def _cumulative(law: Law, precision: int) -> list[int]:
    """`P(X <= x) * 2**precision` to within 1, for each `x` from `-n` to `n`."""
    weights = law.weights(law.variance, precision + _GUARD_BITS)
    sums = list(itertools.accumulate([*weights, *weights[-2::-1]]))
    return [(part << precision) // sums[-1] for part in sums]
