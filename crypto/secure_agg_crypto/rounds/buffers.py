"""Messages of any size, which are handled a piece at a time and kept in scratch."""

from collections.abc import Iterable, Iterator
from typing import Any

from secure_agg_crypto import progress
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer

PIECE_BYTES = 2**20


def pieces(data: Buffer, size: int = PIECE_BYTES) -> Iterator[memoryview]:
    view = memoryview(data)
    return (view[start : start + size] for start in range(0, len(view), size))


def gathered(work: str, parts: Iterable[Buffer], size: int) -> Buffer:
    """Joins parts of at most `size` bytes together, and reports the progress of that `work`."""
    with progress.bar(work, size) as advance:

        def counted() -> Iterator[Buffer]:
            for part in parts:
                yield part
                advance(len(part))

        return scratch.joined(counted(), size)


def head_of(data: Any, size: int, what: str) -> tuple[bytes, int]:
    """The first bytes of any buffer, and how many it has in all."""
    with _view(data, what) as view:
        return bytes(view[:size]), len(view)


def readable(data: Any, what: str) -> Buffer:
    """Any buffer as plain bytes.

    One such as an mmap is copied. Its file may change after it is checked, and its owner could not
    close it while a round or an error's traceback held a view.
    """
    if isinstance(data, bytes):
        return data
    if isinstance(data, bytearray | memoryview):
        return _view(data, what)
    with _view(data, what) as view:
        return gathered("reading", pieces(view), len(view))


def _view(data: Any, what: str) -> memoryview:
    try:
        view = memoryview(data)
    except (TypeError, ValueError):
        raise InputError(f"{what} is bytes, found {type(data).__name__}") from None
    with view:
        if view.itemsize != 1 or not view.c_contiguous:
            raise InputError(f"{what} is bytes, found {type(data).__name__} of another layout")
        return view.cast("B") if view.nbytes else memoryview(b"")
