"""AES-256 in counter mode, by whichever route is faster on this processor.

GCM over zeros equals CTR from counter 2, and some OpenSSL builds have wider code for it. The two
routes give the same bytes, so parties on different hardware agree.
"""

import functools
import mmap
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from secure_agg_crypto.vectors.scratch import allocate

BLOCK_BYTES = 1 << 18
SLACK = 16  # Both routes want this much room after the stream.
Fill = Callable[[bytes, int, memoryview], None]
"""`fill(nonce, size, out)` writes `size` bytes of the stream for a 12-byte nonce to `out`."""

# An unwritten private mapping is one physical page over and over, so it takes no room in the cache.
_PRIVATE: dict[str, Any] = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
_ZEROS = memoryview(mmap.mmap(-1, BLOCK_BYTES, **_PRIVATE)).toreadonly()
_FIRST_COUNTER = (2).to_bytes(4, "big")
_START = modes.CTR(bytes(16))


def scratch() -> NDArray[np.uint8]:
    """A buffer for one block."""
    return allocate(BLOCK_BYTES + SLACK)


def through_ctr(key: bytes) -> Fill:
    cipher = Cipher(algorithms.AES256(key), _START).encryptor()

    def fill(nonce: bytes, size: int, out: memoryview) -> None:
        cipher.reset_nonce(nonce + _FIRST_COUNTER)
        cipher.update_into(_ZEROS[:size], out)

    return fill


def through_gcm(key: bytes) -> Fill:
    cipher = AESGCM(key)

    def fill(nonce: bytes, size: int, out: memoryview) -> None:
        cipher.encrypt_into(nonce, _ZEROS[:size], None, out[: size + SLACK])

    return fill


@functools.cache
def fastest() -> Callable[[bytes], Fill]:
    """Times both routes once, for about a millisecond."""
    out = scratch().data
    fills = {route: route(bytes(32)) for route in (through_ctr, through_gcm)}
    times = []
    for route in [*fills] * 8:  # In turns, so that a slow moment cannot favour one.
        start = time.perf_counter()
        fills[route](bytes(12), BLOCK_BYTES, out)
        times.append((time.perf_counter() - start, route))
    return min(times, key=lambda timed: timed[0])[1]
