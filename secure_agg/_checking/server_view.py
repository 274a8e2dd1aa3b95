"""What the server receives shows no sign of the inputs.

Each statistic is the share of `_LENGTH` independent values that have a property of known chance.
By Hoeffding's inequality it strays by `_TOLERANCE` with a chance below `_FALSE_ALARM`. There are
about 2,000 statistics for each client, so 6 clients raise a false alarm with a chance near 1e-14.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secure_agg._checking.run import Case, HonestRun, Violation, full_segment, suited, trial
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.vectors import packing
from secure_agg_crypto.vectors.rings import Lanes, Layout, Ring, Vector

_LENGTH = 2**14
_FALSE_ALARM = 1e-18
_TOLERANCE = math.sqrt(math.log(2 / _FALSE_ALARM) / (2 * _LENGTH))
# Reducing bytes modulo 171, or 64-bit words modulo 3 * 2**61 + 1, gives a bias that shows.
_MASKED = tuple(full_segment(q, _LENGTH) for q in (2**3, 171, 3 * 2**61 + 1, 2**100, 2**100))
_CUTS = 12


def check(protocol: Protocol, clients: int) -> None:
    with trial("with arbitrary inputs"):
        _check_inputs_absent(Case.sample(protocol, clients, (full_segment(2**128, 4),)))
    masked = protocol.uploads_masked_vector
    layout = suited(_MASKED if masked else (full_segment(2**64, 8),), protocol, clients)
    for name, share in (("zeros", 0), ("the largest values", 1)):
        with trial(f"with {name} as every input"):
            constant = [[share * segment.largest] * segment.length for segment in layout]
            case = Case.of(protocol, layout, [constant] * clients)
            first, second = _uploads(case), _uploads(case.retried())
            if masked:
                _check_masks(layout, first, second)
            contents = [bytes(upload.payload) or upload.header for upload in first + second]
            if len(set(contents)) < len(contents):
                raise Violation("an upload repeats, between clients or between runs")


def _uploads(case: Case) -> list[Message]:
    run = HonestRun(case)
    run.play_honestly()
    return [reply for turn, reply in run.replies.items() if turn.is_upload]


def _check_inputs_absent(case: Case) -> None:
    run = HonestRun(case)
    run.play_honestly()
    for client, (numbers,) in enumerate(case.inputs):
        spellings = [bytes(packing.pack(case.context.layout, case.vector(client)))[:16]]
        for n in numbers:
            spellings += [n.to_bytes(16, "little"), n.to_bytes(16, "big"), str(n).encode()]
        for turn, reply in run.replies.items():
            received = reply.header + bytes(reply.payload)
            if any(spelling in received for spelling in spellings):
                raise Violation(f"the input of client {client} is in a {turn.stage!r} reply")


def _check_masks(layout: Layout, first: list[Message], second: list[Message]) -> None:
    size = packing.packed_size(layout)
    now, later = ([packing.unpack(layout, u.payload[:size]) for u in us] for us in (first, second))
    for client, (vector, again) in enumerate(zip(now, later, strict=True)):
        _check_uniform(layout, vector, f"the upload of client {client}")
        change = _difference(layout, vector, again)
        _check_uniform(layout, change, f"the change in client {client}'s upload between runs")
    for a, b in itertools.pairwise(range(len(now))):
        gap = _difference(layout, now[a], now[b])
        _check_uniform(layout, gap, f"the difference between the uploads of clients {a} and {b}")
    # Two of these 100-bit values agree with a chance of 2**-100, so a repeat is a mask used twice.
    wide = [lanes for v in now + later for s, lanes in zip(layout, v, strict=True) if s.ring.wide]
    values = np.concatenate(wide)
    values = values[np.argsort(values[:, 0])]
    if (values[1:] == values[:-1]).all(axis=1).any():
        raise Violation("a mask repeats, within an upload or between two")


def _difference(layout: Layout, left: Vector, right: Vector) -> Vector:
    result = [lanes.copy() for lanes in left]
    for segment, lanes, other in zip(layout, result, right, strict=True):
        segment.ring.subtract(lanes, other)
        segment.ring.reduce(lanes)
    return result


def _check_uniform(layout: Layout, vector: Vector, what: str) -> None:
    for segment, lanes in zip(layout, vector, strict=True):
        for event, holds, chance in _events(segment.ring, lanes):
            share = np.count_nonzero(holds) / len(holds)
            if abs(share - chance) > _TOLERANCE:
                raise Violation(
                    f"{what} is not uniform modulo {segment.ring.modulus}: {share:.1%} of its "
                    f"values {event}, and {chance:.1%} should"
                )


def _events(ring: Ring, lanes: Lanes) -> Iterator[tuple[str, NDArray[Any], float]]:
    """Properties of a value: a description, where each holds, and its chance if uniform."""
    modulus = ring.modulus
    words = np.ascontiguousarray(lanes.T) if ring.wide else lanes.astype(np.uint64)[None]
    for bit in range(ring.bits):
        periods, rest = divmod(modulus, 2 << bit)
        ones = (periods << bit) + max(0, rest - (1 << bit))
        yield f"have bit {bit} set", words[bit // 64] & np.uint64(1 << bit % 64), ones / modulus
    top = modulus >> 64 if ring.wide else modulus
    for cut in sorted({top * i // _CUTS for i in range(1, _CUTS)}):
        yield f"are in the lowest {cut / top:.0%} of the ring", words[-1] < cut, cut / top
