"""Spreads every coordinate of a vector evenly over all of them, by a Hadamard matrix.

The matrix is a Kronecker product of small ones, so that lengths between the powers of two need
little padding. Its entries are all 1 or -1. On whole numbers that stay below 2**53 the product is
therefore exact, and every way of computing it gives the same bytes.
"""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from secure_agg_crypto import progress
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors import kernel
from secure_agg_crypto.vectors.draws import words

_PRIMES = [n for n in range(3, 384) if all(n % divisor for divisor in range(2, n))]
_PALEY = {p + 1 if p % 4 == 3 else 2 * p + 2 for p in _PRIMES}
_ODD_ORDERS = sorted(order for order in _PALEY if order <= 384 and order % 8 and order > 4)
"""Four times an odd number, by Paley's two constructions from a prime."""
_SMALL = 84
_LARGEST_POWER = 5
ROW_VALUES = 2**20
_TILE_VALUES = 2**19


@functools.lru_cache(maxsize=32)
def factors_for(values: int) -> tuple[int, ...]:
    """The cheapest orders whose product is within 1% above `values`, or else the nearest."""
    choices = []
    for count in range(4):
        orders = [order for order in _ODD_ORDERS if count < 3 or order <= _SMALL]
        for odd in itertools.combinations_with_replacement(orders, count):
            doublings = (-(-values // math.prod(odd)) - 1).bit_length()
            size = math.prod(odd) << doublings
            choices.append(
                (0 if 100 * size < 101 * values else size, sum(odd), size, odd, doublings)
            )
    *_, odd, doublings = min(choices)
    parts = -(-doublings // _LARGEST_POWER)
    return *odd, *(2 ** ((doublings + part) // parts) for part in range(parts))


@functools.cache
def hadamard(order: int) -> Array:
    two = np.array([[1.0, 1.0], [1.0, -1.0]])
    if order & (order - 1) == 0:
        return np.ones((1, 1)) if order == 1 else np.kron(two, hadamard(order // 2))
    is_prime = order - 1 in _PRIMES
    prime = order - 1 if is_prime else order // 2 - 1
    character = np.full(prime, -1.0)
    character[np.arange(prime) ** 2 % prime], character[0] = 1, 0
    core = np.zeros((prime + 1, prime + 1))
    core[0, 1:], core[1:, 0] = 1, -1 if is_prime else 1
    core[1:, 1:] = character[np.subtract.outer(np.arange(prime), np.arange(prime)) % prime]
    identity = np.eye(prime + 1)
    if is_prime:
        return np.asarray(core + identity)
    return np.asarray(np.kron(core, two) + np.kron(identity, [[1.0, -1.0], [-1.0, -1.0]]))


def rotate(vector: Array, scale: float, context: bytes, factors: tuple[int, ...]) -> Array:
    """Scales to whole numbers, flips the round's signs, and multiplies by the matrix, in place.

    Norms grow by `scale * sqrt(len(vector))`.
    """
    flips, level = _flips(context, len(vector)), kernel.level()
    outer, inner, width = _split([hadamard(order).T.copy() for order in factors])
    with progress.bar("rotating", (len(outer) + 1) * len(vector)) as advance:
        spare = np.empty(width)
        for start in range(0, len(vector), width):
            row, own = vector[start : start + width], flips[start // 8 :]
            if level is None:
                row[:] = np.rint(row * scale) * _signs(own, width)
            else:
                kernel.compiled.scale_and_flip(level, row, scale, own)
            row[:] = _multiply(row, spare, inner, level)
            advance(width)
        _mix_columns(vector, outer, level, advance)
    return vector


def rotate_back(vector: Array, context: bytes, factors: tuple[int, ...]) -> Array:
    """Norms grow by `sqrt(len(vector))` again. It works in place too."""
    flips = _flips(context, len(vector))
    outer, inner, width = _split([hadamard(order) for order in factors])
    with progress.bar("rotating", (len(outer) + 1) * len(vector)) as advance:
        _mix_columns(vector, outer, None, advance)
        spare = np.empty(width)
        for start in range(0, len(vector), width):
            row, signs = vector[start : start + width], _signs(flips[start // 8 :], width)
            np.multiply(_multiply(row, spare, inner, None), signs, out=row)
            advance(width)
    return vector


def _flips(context: bytes, count: int) -> Array:
    """A public bit for each coordinate."""
    return words(digest(Label.ROTATION, context), -(-count // 32)).view(np.uint8)


def _signs(flips: Array, count: int) -> Array:
    bits = np.unpackbits(flips[: -(-count // 8)], count=count, bitorder="little")
    return 1 - 2 * bits.view(np.int8)


def _split(matrices: list[Array]) -> tuple[list[Array], list[Array], int]:
    """The vector as a table: the factors that mix columns, those that mix rows, and its width.

    Each row starts on a whole byte of the flips.
    """
    split, width = len(matrices), 1
    while split and (width % 8 or width * len(matrices[split - 1]) <= ROW_VALUES):
        split -= 1
        width *= len(matrices[split])
    return matrices[:split], matrices[split:], width


def _mix_columns(
    vector: Array, matrices: list[Array], level: int | None, advance: Callable[[int], object]
) -> None:
    """Takes one pass for each factor, a tile at a time.

    One pass for all would write to thousands of rows in turn, and the system would then write each
    page of a mapped file to the disk again and again.
    """
    width = len(vector)
    for matrix in matrices:
        height = len(matrix)
        width //= height
        columns = min(_TILE_VALUES // height, width)
        tile, spare = np.empty((2, height * columns))
        for table in vector.reshape(-1, height, width):
            for start in range(0, width, columns):
                part = table[:, start : start + columns]
                tile[: part.size].reshape(part.shape)[:] = part
                mixed = _multiply(tile[: part.size], spare[: part.size], [matrix], level)
                part[:] = mixed.reshape(-1, height).T
                advance(part.size)


def _multiply(vector: Array, spare: Array, matrices: list[Array], level: int | None) -> Array:
    """Overwrites both arrays, and returns the one that holds the product."""
    for matrix in matrices:  # Each product moves the first axis to the end.
        order = len(matrix)
        if level is None:
            np.matmul(vector.reshape(order, -1).T, matrix, out=spare.reshape(-1, order))
        else:
            kernel.compiled.multiply(level, vector, matrix, order, spare)
        vector, spare = spare, vector
    return vector
