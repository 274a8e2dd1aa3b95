"""What a server holds of one collection: the submissions as they came, and the releases."""

import datetime
import hashlib
import sqlite3
from pathlib import Path
from typing import NamedTuple

from secure_agg._records import parts
from secure_agg._records.database import Database
from secure_agg_crypto.errors import InputError, ProtocolError, TooFewClientsError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.vectors.packing import Buffer

_VERSION_1 = (
    "CREATE TABLE collection (name TEXT, context BLOB, closed TEXT, recorded INTEGER DEFAULT 0)",
    "CREATE TABLE submissions "
    "(client INTEGER PRIMARY KEY, counter INTEGER, digest TEXT, time TEXT)",
    "CREATE TABLE releases (digest TEXT PRIMARY KEY)",
    "CREATE TABLE parts (digest TEXT, start INTEGER, part BLOB, PRIMARY KEY (digest, start))",
)


class Stored(NamedTuple):
    counter: int
    digest: str
    time: str


class CollectionStore(Database):
    """Several processes may use one at the same time."""

    _what = "stored collection"
    _if_damaged = "restore it, or delete it and add the members' submissions again"
    _migrations = (_VERSION_1,)

    def __init__(self, state: StrPath, task: bytes) -> None:
        super().__init__(Path(state, f"collection-{task.hex()}.sqlite"))

    def bind(self, name: str, context: bytes) -> None:
        """The context can change only while nothing has been submitted."""
        self._context = context
        with self.transaction() as db:
            if db.execute("SELECT 1 FROM submissions LIMIT 1").fetchone() is None:
                db.execute("DELETE FROM collection")
                db.execute("INSERT INTO collection (name, context) VALUES (?, ?)", [name, context])
            self._closed(db)

    def closed_at(self) -> str | None:
        with self.transaction() as db:
            return self._closed(db)

    def submissions(self) -> dict[int, Stored]:
        with self.transaction() as db:
            rows = db.execute("SELECT * FROM submissions ORDER BY client").fetchall()
            if any(list(map(type, row)) != [int, int, str, str] for row in rows):
                raise sqlite3.DatabaseError("a submission's row is malformed")
            return {client: Stored(*rest) for client, *rest in rows}

    def add(self, client: int, counter: int, digest: str, data: Buffer) -> Stored:
        """Stores a submission in place of any older one. One that is there already is no fault."""
        with self.transaction() as db:
            query = "SELECT counter, digest, time FROM submissions WHERE client = ?"
            row = db.execute(query, [client]).fetchone()
            earlier, closed = row and Stored(*row), self._closed(db)
            if earlier and earlier.digest == digest:
                return Stored(*row)
            if closed:
                raise ProtocolError(f"it is late: the collection closed at {closed}")
            if earlier and earlier.counter >= counter:
                age = "a later one" if earlier.counter > counter else "another with its number"
                raise ProtocolError(f"it is stale: {age} came at {earlier.time}")
            self.check_room("this submission", len(data))
            if earlier:
                db.execute("DELETE FROM parts WHERE digest = ?", [earlier.digest])
            stored = Stored(counter, digest, _now())
            db.execute("INSERT OR REPLACE INTO submissions VALUES (?, ?, ?, ?)", [client, *stored])
            parts.write(db, "parts", digest, data)
            return stored

    def mark_closed(self, needed: int, clients: int) -> None:
        with self.transaction() as db:
            (count,) = db.execute("SELECT COUNT(*) FROM submissions").fetchone()
            if count < needed:
                raise TooFewClientsError(count, needed, clients, "in the collection")
            db.execute("UPDATE collection SET closed = ?", [self._closed(db) or _now()])

    def mark_recorded(self) -> bool:
        """True only the first time, so that the round gets one entry in the record."""
        with self.transaction() as db:
            return db.execute("UPDATE collection SET recorded = 1 WHERE NOT recorded").rowcount > 0

    def add_release(self, digest: str, data: Buffer) -> None:
        with self.transaction() as db:
            if db.execute("INSERT OR IGNORE INTO releases VALUES (?)", [digest]).rowcount:
                self.check_room("this release", len(data))
                parts.write(db, "parts", digest, data)

    def releases(self) -> list[str]:
        with self.transaction() as db:
            return [digest for (digest,) in db.execute("SELECT * FROM releases ORDER BY rowid")]

    def read(self, digest: str) -> Buffer:
        with self.transaction() as db:
            data = parts.read(db, "parts", "digest", digest)
            if hashlib.sha256(data).hexdigest() != digest:
                raise sqlite3.DatabaseError("a stored message has changed")
            return data

    def _closed(self, db: sqlite3.Connection) -> str | None:
        row = db.execute("SELECT context, CAST(closed AS TEXT) FROM collection").fetchone()
        if row is None:
            raise sqlite3.DatabaseError("the collection's row is missing")
        if row[0] != self._context:
            raise InputError(
                "the state folder holds a collection of this name with other terms, or another "
                "roster, protocol or starting model; go back to those, or choose a new name"
            )
        return str(row[1]) if row[1] else None


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
