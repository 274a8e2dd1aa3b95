"""Vectors on the wire: a segment of `n` values in `b` bits takes `ceil(n * b / 8)` bytes.

Each block of values is cut into planes, from the low bits up: little-endian words of 64, 32, 16
and 8 bits while they fit, then single bits. Planes keep every step a contiguous NumPy operation.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.vectors import kernel, scratch
from secure_agg_crypto.vectors.rings import (
    Lanes,
    Layout,
    Ring,
    Segment,
    Vector,
    is_plain,
    room_of,
    zeros,
)

Buffer = bytes | memoryview
_BLOCK = 1 << 17
_BITS = (1 << np.arange(8, dtype=np.uint8))[:, None]
_Bytes = NDArray[np.uint8]


def packed_size(layout: Layout) -> int:
    return sum((segment.length * segment.ring.bits + 7) // 8 for segment in layout)


def pack(layout: Layout, vector: Vector) -> memoryview:
    """Returns a vector as read-only bytes for a payload, each value in its ring's number of bits.

    Args:
        layout: The vector's segments. A role has them in `context.layout`.
        vector: One array for each segment.

    Example:
        >>> from secure_agg.protocols import pack
        >>> from secure_agg_crypto.vectors.rings import Ring, Segment
        >>> layout = (Segment(Ring(256), length=3, largest=9),)
        >>> bytes(pack(layout, [np.uint8([1, 2, 3])]))
        b'\\x01\\x02\\x03'
    """
    return _pack_into(scratch.allocate(packed_size(layout)), layout, vector).data.toreadonly()


def pack_over(layout: Layout, vector: Vector, trailer: bytes = b"") -> memoryview:
    """Like `pack`, but may overwrite the vector, since fresh pages cost more than the packing."""
    room, size = room_of(layout, vector), packed_size(layout)
    if room is None or len(room) < size + len(trailer):
        room = _pack_into(scratch.allocate(size + len(trailer)), layout, vector)
    else:
        level, first = kernel.level(), layout[0].ring
        done = int(level is not None and not first.wide)
        if level is not None and done:
            kernel.compiled.pack_over(level, vector[0], first.value_bytes, first.bits)
        for ring, index, span, out in _blocks(layout[done:], room[packed_size(layout[:done]) :]):
            _pack_block(ring, vector[done + index][span].copy(), out)  # It ends before the next.
    room[size : size + len(trailer)] = np.frombuffer(trailer, np.uint8)
    return room[: size + len(trailer)].data.toreadonly()


def pack_run(ring: Ring, lanes: Lanes) -> memoryview:
    """The bytes of part of a segment that starts on a block. They may be a view of the lanes."""
    if ring.bits == 8 * ring.lane.itemsize and is_plain(ring, lanes):
        return lanes.view(np.uint8).data.toreadonly()
    return pack((Segment(ring, len(lanes), 0),), [lanes])


def _pack_into(packed: _Bytes, layout: Layout, vector: Vector) -> _Bytes:
    for ring, index, span, out in _blocks(layout, packed):
        _pack_block(ring, vector[index][span], out)
    return packed


def _pack_block(ring: Ring, lanes: Lanes, out: _Bytes) -> None:
    if (level := kernel.level()) is not None and not ring.wide and is_plain(ring, lanes):
        kernel.compiled.pack(level, lanes, ring.value_bytes, ring.bits, out)
    elif ring.wide:
        _pack(lanes[:, 0], 64, out[: 8 * len(lanes)])
        _pack(lanes[:, 1], ring.bits - 64, out[8 * len(lanes) :])
    else:
        _pack(lanes, ring.bits, out)


def check(layout: Layout, payload: Buffer) -> None:
    """Refuses a payload that is not a vector of this layout."""
    if len(payload) != packed_size(layout):
        raise ProtocolError(f"expected a vector of {packed_size(layout)} bytes, not {len(payload)}")
    if all(segment.ring.binary for segment in layout):
        return
    for ring, _, span, raw in _blocks(layout, np.frombuffer(payload, np.uint8)):
        if not ring.binary and int(_lanes(ring, span, raw).max()) >= ring.modulus:
            raise ProtocolError("a vector holds a value outside its ring")


def accumulate(layout: Layout, total: Vector, payload: Buffer, *, subtract: bool = False) -> None:
    """Adds a checked payload to `total`, a block at a time."""
    level, sign, offset = kernel.level(), -1 if subtract else 1, 0
    for segment, lanes in zip(layout, total, strict=False):  # Paillier adds to the first few only.
        ring, size = segment.ring, packed_size((segment,))
        packed, offset = np.frombuffer(payload, np.uint8, size, offset), offset + size
        if level is not None and ring.binary and not ring.wide and is_plain(ring, lanes):
            kernel.compiled.add_packed(level, lanes, ring.value_bytes, ring.bits, packed, sign)
            continue
        for _, _, span, raw in _blocks((segment,), packed):
            (ring.subtract if subtract else ring.add)(lanes[span], _lanes(ring, span, raw))


def unpack(layout: Layout, payload: Buffer) -> Vector:
    """Returns the vector in a payload, as one new array for each segment.

    Args:
        layout: The vector's segments. A role has them in `context.layout`.
        payload: What `pack` returned.

    Raises:
        ProtocolError: The payload has the wrong length, or a value outside its ring.

    Example:
        >>> from secure_agg.protocols import unpack
        >>> from secure_agg_crypto.vectors.rings import Ring, Segment
        >>> layout = (Segment(Ring(256), length=3, largest=9),)
        >>> unpack(layout, bytes([1, 2, 3]))
        [array([1, 2, 3], dtype=uint8)]
    """
    check(layout, payload)
    vector = zeros(layout)
    accumulate(layout, vector, payload)
    return vector


def _blocks(layout: Layout, packed: _Bytes) -> Iterator[tuple[Ring, int, slice, _Bytes]]:
    offset = 0
    for index, segment in enumerate(layout):
        for start in range(0, segment.length, _BLOCK):
            stop = min(start + _BLOCK, segment.length)
            size = ((stop - start) * segment.ring.bits + 7) // 8
            yield segment.ring, index, slice(start, stop), packed[offset : offset + size]
            offset += size


def _words(raw: _Bytes, count: int, bits: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yields each plane of whole words with its shift."""
    done = 0
    for size in (8, 4, 2, 1):
        if bits // 8 & size:
            yield 8 * done, raw[done * count : (done + size) * count].view(f"<u{size}")
            done += size


