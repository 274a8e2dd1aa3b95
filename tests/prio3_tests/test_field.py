"""The fields' arithmetic equals Python's integers, at the numbers where carries happen."""

import io
import itertools
import random

import numpy as np
import pytest

from secure_agg_crypto.prio3.field import FIELD64, FIELD128, zeros
from secure_agg_crypto.vectors import kernel

pytestmark = pytest.mark.usefixtures("route")
MODULI = {FIELD64: 2**64 - 2**32 + 1, FIELD128: 2**128 - 7 * 2**66 + 1}
each_field = pytest.mark.parametrize("field", MODULI, ids=["Field64", "Field128"])


def edges(p):
    near = [2**k + d for k in (0, 32, 63, 64, 66, 96, 127, 128) for d in (-1, 0, 1)]
    near += [pow(2, -128, p), p // 2, (2**64 - 29) << 64 | 2**64 - 1]
    return sorted({sign * x % p for x in near for sign in (1, -1)})


def numbers(field, *shape):
    """Half are edges. The array is unaligned, and ends where its allocation does."""
    draw, p = random.Random(str(shape)), MODULI[field]
    chosen = [draw.choice([draw.randrange(p), draw.choice(edges(p))]) for _ in np.ndindex(shape)]
    placed = np.frombuffer(bytearray(b"\0" + field.of(chosen).tobytes()), "<u8", offset=1)
    return np.array(chosen, object).reshape(shape), placed.reshape(*shape, 2)


def same(field, found, expected):
    assert field.ints(found) == [x % MODULI[field] for x in np.ravel(np.array(expected, object))]


@each_field
def test_sums_differences_and_products(field):
    pairs = [*itertools.product(edges(MODULI[field]), repeat=2), *numbers(field, 500, 2)[0]]
    a, b = np.array(pairs, object).T
    for mine, theirs in [(b, field.of(b)), (b[-1], field.of(b[-1:]))]:
        same(field, field.add(field.of(a), theirs), a + mine)
        same(field, field.subtract(field.of(a), theirs), a - mine)
        same(field, field.multiply(field.of(a), theirs), a * mine)


@each_field
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 9), (9, 1), (5, 33), (16, 16)])
def test_rows_of_a_matrix(field, rows, columns):
    (a, b), (first, second) = numbers(field, 2, rows, columns)
    weights, theirs = numbers(field, rows)
    same(field, field.dot(first, second), (a * b).sum(axis=1))
    same(field, field.dot(first, second[0]), a @ b[0])
    same(field, field.combine(first, theirs), weights @ a)
    powers = [[pow(x, j + 1, MODULI[field]) for j in range(columns)] for x in weights]
    same(field, field.powers(theirs, zeros(rows, columns)), powers)


@each_field
@pytest.mark.parametrize(("size", "columns"), [(1, 3), (2, 1), (4, 15), (8, 16), (64, 35)])
@pytest.mark.parametrize("scaled", [False, True])
def test_the_transform_evaluates_each_column(field, size, columns, scaled):
    p, root = MODULI[field], field.nth_root(size)
    (a, matrix), (scales, theirs) = numbers(field, size, columns), numbers(field, size)
    points = np.array([[pow(root, i * j, p) for j in range(size)] for i in range(size)], object)
    assert len({*points[-1]}) == size
    field.ntt(matrix, field.of(pow(root, i, p) for i in range(size)), theirs if scaled else None)
    same(field, matrix, points @ (a * scales[:, None] if scaled else a))


@each_field
def test_sampling_passes_over_what_is_not_below_the_modulus(field):
    p, top = MODULI[field], 256**field.encoded_size - 1
    drawn = [p, 5, top, p - 1, p + 1, p, 0, 9]
    stream = io.BytesIO(b"".join(x.to_bytes(field.encoded_size, "little") for x in drawn))
    assert field.ints(field.sample(stream.read, 3)) == [5, p - 1, 0]


@pytest.mark.skipif(not kernel.LEVELS, reason="the kernel is not built")
def test_no_sizes_reach_outside_a_buffer():
    """Each call either fits or is refused. The sanitizers watch those that fit."""
    compiled, sizes = kernel.compiled, (0, 8, 16, 32, 48, 64, 96)
    calls = {
        compiled.field_count_beyond: 1,
        compiled.field_powers: 2,
        compiled.field_dot: 3,
        compiled.field_combine: 3,
        compiled.field_transform: 3,
        lambda wide, *buffers: compiled.field_pair(wide, 2, *buffers): 3,
    }
    for call, count in calls.items():
        fitting = []
        for lengths in itertools.product(sizes, repeat=count):
            try:
                call(True, *(np.zeros(length, np.uint8) for length in lengths))
                fitting.append(lengths)
            except ValueError as error:
                assert "do not fit together" in str(error)
        assert fitting and all(x[0] and not any(size % 16 for size in x) for x in fitting)
