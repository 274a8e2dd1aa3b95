"""The part of the round record that people read: an entry for every round. It holds no value."""

import dataclasses
import datetime
import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from secure_agg._records import account
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.privacy.accounting import Noise
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.budget import Spending
from secure_agg_crypto.rounds.cohort import Cohort

_SHARED = ("terms", "protocol", "cohort", "contributors")
"""These seldom change from round to round, so each text is stored once."""
_COLUMNS = ("round", "time", "role", "name", "input_hash", "uploaded", "outcome")


@dataclasses.dataclass(frozen=True)
class Entry:
    """A round that release 0.1 recorded has only `round`, `role` and `outcome`. One whose opening
    was refused unread has a `time` too.
    """

    round: str
    time: str | None
    role: str
    name: str | None
    input_hash: str | None
    """Keyed, so that it tells nobody else anything. Equal inputs have equal hashes."""
    uploaded: bool
    outcome: str
    terms: Any
    """As `describe_terms` gives them, or `{"computation": digest}`, or `{"tensors": digest}`."""
    protocol: Any
    cohort: list[str] | None
    contributors: list[str] | None
    """The clients in the result, on the server's word."""


class Entries:
    def __init__(self, record: RoundRecord) -> None:
        self._record = record

    def begin(
        self, role: str, round_id: str, protocol: Protocol, cohort: Cohort, terms: Any
    ) -> int:
        """Returns the new entry's number."""
        about = {"terms": terms, "protocol": json.loads(protocol.description)}
        return self.add(
            role, round_id, name=terms.get("name", ""), cohort=list(cohort.names), **about
        )

    def add(self, role: str, round_id: str, **fields: Any) -> int:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        with self._record.transaction() as db:
            insert = "INSERT INTO rounds (round, time, role) VALUES (?, ?, ?)"
            entry = int(db.execute(insert, [round_id, now, role]).lastrowid or 0)
            _update(db, entry, **fields)
            return entry

    def note_upload(
        self,
        entry: int,
        input_hash: str | None,
        name: str,
        costs: Sequence[Noise],
        check_spent: Callable[[Spending], int | None],
    ) -> Entry | None:
        """If another round has an upload under a `name` that is given, returns that instead.

        `check_spent` may refuse the `costs`, and nothing can be spent between its look and them.
        It returns the budget's order, if there is a budget.
        """
        with self._record.transaction() as db:
            row = db.execute("SELECT round FROM rounds WHERE id = ?", [entry]).fetchone()
            if row is None:
                raise sqlite3.DatabaseError("an entry is missing")
            (round_id,) = row
            if name and (earlier := _last_upload(db, round_id, "name", name)):
                return earlier
            if costs:
                account.charge(db, entry, costs, check_spent(account.spent(db)))
            hashed = {"input_hash": input_hash} if input_hash else {}
            _update(db, entry, uploaded=True, outcome="uploaded", **hashed)
            return None

    def spent(self) -> Spending:
        """What this member's uploads with noise have cost. A round that then failed counts."""
        with self._record.transaction() as db:
            return account.spent(db)

    def update(self, entry: int, **fields: Any) -> None:
        with self._record.transaction() as db:
            _update(db, entry, **fields)

    def advance(self, entry: int, earlier: Sequence[str], outcome: str) -> None:
        """Sets an entry's outcome, if it is still one of the earlier ones."""
        with self._record.transaction() as db:
            change = "UPDATE rounds SET outcome = ? WHERE id = ? AND outcome = ?"
            db.executemany(change, [(outcome, entry, x) for x in earlier])

    def last_upload_in(self, round_id: str) -> int | None:
        with self._record.transaction() as db:
            query = "SELECT MAX(id) FROM rounds WHERE round = ? AND uploaded"
            return int(db.execute(query, [round_id]).fetchone()[0] or 0) or None

    def latest(self, round_id: str) -> int | None:
        with self._record.transaction() as db:
            query = "SELECT MAX(id) FROM rounds WHERE round = ? AND role = 'client'"
            (entry,) = db.execute(query, [round_id]).fetchone()
            if not isinstance(entry, int | None):
                raise sqlite3.DatabaseError("an entry's number is malformed")
            return entry or None

    def entries(self) -> list[Entry]:
        with self._record.transaction() as db:
            return _select(db, "1", [])

    def has_hash_below(self, text: str) -> bool:
        with self._record.transaction() as db:
            query = "SELECT 1 FROM rounds WHERE uploaded AND input_hash < ? LIMIT 1"
            return db.execute(query, [text]).fetchone() is not None

    def last_upload(self, other_than: str, **equal: str) -> Entry | None:
        """The latest upload in another round that has this `name`, or this `input_hash`."""
        ((column, value),) = equal.items()
        with self._record.transaction() as db:
            return _last_upload(db, other_than, column, value)


def _last_upload(db: Any, other_than: str, column: str, value: str) -> Entry | None:
    return _last(db, f"uploaded AND {column} = ? AND round != ?", [value, other_than])


def _last(db: Any, where: str, parameters: Iterable[Any]) -> Entry | None:
    newest = f"id = (SELECT id FROM rounds WHERE {where} ORDER BY id DESC LIMIT 1)"
    return next(iter(_select(db, newest, parameters)), None)


def _select(db: Any, where: str, parameters: Iterable[Any]) -> list[Entry]:
    texts = [f"(SELECT text FROM texts WHERE digest = {column})" for column in _SHARED]
    query = f"SELECT {', '.join([*_COLUMNS, *texts])} FROM rounds WHERE {where} ORDER BY id"
    parsed: dict[str | None, Any] = {None: None}
    entries = []
    for row in db.execute(query, list(parameters)):
        fields = dict(zip([*_COLUMNS, *_SHARED], row, strict=True))
        for column in _SHARED:
            if fields[column] not in parsed:
                parsed[fields[column]] = _parse(fields[column])
            fields[column] = parsed[fields[column]]
        fields["uploaded"] = bool(fields["uploaded"])
        entries.append(Entry(**fields))
        if not _well_formed(entries[-1]):
            raise sqlite3.DatabaseError("an entry is malformed")
    return entries


def _parse(text: Any) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        raise sqlite3.DatabaseError("an entry's text is malformed") from None


def _well_formed(entry: Entry) -> bool:
    """SQLite keeps no checksums, so a damaged page can hold anything."""
    match entry.protocol:
        case None | [_, _, dict()]:
            pass
        case _:
            return False
    return (
        all(isinstance(x, str) for x in (entry.round, entry.role, entry.outcome))
        and all(isinstance(x, str | None) for x in (entry.time, entry.name, entry.input_hash))
        and isinstance(entry.terms, dict | None)
        and all(
            names is None or (isinstance(names, list) and set(map(type, names)) <= {str, int})
            for names in (entry.cohort, entry.contributors)
        )
    )


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _update(db: Any, entry: int, **fields: Any) -> None:
    for column in _SHARED:
        if fields.get(column) is not None:
            text = json.dumps(fields[column])
            fields[column] = _digest(text)
            db.execute("INSERT OR IGNORE INTO texts VALUES (?, ?)", [fields[column], text])
    settings = ", ".join(f"{column} = ?" for column in fields)
    db.execute(f"UPDATE rounds SET {settings} WHERE id = ?", [*fields.values(), entry])