def _pack(lanes: Lanes, bits: int, out: _Bytes) -> None:
    for shift, plane in _words(out, len(lanes), bits):
        np.copyto(plane, lanes >> shift if shift else lanes, casting="unsafe")
    whole, rest = divmod(bits, 8)
    if rest:
        top = (lanes >> 8 * whole).astype(np.uint8)
        out[whole * len(lanes) :] = np.packbits(top & _BITS[:rest])


def _lanes(ring: Ring, span: slice, raw: _Bytes) -> Lanes:
    count = span.stop - span.start
    if not ring.wide:
        return _unpack(raw, count, ring.bits, ring.lane)
    high = _unpack(raw[8 * count :], count, ring.bits - 64, ring.lane)
    return np.stack([raw[: 8 * count].view(ring.lane), high], axis=1)


def _unpack(raw: _Bytes, count: int, bits: int, lane: np.dtype[Any]) -> Lanes:
    planes = list(_words(raw, count, bits))
    whole, rest = divmod(bits, 8)
    if rest:
        single = np.unpackbits(raw[whole * count :], count=rest * count).reshape(rest, count)
        single *= _BITS[:rest]
        planes.append((8 * whole, np.bitwise_or.reduce(single)))
    shift, top = planes.pop()
    lanes = top.astype(lane)
    for lower_shift, plane in reversed(planes):
        lanes <<= shift - lower_shift
        lanes |= plane
        shift = lower_shift
    return lanes
