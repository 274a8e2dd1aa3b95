"""The kernel's field loops in Python's integers: their reference, and the route with no compiler.

An element takes 16 bytes in either field, and `wide` picks Field128. Unlike the kernel's, their
time depends on the numbers.
"""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

MODULI = {False: 2**32 * 4294967295 + 1, True: 2**66 * 4611686018427387897 + 1}
ADD, SUBTRACT, MULTIPLY = range(3)


def read(elements: Any) -> NDArray[Any]:
    halves = np.frombuffer(elements, "<u8").astype(object)
    numbers: NDArray[Any] = halves[::2] | halves[1::2] << 64
    return numbers


def write(wide: bool, numbers: NDArray[Any], out: Any) -> None:
    numbers, halves = numbers.ravel() % MODULI[wide], np.frombuffer(out, "<u8")
    halves[::2], halves[1::2] = numbers & (2**64 - 1), numbers >> 64


def field_count_beyond(wide: bool, a: Any, /) -> int:
    """Counts what is not below the modulus. No other loop takes such a number."""
    return int(np.count_nonzero(read(a) >= MODULI[wide]))


def field_pair(wide: bool, operation: int, a: Any, b: Any, out: Any, /) -> None:
    """Element by element. `b` may be a single one."""
    write(wide, (operator.add, operator.sub, operator.mul)[operation](read(a), read(b)), out)


def field_dot(wide: bool, a: Any, b: Any, out: Any, /) -> None:
    """The inner product of each row of `a` with that of `b`, which may have a single row."""
    rows = read(a).reshape(_count(out), -1)
    write(wide, (rows * read(b).reshape(-1, rows.shape[1])).sum(axis=1), out)


def field_combine(wide: bool, a: Any, weights: Any, out: Any, /) -> None:
    """The weighted sum of the rows."""
    write(wide, read(weights) @ read(a).reshape(-1, _count(out)), out)


def field_powers(wide: bool, bases: Any, out: Any, /) -> None:
    """A row for each base: its first power, its second and so on."""
    columns, powers = _count(out) // _count(bases), read(bases)[:, None]
    while (known := powers.shape[1]) < columns:
        powers = np.hstack([powers, powers[:, : columns - known] * powers[:, -1:] % MODULI[wide]])
    write(wide, powers, out)


def field_transform(wide: bool, a: Any, roots: Any, scales: Any, /) -> None:
    """Evaluates each column in place at `roots`, the powers of a root of unity from 1.

    Unless `scales` is empty, each row is first multiplied by its own.
    """
    points, size = read(roots), _count(roots)
    values = read(a).reshape(1, size, -1)
    if _count(scales):
        values = values * read(scales)[:, None] % MODULI[wide]
    while (known := len(values)) < size:
        even, odd = np.split(values, 2, axis=1)
        odd = odd * points[: size // 2 : size // (2 * known), None, None] % MODULI[wide]
        values = np.concatenate([even + odd, even - odd])
    write(wide, values, a)


def _count(elements: Any) -> int:
    return memoryview(elements).nbytes // 16
