"""One SQLite file with a version. Each transaction is synced before it returns."""

import contextlib
import itertools
import os
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.vectors import scratch

_DAMAGE = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
)


class Database:
    _what: ClassVar[str]
    _if_damaged: ClassVar[str]
    _migrations: ClassVar[Sequence[Sequence[str]]]
    """A file of version `n` lacks those from `n` on. They run in one transaction."""

    def __init__(self, path: Path | None) -> None:
        self._path = ":memory:" if path is None else str(path)
        self._disk = path and path.parent
        self._lock = threading.Lock()
        with self._faults():
            if path is not None:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                self._path, timeout=60, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def check_room(self, purpose: str, kept: int, temporary: int = 0) -> None:
        """Refuses work that would store `kept` bytes here, and hold `temporary` ones in scratch."""
        scratch.check_room(temporary, purpose)
        if self._disk is None or kept <= scratch.SMALL_BYTES:
            return
        with self._faults():
            free = shutil.disk_usage(self._disk).free
            spills = temporary > scratch.BUDGET_BYTES
            shared = spills and os.stat(tempfile.gettempdir()).st_dev == self._disk.stat().st_dev
        if (needed := kept + temporary * shared) > free:
            raise InputError(
                f"{purpose} needs about {needed:,} bytes on the disk of the state folder "
                f"{self._disk}, which has {free:,} free; make room there"
                + ", or set TMPDIR to another disk"
                * shared
            )

    def _prepare(self) -> None:
        with self._faults():
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops short of the disk.
        with self.transaction():
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if not 0 <= version <= len(self._migrations):
                raise InputError(f"{self._path} is of format version {version}; upgrade secure-agg")
            for statement in itertools.chain(*self._migrations[version:]):
                self._db.execute(statement)
            if version < len(self._migrations):
                self._db.execute(f"PRAGMA user_version = {len(self._migrations)}")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._faults(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            why = _why(error) or f"it is damaged; {self._if_damaged}"
            raise InputError(f"cannot use the {self._what} {self._path}: {why}") from None


def _why(error: Exception) -> str | None:
    """SQLite's own words can quote a damaged file, so they are given only for other faults."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    closed = isinstance(error, sqlite3.ProgrammingError)
    if isinstance(error, OSError) or closed or code not in _DAMAGE:
        return f"{error}; give a writable state folder"
    return None
