"""The draft's "XofTurboShake128"."""

import struct
from collections.abc import Callable

from secure_agg_crypto.prio3.field import Elements, Field

SEED_SIZE = 32
MAX_DST = 2**16 - 1


def derive_seed(seed: bytes, dst: bytes, *binder: bytes | memoryview) -> bytes:
    return _stream(seed, dst, *binder)(SEED_SIZE)


def expand_into_vec(field: Field, seed: bytes, dst: bytes, binder: bytes, length: int) -> Elements:
    return field.sample(_stream(seed, dst, binder), length)


def _stream(seed: bytes, dst: bytes, *binder: bytes | memoryview) -> Callable[[int], bytes]:
    from Cryptodome.Hash import TurboSHAKE128  # Slow to load, and only Prio3 needs it.

    opening = struct.pack("<H", len(dst)) + dst + bytes([len(seed)]) + seed
    sponge = TurboSHAKE128.new(domain=1, data=opening)
    for part in binder:
        sponge.update(part)
    return sponge.read
