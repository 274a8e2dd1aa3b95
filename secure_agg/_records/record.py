"""The round record: which rounds a client has answered, or an aggregator has released.

With a folder it is SQLite on disk, and each entry is synced before its reply leaves.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path

from secure_agg._records import parts
from secure_agg._records.database import Database
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.vectors.packing import Buffer

FILE_NAME = "rounds.sqlite"
KEPT_ANSWER_BYTES = 2**30
"""Older answers are discarded past this total. Their rounds stay on record, and are refused."""
_DIGEST = "/sha256"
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
_VERSION_4 = ("CREATE TABLE evidence (round TEXT, text BLOB, UNIQUE (round, text))",)


class RoundRecord(Database):
    _what = "round record"
    _if_damaged = "restore it, since a new record would not refuse a repeated round"
    _migrations = _VERSION_1, _VERSION_2, _VERSION_3, _VERSION_4

    def __init__(self, folder: StrPath | None = None) -> None:
        super().__init__(None if folder is None else Path(folder, FILE_NAME))

    def has_answered(self, round_id: str) -> bool:
        with self.transaction() as db:
            return bool(db.execute("SELECT 1 FROM answered WHERE round = ?", [round_id]).fetchone())

    def claim(self, round_id: str) -> bool:
        """Records that a client is about to answer a round. False if it has done so before."""
        with self.transaction():
            insert = "INSERT OR IGNORE INTO answered VALUES (?)"
            return self._db.execute(insert, [round_id]).rowcount == 1

    def has_answered_turn(self, round_id: str, turn: int) -> bool:
        return self.has_released(_turn_id(round_id, turn))

    def has_released(self, round_id: str) -> bool:
        with self.transaction():
            query = "SELECT 1 FROM released WHERE round = ?"
            return bool(self._db.execute(query, [round_id]).fetchone())

    def requests_answered(self, round_id: str) -> list[bytes]:
        """What `keep_answer` was given as the request, in each turn so far."""
        requests: list[bytes] = []
        with self.transaction() as db:
            query = "SELECT CAST(request AS BLOB) FROM released WHERE round = ?"
            while row := db.execute(query, [_turn_id(round_id, len(requests))]).fetchone():
                requests.append(row[0] or b"")
        return requests

    def keep_evidence(self, round_id: str, text: bytes) -> None:
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO evidence VALUES (?, ?)", [round_id, text])

    def evidence(self) -> list[tuple[str, bytes]]:
        """Each kept receipt or signed result with its round, oldest first."""
        with self.transaction() as db:
            query = "SELECT CAST(round AS TEXT), CAST(text AS BLOB) FROM evidence ORDER BY rowid"
            return [(round_id or "", text or b"") for round_id, text in db.execute(query)]

    def answer_to(self, round_id: str, turn: int, request: bytes) -> Buffer | None:
        """What a client answered in a turn, if it has. Another request than then is refused."""
        with self.transaction():
            query = "SELECT id, request, size FROM released WHERE round = ?"
            earlier = self._db.execute(query, [_turn_id(round_id, turn)]).fetchone()
            if earlier and earlier[1] != request:
                raise ProtocolError("this client has already answered this stage differently")
            return self._repeat(request, *earlier) if earlier else None

    def keep_answer(self, round_id: str, turn: int, request: bytes, answer: Buffer) -> Buffer:
        """Records a client's answer, and returns the one that was recorded first."""
        return self.release(_turn_id(round_id, turn), request, lambda: answer)

    def keep_digest(self, round_id: str, turn: int, answer: Buffer) -> None:
        """Records an answer's SHA-256, which outlasts the answer."""
        row = _turn_id(round_id, turn) + _DIGEST, hashlib.sha256(answer).digest()
        with self.transaction() as db:  # `release` would discard the answer as an older one.
            db.execute(
                "INSERT OR IGNORE INTO released (round, request, size) VALUES (?, ?, 0)", row
            )

    def digests(self, round_id: str) -> list[str | None]:
        """The SHA-256 of each turn's answer, in hex, or None if neither of them is kept."""
        found: list[str | None] = []
        for turn, request in enumerate(self.requests_answered(round_id)):
            with self.transaction() as db:
                query = "SELECT LOWER(HEX(request)) FROM released WHERE round = ?"
                row = db.execute(query, [_turn_id(round_id, turn) + _DIGEST]).fetchone()
            found.append(row[0] if row else self._hashed(round_id, turn, request))
        return found

    def _hashed(self, round_id: str, turn: int, request: bytes) -> str | None:
        try:
            return hashlib.sha256(self.answer_to(round_id, turn, request) or b"").hexdigest()
        except ProtocolError:
            return None

    def release(self, round_id: str, request: bytes, answer: Callable[[], Buffer]) -> Buffer:
        with self.transaction():
            query = "SELECT id, request, size FROM released WHERE round = ?"
            if earlier := self._db.execute(query, [round_id]).fetchone():
                return self._repeat(request, *earlier)
            fresh = answer()
            insert = "INSERT INTO released (round, request, size) VALUES (?, ?, ?)"
            row = self._db.execute(insert, [round_id, request, len(fresh)]).lastrowid
            parts.write(self._db, "answers", row, fresh)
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

    def _repeat(self, request: bytes, row: int, first_request: bytes, size: int) -> Buffer:
        if request != first_request:
            raise ProtocolError("this round was already released for another set of submissions")
        answer = parts.read(self._db, "answers", "id", row)
        if len(answer) != size:
            raise ProtocolError("this round was answered too long ago for the answer to be kept")
        return answer


def _turn_id(round_id: str, turn: int) -> str:
    return f"{round_id}/turn {turn}"
