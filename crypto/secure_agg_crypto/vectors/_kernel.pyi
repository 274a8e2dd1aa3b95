"""The compiled loops. Each checks its sizes, and releases the interpreter lock.

`level` is a place in `LEVELS`. A buffer is any contiguous array, at any alignment.
"""

from typing import Any

LEVELS: tuple[str, ...]
"""The instruction sets that this processor has, from the plainest. The first has no AES."""

def add_masks(
    level: int, lanes: Any, width: int, keys: bytes, adding: int, segment: int, block: int, /
) -> None: ...
def count_beyond(level: int, values: Any, size: int, bound: float, /) -> int: ...
def to_lanes(
    level: int,
    values: Any,
    size: int,
    lanes: Any,
    width: int,
    bound: float,
    scale: float,
    reach: int,
    offset: int,
    key: bytes,
    /,
) -> int: ...
def pack(level: int, lanes: Any, width: int, bits: int, out: Any, /) -> None: ...
def pack_over(level: int, lanes: Any, width: int, bits: int, /) -> None: ...
def add_packed(level: int, lanes: Any, width: int, bits: int, raw: Any, sign: int, /) -> None: ...
def scale_and_flip(level: int, vector: Any, scale: float, flips: Any, /) -> None: ...
def multiply(level: int, vector: Any, matrix: Any, order: int, out: Any, /) -> None: ...
def look_up(level: int, key: bytes, guide: Any, steps: Any, first: int, out: Any, /) -> None: ...
