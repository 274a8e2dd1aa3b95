"""Paillier randomisers `base**r mod n**2`, for `r` half as long as `n`, from a fixed-base table.

The table holds each power as `factor * (1 + shift*n)` with `factor < n`. Shifts then merely add,
and each step multiplies by a number of half the length, which halves the cost.
Warning: the look-ups depend on the secret `r`, so they are not constant-time.
"""

import functools
import threading

import gmpy2

from secure_agg_crypto.primitives.randomness import Random

Randomiser = tuple[int, int]
_WORTH_PROCESSES = 512
_BATCH = 128
_IDLE_SECONDS = 600
_building = threading.Lock()


def draw(n: int, base: int, count: int, random: Random, cores: int) -> list[Randomiser]:
    """Fresh randomisers as `(factor, shift)`. Many are computed in a worker process for each core.

    The steps are too short for threads to pass the interpreter lock between them. Workers never
    see a plaintext, and keep their tables between rounds.
    """
    exponents = [random(n.bit_length() // 16) for _ in range(count)]
    if count < _WORTH_PROCESSES or cores == 1:
        return _powers(n, base, exponents)
    import loky

    pool = loky.get_reusable_executor(max_workers=cores, timeout=_IDLE_SECONDS)
    parts = [exponents[start : start + _BATCH] for start in range(0, count, _BATCH)]
    batches = pool.map(functools.partial(_powers, n, base), parts)
    return [randomiser for batch in batches for randomiser in batch]


def power(n: int, base: int, exponent: bytes) -> Randomiser:
    """`base` to a little-endian exponent of half the length of `n`."""
    with _building:
        table = _table(n, base)
    square, factor, shift = n * n, 1, 0
    for row, digit in zip(table, exponent, strict=True):
        entry_factor, entry_shift = row[digit]
        factor = factor * entry_factor % square
        shift += entry_shift
    return factor, shift


def _powers(n: int, base: int, exponents: list[bytes]) -> list[Randomiser]:
    return [power(n, base, exponent) for exponent in exponents]


@functools.lru_cache(maxsize=2)
def _table(n: int, base: int) -> list[list[Randomiser]]:
    """Row `i` holds `base**(digit * 256**i)` for each digit."""
    shift, factor = divmod(base, n)
    inverse = gmpy2.invert(factor, n)
    shift = shift * inverse % n
    rows = []
    for _ in range(n.bit_length() // 16):
        row, running = [(1, 0)], 1
        for _ in range(256):
            carry, next_factor = divmod(row[-1][0] * factor, n)
            running = running * inverse % n
            row.append((next_factor, (row[-1][1] + shift + carry * running) % n))
        (factor, shift), inverse = row.pop(), running
        rows.append(row)
    return rows
