"""Field64 and Field128, a whole vector at a time (the draft's "Finite Fields").

A vector or a matrix is a contiguous array whose last axis holds each element's two 64-bit halves.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.prio3 import integers
from secure_agg_crypto.vectors import kernel

Elements = NDArray[np.uint64]
_HALF = np.dtype("<u8")


def zeros(*shape: int) -> Elements:
    return np.zeros((*shape, 2), _HALF)


def _empty(*shape: int) -> Elements:
    return np.empty((*shape, 2), _HALF)


def _loops() -> Any:
    return integers if kernel.level() is None else kernel.compiled


@dataclass(frozen=True, eq=False)
class Field:
    """An NTT-friendly field. Its generator is a power of 7, of order `gen_order`."""

    encoded_size: int
    gen_order: int

    @functools.cached_property
    def modulus(self) -> int:
        return integers.MODULI[self._wide]

    @functools.cached_property
    def _wide(self) -> bool:
        return self.encoded_size == 16

    def of(self, numbers: Iterable[int]) -> Elements:
        """Public numbers, of any size or sign."""
        data = b"".join((number % self.modulus).to_bytes(16, "little") for number in numbers)
        return np.frombuffer(data, _HALF).reshape(-1, 2)

    def ints(self, vector: Elements) -> list[int]:
        return list(integers.read(vector))

    def encode_vec(self, vector: Elements) -> memoryview:
        halves = vector if self._wide else vector[:, 0].copy()
        return halves.reshape(-1).view(np.uint8).data

    def decode_vec(self, encoded: bytes | memoryview, what: str) -> Elements:
        """The caller has checked the length."""
        vector = self._parse(encoded)
        if _loops().field_count_beyond(self._wide, vector):
            raise ProtocolError(f"{what} holds a number that is not below the field's modulus")
        return vector

    def sample(self, read: Callable[[int], bytes], length: int) -> Elements:
        """Elements from a stream. The rare rejection tells nothing of those that are kept."""
        vector, beyond = self._parse(read(length * self.encoded_size)), _loops().field_count_beyond
        if rejected := beyond(self._wide, vector):
            kept = vector[[not beyond(self._wide, element) for element in vector]]
            return np.concatenate([kept, self.sample(read, rejected)])
        return vector

    def add(self, a: Elements, b: Elements, out: Elements | None = None) -> Elements:
        """Here and in the next two, `b` may be one element, and `out` may be either operand."""
        return self._pair(integers.ADD, a, b, out)

    def subtract(self, a: Elements, b: Elements, out: Elements | None = None) -> Elements:
        return self._pair(integers.SUBTRACT, a, b, out)

    def multiply(self, a: Elements, b: Elements, out: Elements | None = None) -> Elements:
        return self._pair(integers.MULTIPLY, a, b, out)

    def dot(self, matrix: Elements, other: Elements) -> Elements:
        """Each row's inner product with a vector, or with the same row of another matrix."""
        _loops().field_dot(self._wide, matrix, other, out := _empty(len(matrix)))
        return out

    def combine(self, matrix: Elements, weights: Elements) -> Elements:
        """The weighted sum of the rows."""
        _loops().field_combine(self._wide, matrix, weights, out := _empty(matrix.shape[1]))
        return out

    def powers(self, bases: Elements, out: Elements) -> Elements:
        """Fills a row for each base, from its first power on."""
        _loops().field_powers(self._wide, bases, out)
        return out

    def nth_root(self, n: int) -> int:
        generator = pow(7, (self.modulus - 1) // self.gen_order, self.modulus)
        return pow(generator, self.gen_order // n, self.modulus)

    def ntt(self, matrix: Elements, points: Elements, scales: Elements | None = None) -> None:
        """Evaluates each column in place at the powers of a root of unity, after scaling each row.

        With the inverse root's powers it is the inverse transform, but for a factor of their count.
        """
        _loops().field_transform(self._wide, matrix, points, b"" if scales is None else scales)

    def _pair(self, operation: int, a: Elements, b: Elements, out: Elements | None) -> Elements:
        out = np.empty(a.shape, _HALF) if out is None else out
        _loops().field_pair(self._wide, operation, a, b, out)
        return out

    def _parse(self, encoded: bytes | memoryview) -> Elements:
        halves = np.frombuffer(encoded, _HALF)
        return halves.reshape(-1, 2) if self._wide else np.stack([halves, halves & 0], axis=1)


FIELD64 = Field(encoded_size=8, gen_order=2**32)
FIELD128 = Field(encoded_size=16, gen_order=2**66)
