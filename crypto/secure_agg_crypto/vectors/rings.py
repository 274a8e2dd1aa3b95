"""Integers modulo `q` in the narrowest NumPy lanes that hold them.

Lanes of a power-of-two ring wrap by themselves, so their bits above the ring's may hold anything
until `reduce`. A ring above 64 bits has two lanes a value, low then high, on a last axis.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.vectors import scratch

MAX_BITS = 128
MAX_ODD_MODULUS = 2**63
Lanes = NDArray[Any]
_BLOCK = 2**18
_SPARE_BYTES = 2**13 + 8
"""After a vector from `empty`, for what is packed behind it."""


@dataclass(frozen=True)
class Ring:
    modulus: int

    def __post_init__(self) -> None:
        if not 2 <= self.modulus <= (2**MAX_BITS if self.binary else MAX_ODD_MODULUS):
            raise InputError(
                f"a ring of {self.bits} bits is out of range: the modulus is from 2 to 2**63, or "
                f"a power of two up to 2**{MAX_BITS}; tighten the bounds or max_weight"
            )

    @cached_property
    def bits(self) -> int:
        return (self.modulus - 1).bit_length()

    @cached_property
    def binary(self) -> bool:
        """Whether the modulus is a power of two."""
        return self.modulus & (self.modulus - 1) == 0

    @cached_property
    def wide(self) -> bool:
        return self.bits > 64

    @cached_property
    def lane(self) -> np.dtype[Any]:
        needed = self.bits if self.binary else self.bits + 1  # Room to add before reducing.
        return np.dtype(f"<u{next((size for size in (1, 2, 4) if needed <= 8 * size), 8)}")

    @property
    def value_bytes(self) -> int:
        return 16 if self.wide else self.lane.itemsize

    def empty(self, length: int) -> Lanes:
        return self.view(scratch.allocate(length * self.value_bytes))

    def zeros(self, length: int) -> Lanes:
        return self.view(scratch.allocate(length * self.value_bytes, zeroed=True))

    def view(self, raw: NDArray[np.uint8]) -> Lanes:
        return raw.view(self.lane).reshape(-1, 2) if self.wide else raw.view(self.lane)

    def add(self, total: Lanes, other: Lanes) -> None:
        total += other
        if self.wide:
            total[:, 1] += total[:, 0] < other[:, 0]
        elif not self.binary:
            np.minimum(total, total - self.lane.type(self.modulus), out=total)

    def subtract(self, total: Lanes, other: Lanes) -> None:
        if self.wide:
            total[:, 1] -= total[:, 0] < other[:, 0]
        total -= other
        if not self.binary:
            np.minimum(total, total + self.lane.type(self.modulus), out=total)

    def reduce(self, lanes: Lanes) -> None:
        if self.wide:
            lanes[:, 1] &= np.uint64((self.modulus - 1) >> 64)
        elif self.binary and self.bits < 8 * self.lane.itemsize:
            lanes &= self.lane.type(self.modulus - 1)

    def greatest(self, lanes: Lanes) -> int:
        """The largest of reduced values, or 0 if there are none."""
        if not self.wide:
            return int(lanes.max(initial=0))
        if len(lanes) > _BLOCK:
            return max(
                self.greatest(lanes[at : at + _BLOCK]) for at in range(0, len(lanes), _BLOCK)
            )
        high = lanes[:, 1].max(initial=0)
        return int(high) << 64 | int(lanes[:, 0].max(initial=0, where=lanes[:, 1] == high))

    def from_ints(self, numbers: Iterable[int]) -> Lanes:
        modulus = self.modulus
        reduced = [int(number) % modulus for number in numbers]
        if self.wide:
            raw = b"".join([number.to_bytes(16, "little") for number in reduced])
            return np.frombuffer(raw, "<u8").astype(self.lane).reshape(-1, 2)
        return np.array(reduced, self.lane)

    def to_ints(self, lanes: Lanes) -> list[int]:
        if self.wide:
            return [(low | high << 64) % self.modulus for low, high in lanes.tolist()]
        return [number % self.modulus for number in lanes.tolist()]


@dataclass(frozen=True)
class Segment:
    """A run of values in one ring. No client puts in more than `largest`."""

    ring: Ring
    length: int
    largest: int


Layout = tuple[Segment, ...]
Vector = list[Lanes]


def zeros(layout: Layout) -> Vector:
    """Returns a vector of zeros, as one new array for each segment.

    Args:
        layout: The vector's segments. A role has them in `context.layout`.

    Example:
        >>> from secure_agg.protocols import zeros
        >>> from secure_agg_crypto.vectors.rings import Ring, Segment
        >>> layout = (Segment(Ring(256), length=3, largest=9),)
        >>> zeros(layout)
        [array([0, 0, 0], dtype=uint8)]
    """
    return _in_one_buffer(layout, 0, zeroed=True)


def empty(layout: Layout) -> Vector:
    """An unfilled vector, which can later be packed where it lies."""
    return _in_one_buffer(layout, _SPARE_BYTES, zeroed=False)


def size_of(layout: Layout) -> int:
    return _starts(layout)[-1]


def _starts(layout: Layout) -> list[int]:
    return scratch.starts_of(x.length * x.ring.value_bytes for x in layout)


def _in_one_buffer(layout: Layout, spare: int, *, zeroed: bool) -> Vector:
    *starts, end = _starts(layout)
    raw = scratch.allocate(end + spare, zeroed=zeroed, passing=True)
    return [
        x.ring.view(raw[start : start + x.length * x.ring.value_bytes])
        for x, start in zip(layout, starts, strict=True)
    ]


def room_of(layout: Layout, vector: Vector) -> NDArray[np.uint8] | None:
    """All the bytes of a vector from `empty`, with the spare ones. None for any other vector."""
    owner, (*starts, end) = vector[0].base if vector else None, _starts(layout)
    if not (isinstance(owner, np.ndarray) and owner.dtype == np.uint8):
        return None
    room = owner[-owner.ctypes.data % 64 :][: end + _SPARE_BYTES]
    whole = owner.shape == (end + _SPARE_BYTES + 64,) and all(
        is_plain(x.ring, lanes) and (not x.length or lanes.ctypes.data == room.ctypes.data + start)
        for x, lanes, start in zip(layout, vector, starts, strict=True)
    )
    return room if whole else None


def is_plain(ring: Ring, lanes: Lanes) -> bool:
    """Whether the kernel can take these lanes. A plugin's may be laid out in any way."""
    return lanes.dtype == ring.lane and lanes.flags.c_contiguous
