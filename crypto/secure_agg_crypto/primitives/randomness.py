"""Where random bytes come from. A role draws all of its own from its keyring's `random`."""

import os
from collections.abc import Callable

Random = Callable[[int], bytes]
"""Returns that many random bytes."""


def system_random(size: int) -> bytes:
    return os.urandom(size)


def random_bits(bits: int, random: Random) -> int:
    """The leading bits of as few bytes as hold them, read big-endian."""
    return int.from_bytes(random((bits + 7) // 8)) >> (-bits % 8)
