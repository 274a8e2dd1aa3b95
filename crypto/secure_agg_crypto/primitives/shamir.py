"""Shamir's secret sharing of 32-byte secrets, over the least prime field that holds them."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from secure_agg_crypto.primitives.randomness import Random

PRIME = 2**256 + 297
SECRET_BYTES = 32
SHARE_BYTES = 33
_DRAW_BYTES = 48  # 128 spare bits leave a coefficient within 2**-128 of uniform.


def split(secret: bytes, threshold: int, holders: Iterable[int], random: Random) -> list[bytes]:
    """Returns a share for each holder. Holder `i` gets the polynomial's value at `i + 1`."""
    noise = random(_DRAW_BYTES * (threshold - 1))
    coefficients = [
        int.from_bytes(noise[start : start + _DRAW_BYTES]) % PRIME
        for start in range(0, len(noise), _DRAW_BYTES)
    ]
    coefficients.append(int.from_bytes(secret))
    shares = []
    for holder in holders:
        x, y = holder + 1, 0
        for coefficient in coefficients:
            y = y * x + coefficient
        shares.append((y % PRIME).to_bytes(SHARE_BYTES))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Interpolates the secret. Too few or false shares give a wrong one, so check the result."""
    weights = _weights(tuple(shares))
    total = sum(w * int.from_bytes(y) for w, y in zip(weights, shares.values(), strict=True))
    return (total % PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]


@lru_cache(maxsize=8)
def _weights(holders: tuple[int, ...]) -> list[int]:
    """Lagrange's coefficients at zero, with one modular inversion for all of them."""
    points = [holder + 1 for holder in holders]
    divisors = [x * math.prod([other - x for other in points if other != x]) for x in points]
    prefixes = [1]
    for divisor in divisors:
        prefixes.append(prefixes[-1] * divisor % PRIME)
    running = math.prod(points) * pow(prefixes.pop(), -1, PRIME) % PRIME
    weights = []
    for divisor, prefix in zip(reversed(divisors), reversed(prefixes), strict=True):
        weights.append(running * prefix % PRIME)
        running = running * divisor % PRIME
    return weights[::-1]
