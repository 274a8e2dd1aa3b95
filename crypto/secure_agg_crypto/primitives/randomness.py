"""Where random bytes come from. A role draws all of its own from its keyring's `random`."""

import hashlib
import os
from collections.abc import Callable

from secure_agg_crypto.primitives.derivation import Label, encode

Random = Callable[[int], bytes]
"""Returns that many random bytes."""


def system_random(size: int) -> bytes:
    return os.urandom(size)


def random_bits(bits: int, random: Random) -> int:
    """The leading bits of as few bytes as hold them, read big-endian."""
    return int.from_bytes(random((bits + 7) // 8)) >> (-bits % 8)


class Ratchet:
    """Random bytes from a state that can be saved. Each draw replaces the state by SHAKE-256, so a
    saved state gives the later draws again and none of the earlier ones.
    """

    def __init__(self) -> None:
        self.state = system_random(32)

    def __call__(self, size: int) -> bytes:
        drawn = hashlib.shake_256(encode(Label.RATCHET, self.state)).digest(32 + size)
        self.state = drawn[:32]
        return drawn[32:]
