"""Expands keys into masks and adds them to a vector in place.

A mask is made a cache-sized block at a time, and every key's block is added before the next block
of the vector is touched. A block's nonce is its segment, its position and a draw number, so no
part of a stream is used twice.
"""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.vectors import kernel, keystream, threads
from secure_agg_crypto.vectors.rings import Lanes, Layout, Ring, Vector, is_plain

_NONCE = struct.Struct(">III")
_BYTES_WORTH_A_THREAD = 1 << 23
_KEY_BYTES = 32
_KEYS_AT_ONCE = 256
_Blocks = tuple[Ring, Lanes, int, int]
"""Consecutive blocks: their ring and lanes, their segment, and the number of the first."""
_Keys = Sequence[tuple[bytes, bool]]


class Run(NamedTuple):
    """Part of a segment. It starts on a block."""

    ring: Ring
    lanes: Lanes
    segment: int
    start: int


def apply_masks(
    layout: Layout, vector: Vector, add: Sequence[bytes] = (), subtract: Sequence[bytes] = ()
) -> None:
    """Expands keys into masks, and adds them to a vector or subtracts them, in place.

    Args:
        layout: The vector's segments. A role has them in `context.layout`.
        vector: One array for each segment.
        add: The keys whose masks are added. A key has 32 bytes, and must never mask two inputs.
        subtract: The keys whose masks are subtracted.

    Raises:
        InputError: A key has another length.

    Example:
        >>> import os
        >>> from secure_agg.protocols import apply_masks
        >>> from secure_agg_crypto.vectors.rings import Ring, Segment
        >>> layout = (Segment(Ring(256), length=3, largest=9),)
        >>> vector, key = [np.uint8([1, 2, 3])], os.urandom(32)
        >>> apply_masks(layout, vector, add=[key])
        >>> apply_masks(layout, vector, subtract=[key])
        >>> vector[0].tolist()
        [1, 2, 3]
    """
    pairs = enumerate(zip(layout, vector, strict=True))
    apply_to_runs([Run(x.ring, lanes, index, 0) for index, (x, lanes) in pairs], add, subtract)


def apply_to_runs(runs: Sequence[Run], add: Sequence[bytes], subtract: Sequence[bytes]) -> None:
    keys = [(key, True) for key in add] + [(key, False) for key in subtract]
    if any(len(key) != _KEY_BYTES for key, _ in keys):
        raise InputError(f"a mask's key has {_KEY_BYTES} bytes")
    work = len(keys) * sum(run.lanes.nbytes for run in runs)
    workers = max(1, min(threads.cores(), work // _BYTES_WORTH_A_THREAD))
    shares: list[list[_Blocks]] = [[] for _ in range(workers)]
    turn = 0
    for ring, lanes, index, offset in runs:
        step = keystream.BLOCK_BYTES // ring.value_bytes
        length = step * max(1, math.ceil(len(lanes) / step / workers))
        for start in range(0, len(lanes), length):
            blocks = ring, lanes[start : start + length], index, (offset + start) // step
            shares[turn % workers].append(blocks)
            turn += 1
    level, joined = kernel.aes_level(), b"".join([*add, *subtract])

    def apply_share(share: list[_Blocks]) -> None:
        rest: list[_Blocks] = []
        for ring, lanes, segment, first in share:
            if level and ring.binary and is_plain(ring, lanes):
                kernel.compiled.add_masks(
                    level, lanes, ring.value_bytes, joined, len(add), segment, first
                )
                continue
            step = keystream.BLOCK_BYTES // ring.value_bytes
            starts = range(0, len(lanes), step)
            rest += [(ring, lanes[at : at + step], segment, first + at // step) for at in starts]
        if rest:
            _apply(rest, keys)

    threads.for_each(apply_share, shares, min(workers, turn))


def _apply(blocks: list[_Blocks], keys: _Keys) -> None:
    """Takes single blocks."""
    route, raw = keystream.fastest(), keystream.scratch()
    out = raw.data
    for first in range(0, len(keys), _KEYS_AT_ONCE):
        streams = [(route(key), adds) for key, adds in keys[first : first + _KEYS_AT_ONCE]]
        for ring, lanes, segment, block in blocks:
            size, nonce = lanes.nbytes, _NONCE.pack(segment, block, 0)
            mask, binary = ring.view(raw[:size]), ring.binary
            for fill, adds in streams:
                if binary:
                    fill(nonce, size, out)
                else:
                    mask = _sample(ring, len(lanes), fill, segment, block, raw)
                (ring.add if adds else ring.subtract)(lanes, mask)


def _sample(
    ring: Ring, count: int, fill: keystream.Fill, segment: int, block: int, raw: NDArray[np.uint8]
) -> Lanes:
    """Draws uniform values by rejection, since reducing modulo this ring would bias them."""
    kept: list[Lanes] = []
    while count:
        size = min(keystream.BLOCK_BYTES, (2 * count + 16) * ring.value_bytes)
        fill(_NONCE.pack(segment, block, len(kept)), size, raw.data)
        draws = ring.view(raw[:size]) & ring.lane.type(2**ring.bits - 1)
        kept.append(np.compress(draws < ring.modulus, draws)[:count])
        count -= len(kept[-1])
    return np.concatenate(kept)
