"""The round record: which rounds a client has answered, or an aggregator has released.

With a folder it is SQLite on disk, and each entry is synced before its reply leaves.
"""

import contextlib
import itertools
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.vectors.packing import Buffer

VERSION = 3
FILE_NAME = "rounds.sqlite"
KEPT_ANSWER_BYTES = 2**30
"""Older answers are discarded past this total. Their rounds stay on record, and are refused."""
_PART_BYTES = 2**24
_DAMAGE = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
)
_VERSION_1 = (
    "CREATE TABLE answered (round TEXT PRIMARY KEY)",
    "CREATE TABLE released (id INTEGER PRIMARY KEY, round TEXT UNIQUE, request BLOB, size INTEGER)",
    "CREATE TABLE answers (id INTEGER, start INTEGER, part BLOB, PRIMARY KEY (id, start))",
)
_VERSION_2 = (
    "CREATE TABLE texts (digest BLOB PRIMARY KEY, text TEXT)",
    "CREATE TABLE rounds (id INTEGER PRIMARY KEY, round TEXT, time TEXT, role TEXT, name TEXT, "
    "terms BLOB, protocol BLOB, cohort BLOB, input_hash TEXT, uploaded INTEGER DEFAULT 0, "
    "outcome TEXT DEFAULT 'unfinished', contributors BLOB)",
    *(
        f"CREATE INDEX by_{column} ON rounds ({column})"
        for column in ("round", "name", "input_hash")
    ),
    "CREATE TABLE spending (entry INTEGER, noise TEXT)",
    "INSERT INTO rounds (round, role, outcome) "
    "SELECT round, 'client', 'answered' FROM answered ORDER BY rowid",
    "INSERT INTO rounds (round, role, outcome) "
    "SELECT round, 'aggregator', 'released' FROM released ORDER BY id",
)
_VERSION_3 = (
    *(f"DROP INDEX by_{column}" for column in ("name", "input_hash")),
    *(
        f"CREATE INDEX uploads_by_{column} ON rounds ({column}) WHERE uploaded"
        for column in ("name", "input_hash")
    ),
    "CREATE TABLE kept (size INTEGER)",
    "INSERT INTO kept SELECT IFNULL(SUM(size), 0) FROM released "
    "WHERE id IN (SELECT id FROM answers)",
    "CREATE TABLE budget (renyi_order INTEGER)",
    "CREATE TABLE spending_total (total TEXT, digest BLOB)",
    *(
        f"CREATE TRIGGER recount_after_{change} AFTER {change} ON spending "
        "BEGIN DELETE FROM spending_total; END"
        for change in ("update", "delete")
    ),
)
_MIGRATIONS = (_VERSION_1, _VERSION_2, _VERSION_3)
"""A record of version `n` lacks those from `n` on. They run in one transaction, and lose no row."""


class RoundRecord:
    def __init__(self, folder: StrPath | None = None) -> None:
        self._path = ":memory:" if folder is None else str(Path(folder, FILE_NAME))
        self._lock = threading.Lock()
        with self._faults():
            if folder is not None:
                Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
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

    def has_answered(self, round_id: str) -> bool:
        with self.transaction() as db:
            return bool(db.execute("SELECT 1 FROM answered WHERE round = ?", [round_id]).fetchone())

    def claim(self, round_id: str) -> bool:
        """Records that a client is about to answer a round. False if it has done so before."""
        with self.transaction():
            insert = "INSERT OR IGNORE INTO answered VALUES (?)"
            return self._db.execute(insert, [round_id]).rowcount == 1

    def has_answered_turn(self, round_id: str, turn: int) -> bool:
        with self.transaction():
            query = "SELECT 1 FROM released WHERE round = ?"
            return bool(self._db.execute(query, [_turn_id(round_id, turn)]).fetchone())

    def answer_to(self, round_id: str, turn: int, request: bytes) -> bytes | None:
        """What a client answered in a turn, if it has. Another request than then is refused."""
        with self.transaction():
            query = "SELECT id, request, size FROM released WHERE round = ?"
            earlier = self._db.execute(query, [_turn_id(round_id, turn)]).fetchone()
            if earlier and earlier[1] != request:
                raise ProtocolError("this client has already answered this stage differently")
            return self._repeat(request, *earlier) if earlier else None

    def keep_answer(self, round_id: str, turn: int, request: bytes, answer: bytes) -> bytes:
        """Records a client's answer, and returns the one that was recorded first."""
        return bytes(self.release(_turn_id(round_id, turn), request, lambda: answer))

    def release(self, round_id: str, request: bytes, answer: Callable[[], Buffer]) -> Buffer:
        with self.transaction():
            query = "SELECT id, request, size FROM released WHERE round = ?"
            if earlier := self._db.execute(query, [round_id]).fetchone():
                return self._repeat(request, *earlier)
            fresh = memoryview(answer())
            insert = "INSERT INTO released (round, request, size) VALUES (?, ?, ?)"
            row = self._db.execute(insert, [round_id, request, len(fresh)]).lastrowid
            self._db.executemany(
                "INSERT INTO answers VALUES (?, ?, ?)",
                ((row, i, fresh[i : i + _PART_BYTES]) for i in range(0, len(fresh), _PART_BYTES)),
            )
            self._db.execute("UPDATE kept SET size = size + ?", [len(fresh)])
            self._discard_answers(before=row or 0)
            return fresh

    def _discard_answers(self, before: int) -> None:
        oldest = (
            "SELECT id, released.size FROM released, kept "
            "WHERE id = (SELECT MIN(id) FROM answers) AND id < ? AND kept.size > ?"
        )
        while found := self._db.execute(oldest, [before, KEPT_ANSWER_BYTES]).fetchone():
            self._db.execute("DELETE FROM answers WHERE id = ?", [found[0]])
            self._db.execute("UPDATE kept SET size = size - ?", [found[1]])

    def _repeat(self, request: bytes, row: int, first_request: bytes, size: int) -> bytes:
        if request != first_request:
            raise ProtocolError("this round was already released for another set of submissions")
        parts = self._db.execute("SELECT part FROM answers WHERE id = ? ORDER BY start", [row])
        try:
            answer = b"".join(part for (part,) in parts)
        except TypeError:
            raise sqlite3.DatabaseError("a kept answer is malformed") from None
        if len(answer) != size:
            raise ProtocolError("this round was released too long ago for its answer to be kept")
        return answer

    def _prepare(self) -> None:
        with self._faults():
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops short of the disk.
        with self.transaction():
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if not 0 <= version <= VERSION:
                raise InputError(f"{self._path} is of format version {version}; upgrade secure-agg")
            for statement in itertools.chain(*_MIGRATIONS[version:]):
                self._db.execute(statement)
            if version < VERSION:
                self._db.execute(f"PRAGMA user_version = {VERSION}")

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
            raise InputError(f"cannot use the round record {self._path}: {_why(error)}") from None


def _why(error: Exception) -> str:
    """SQLite's own words can quote a damaged file, so they are given only for other faults."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    closed = isinstance(error, sqlite3.ProgrammingError)
    if isinstance(error, OSError) or closed or code not in _DAMAGE:
        return f"{error}; give a writable state folder"
    return "it is damaged; restore it, since a new record would not refuse a repeated round"


def _turn_id(round_id: str, turn: int) -> str:
    return f"{round_id}/turn {turn}"
