"""What the readers of all formats share: files that must hold still, and errors that name them."""

import contextlib
import errno
import json
import math
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.tensors import Array

MAX_TEXT_BYTES = 100_000_000
"""For a header, an index or a config file."""


@dataclass(frozen=True)
class Stored:
    """A tensor in an open file. Its values can be read until the next tensor is asked for."""

    name: str | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """In the file's order of bytes."""
    fortran: bool
    file: IO[bytes]
    path: Path
    damage: str

    def blocks(self) -> Iterator[Array]:
        """The values, in the file's order."""
        for span in blocks.spans(math.prod(self.shape)):
            count = span.stop - span.start
            try:
                content = self.file.read(count * self.dtype.itemsize)
                block = np.frombuffer(content, self.dtype, count)
            except MemoryError:
                raise
            except Exception as error:  # Each decompressor has its own family of errors.
                raise _blame(self.path, error, self.damage) from None
            yield block


class Watch:
    """Opens the files of one input, and notices if any changes before the last has been read.

    Readers copy bytes and never map a file: a mapping shows later writes, and ends the process
    if the file is cut short.
    """

    def __init__(self) -> None:
        self.stamps: dict[Path, tuple[int, ...]] = {}

    def add(self, path: Path) -> None:
        if path not in self.stamps:
            self.stamps[path] = _stamp(path)

    @contextlib.contextmanager
    def open(self, path: Path, damage: str = "is damaged") -> Iterator[IO[bytes]]:
        """Whatever the block raises becomes an `InputError` that quotes none of the file."""
        self.add(path)
        with reporting(path):
            file = path.open("rb")
        try:
            with file:
                yield file
        except (InputError, MemoryError):
            self.check()
            raise
        except Exception as error:  # Each parser has its own family of errors.
            self.check()
            raise _blame(path, error, damage) from None

    def check(self) -> None:
        for path, stamp in self.stamps.items():
            if _stamp(path) != stamp:
                raise changed(path)


def changed(path: Path) -> InputError:
    return InputError(f"{path} changed while it was in use; finish saving it, and run this again")


@contextlib.contextmanager
def reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unreadable(path, error) from None


def unsupported(path: Path, name: str | None, dtype: str) -> InputError:
    where = path if name is None else f"{path}: the tensor {name!r}"
    return InputError(
        f"{where} has the dtype {dtype}, which cannot be summed; convert it to an integer, or to a "
        "float of 16, 32 or 64 bits"
    )


def parse_json(path: Path, text: bytes) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in pairs:
            if name in found:
                raise repeated(path, name)
            found[name] = value
        return found

    parsed = json.loads(text.decode(), object_pairs_hook=once_each)
    json.dumps(parsed, ensure_ascii=False).encode()  # Half a surrogate pair could not be written.
    return parsed


def repeated(path: Path, name: str) -> InputError:
    return InputError(f"{path} holds the name {name!r} twice; save it again")


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror}")


def _blame(path: Path, error: Exception, damage: str) -> InputError:
    """The disk, or else the content. A seek to a damaged offset gives EINVAL."""
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return _unreadable(path, error)
    return InputError(f"{path} {damage}")


def _stamp(path: Path) -> tuple[int, ...]:
    with reporting(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"cannot read {path}: it is not a regular file")
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
