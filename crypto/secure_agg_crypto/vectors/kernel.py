"""Chooses between the compiled kernel and the libraries. Both give the same bytes.

The route through NumPy and `cryptography` is the reference, and serves installs with no compiler.
"""

import functools
import os
import struct
import warnings

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secure_agg_crypto.errors import InputError

VARIABLE = "SECURE_AGG_KERNEL"
try:
    from secure_agg_crypto.vectors import _kernel as compiled
except ImportError:
    LEVELS: tuple[str, ...] = ()
else:
    LEVELS = compiled.LEVELS

__all__ = ["LEVELS", "aes_level", "compiled", "describe", "level"]


@functools.cache
def level() -> int | None:
    """The instruction set in use, as a place in `LEVELS`. None for the libraries."""
    if name := os.environ.get(VARIABLE):
        if name not in (*LEVELS, "off"):
            raise InputError(f"{VARIABLE} must be one of {', '.join([*LEVELS, 'off'])} here")
        chosen = None if name == "off" else LEVELS.index(name)
    else:
        chosen = len(LEVELS) - 1 if LEVELS else None
    if chosen and not _equals_the_library(chosen):
        warnings.warn(
            f"the kernel's {LEVELS[chosen]} masks are wrong on this machine, so it is not used",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    return chosen


def aes_level() -> int | None:
    """Like `level`, but None too where the processor has no AES instructions that it uses."""
    return level() or None


def describe() -> str:
    chosen = level()
    if chosen is None:
        return f"NumPy and cryptography (the kernel is {'off' if LEVELS else 'not built'})"
    return f"compiled kernel ({LEVELS[chosen]}{'' if chosen else '; masks by cryptography'})"


def _equals_the_library(chosen: int) -> bool:
    """No test machine has every instruction set, so each machine tries its own once."""
    key, size = bytes(range(32)), 2**14 + 1000
    counter = modes.CTR(struct.pack(">4I", 7, 9, 0, 2))
    expected = Cipher(algorithms.AES256(key), counter).encryptor().update(bytes(size))
    for width in (1, 2, 4, 8):
        lanes = bytearray(size)
        compiled.add_masks(chosen, lanes, width, key * 3, 2, 7, 9)  # Added twice, taken once.
        if lanes != expected:
            return False
    return True
