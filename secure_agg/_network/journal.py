"""The part of the round record that people read: an entry for every round. It holds no value."""

import dataclasses
import datetime
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from secure_agg._network.record import RoundRecord
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.cohort import Cohort

_SHARED = ("terms", "protocol", "cohort", "contributors")
"""These seldom change from round to round, so each text is stored once."""
_COLUMNS = ("round", "time", "role", "name", "input_hash", "uploaded", "outcome")


@dataclasses.dataclass(frozen=True)
class Entry:
    """A round that release 0.1 recorded has only `round`, `role` and `outcome`."""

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


class Journal:
    def __init__(self, record: RoundRecord) -> None:
        self._record = record

    def begin(
        self, role: str, round_id: str, protocol: Protocol, cohort: Cohort, terms: Any
    ) -> int:
        """Returns the new entry's number."""
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        with self._record.transaction() as db:
            insert = "INSERT INTO rounds (round, time, role, name) VALUES (?, ?, ?, ?)"
            entry = int(
                db.execute(insert, [round_id, now, role, terms.get("name", "")]).lastrowid or 0
            )
            settings = json.loads(protocol.description)
            _update(db, entry, terms=terms, protocol=settings, cohort=list(cohort.names))
            return entry

    def update(self, entry: int, **fields: Any) -> None:
        with self._record.transaction() as db:
            _update(db, entry, **fields)

    def latest(self, round_id: str) -> int | None:
        with self._record.transaction() as db:
            (entry,) = db.execute(
                "SELECT MAX(id) FROM rounds WHERE round = ?", [round_id]
            ).fetchone()
            return int(entry) if entry else None

    def entries(self) -> list[Entry]:
        return self._select("1", [])

    def last_upload(self, other_than: str, **equal: str) -> Entry | None:
        """The latest upload in another round that has this `name`, or this `input_hash`."""
        ((column, value),) = equal.items()
        where = f"id = (SELECT MAX(id) FROM rounds WHERE uploaded AND {column} = ? AND round != ?)"
        return next(iter(self._select(where, [value, other_than])), None)

    def _select(self, where: str, parameters: Iterable[Any]) -> list[Entry]:
        texts = [f"(SELECT text FROM texts WHERE digest = {column})" for column in _SHARED]
        query = f"SELECT {', '.join([*_COLUMNS, *texts])} FROM rounds WHERE {where} ORDER BY id"
        parsed: dict[str | None, Any] = {None: None}
        entries = []
        with self._record.transaction() as db:
            for row in db.execute(query, list(parameters)):
                fields = dict(zip([*_COLUMNS, *_SHARED], row, strict=True))
                for column in _SHARED:
                    if fields[column] not in parsed:
                        parsed[fields[column]] = json.loads(fields[column])
                    fields[column] = parsed[fields[column]]
                fields["uploaded"] = bool(fields["uploaded"])
                entries.append(Entry(**fields))
        return entries


def _update(db: Any, entry: int, **fields: Any) -> None:
    for column in _SHARED:
        if fields.get(column) is not None:
            text = json.dumps(fields[column])
            fields[column] = hashlib.sha256(text.encode()).digest()
            db.execute("INSERT OR IGNORE INTO texts VALUES (?, ?)", [fields[column], text])
    settings = ", ".join(f"{column} = ?" for column in fields)
    db.execute(f"UPDATE rounds SET {settings} WHERE id = ?", [*fields.values(), entry])
