"""Writes a file or a folder whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from secure_agg_crypto.errors import InputError

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path to write. It takes the place of `path` only if the block succeeds."""
    partial = _beside(path)
    try:
        try:
            yield partial
            _flush(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def creating_folder(path: StrPath) -> Iterator[Path]:
    """Yields a temporary folder to fill with files. It becomes `path` only if the block succeeds.

    It can take the place of an empty folder, and of nothing else.
    """
    partial = _beside(path)
    try:
        try:
            partial.mkdir()
            yield partial
            for file in filter(Path.is_file, partial.rglob("*")):
                _flush(file)
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(path)
            partial.rename(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _beside(path: StrPath) -> Path:
    return Path(path).parent / f".{secrets.token_hex(8)}.partial"


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
