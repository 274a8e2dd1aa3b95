"""Draws a client's sample of records, and adds them up one chunk at a time."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from secure_agg_crypto.encoding.clipped_sums import add_clipped
from secure_agg_crypto.errors import Party, concerning
from secure_agg_crypto.privacy.calibration import steps_to_bound
from secure_agg_crypto.structure.nodes import Reading
from secure_agg_crypto.structure.records import Records
from secure_agg_crypto.structure.rows import with_rows
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms.schemes import Sampled
from secure_agg_crypto.vectors.draws import Randomness, words

_FINE_BITS = 8
"""Records are added in steps so much finer than the ring's, to which their sum is rounded once."""
_CHUNK_RECORDS, _CHUNK_VALUES = 256, 2**24
_DRAWN_AT_ONCE = 2**16
log = logging.getLogger("secure_agg")


def sampled_sum(
    records: Records,
    like: Structure,
    scheme: Sampled,
    who: Party,
    randomness: Randomness,
    *,
    watched: bool,
) -> list[Array]:
    """For each tensor, the flat sum of a fresh sample's clipped records, in the ring's steps.

    Where a server sees failures (`watched`), an empty sample reads one record too. Or that server
    could send what no record fits, and tell from the failures how often the sample is empty.
    """

    def read(indices: Array) -> list[Array]:
        rows, reading = len(indices), Reading(lenient=True)
        given = records.values(indices)
        with concerning(who), concerning("the values of its Records"):
            with_rows(like.root, rows).collect(like.kept(given, lenient=True), reading)
        return [x.reshape(rows, len(y)) for x, y in zip(reading.arrays, totals, strict=True)]

    totals = [np.zeros(math.prod(leaf.shape), np.int64) for leaf in like.leaves]
    values = max(sum(map(len, totals)), 1)
    fine = steps_to_bound(values) << _FINE_BITS
    size = min(max(_CHUNK_VALUES // values, 1), _CHUNK_RECORDS)
    chunks = _chunks(records.count, scheme.sampling_rate, size, randomness)
    lost = [add_clipped(totals, read(indices), scheme.l2_bound, fine) for indices in chunks]
    if watched and records.count and not lost:
        read(np.zeros(1, np.int64))
    if any(lost):
        log.warning("%s: some records hold NaN, infinity or no number, which count as zeros", who)
    return [(total + (1 << _FINE_BITS - 1)) >> _FINE_BITS for total in totals]


def _chunks(count: int, rate: float, size: int, randomness: Randomness) -> Iterator[Array]:
    """Each index with a chance of `rate`, or less by under 2**-64, and `size` at a time."""
    last = int(math.ldexp(rate, 64)) - 1
    held = np.zeros(0, np.int64)
    for start in range(0, count if last >= 0 else 0, _DRAWN_AT_ONCE):
        uniform = words(randomness.key(), 2 * min(_DRAWN_AT_ONCE, count - start)).view(np.uint64)
        held = np.concatenate([held, start + np.flatnonzero(uniform <= np.uint64(last))])
        while len(held) >= size:
            yield held[:size].copy()
            held = held[size:]
    if len(held):
        yield held
