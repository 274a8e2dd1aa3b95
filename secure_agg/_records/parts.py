"""A long message as rows of a table, since SQLite holds a row in memory and limits its size."""

import sqlite3

from secure_agg_crypto import progress
from secure_agg_crypto.rounds import buffers
from secure_agg_crypto.vectors.packing import Buffer


def write(db: sqlite3.Connection, table: str, key: object, data: Buffer) -> None:
    """The table's columns are a key, `start` and `part`."""
    start = 0
    with progress.bar("storing", len(data)) as advance:
        for part in buffers.pieces(data):
            db.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", [key, start, part])
            start += len(part)
            advance(len(part))


def read(db: sqlite3.Connection, table: str, column: str, key: object) -> Buffer:
    """The parts may be of any size."""
    rows = f"FROM {table} WHERE {column} = ?"
    sizes = db.execute(f"SELECT typeof(part), length(part) {rows}", [key]).fetchall()
    if any(kind != "blob" for kind, _ in sizes):
        raise sqlite3.DatabaseError("a stored message is malformed")
    parts = (part for (part,) in db.execute(f"SELECT part {rows} ORDER BY start", [key]))
    return buffers.gathered("loading", parts, sum(size for _, size in sizes))
