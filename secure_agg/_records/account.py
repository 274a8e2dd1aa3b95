"""The privacy costs in a round record.

Each cost is a row. Their running total spares a round from reading them all, and is worked out
afresh whenever it is missing or damaged, or a row has been changed.
"""

import contextlib
import dataclasses
import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.checks import check_integer, check_positive, quoted
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.privacy.accounting import ORDERS, Noise, check_delta, check_sampling_rate
from secure_agg_crypto.privacy.gaussian import MIN_VARIANCE
from secure_agg_crypto.rounds.budget import Spending

_SKELLAM, _SAMPLED = "skellam", "sampled gaussian"
_SHARED = ("variance", "l1", "l2", "survivors", "corrupt", "delta", "enforced")
_FIELDS = {_SKELLAM: _SHARED, _SAMPLED: (*_SHARED, "sampling_rate")}
"""By mechanism."""
_LATER_COSTS = (
    "SELECT noise, (SELECT text FROM texts WHERE digest = terms), COUNT(*) "
    "FROM spending LEFT JOIN rounds ON rounds.id = entry WHERE spending.rowid > ? "
    "GROUP BY noise, terms"
)


def spent(db: sqlite3.Connection) -> Spending:
    """Brings the total up to date, and returns it."""
    (last,) = db.execute("SELECT IFNULL(MAX(rowid), 0) FROM spending").fetchone()
    counted, total = _read_total(db, last)
    if counted < last:
        for noise, terms, times in db.execute(_LATER_COSTS, [counted]).fetchall():
            total = total.plus(_read_cost(noise, terms), times)
        _write_total(db, last, total)
    orders = [order for (order,) in db.execute("SELECT renyi_order FROM budget")]
    if len(orders) > 1 or not all(isinstance(x, int) and x in ORDERS for x in orders):
        raise sqlite3.DatabaseError("the budget's order is malformed")
    return total._replace(order=orders[0] if orders else None)


def charge(db: sqlite3.Connection, entry: int, costs: Sequence[Noise], order: int | None) -> None:
    """The first `order` that is given stays."""
    for cost in costs:
        mechanism = _SKELLAM if cost.sampling_rate is None else _SAMPLED
        stored = {"mechanism": mechanism} | {x: getattr(cost, x) for x in _FIELDS[mechanism]}
        db.execute("INSERT INTO spending VALUES (?, ?)", [entry, json.dumps(stored)])
    if order is not None:
        db.execute("INSERT INTO budget SELECT ? WHERE NOT EXISTS (SELECT 1 FROM budget)", [order])
    spent(db)


def recount(db: sqlite3.Connection) -> Spending:
    """Reads every cost, and so finds any that is damaged."""
    db.execute("DELETE FROM spending_total")
    return spent(db)


def _read_total(db: sqlite3.Connection, last: int) -> tuple[int, Spending]:
    """The last row that the total holds, and the total."""
    query = "SELECT CAST(total AS BLOB), CAST(digest AS BLOB) FROM spending_total"
    text, digest = db.execute(query).fetchone() or (None, None)
    if text and hashlib.sha256(text).digest() == digest:
        stored = json.loads(text)
        for mechanism in stored["mechanisms"]:
            _check_mechanism(mechanism)
        if stored["last"] <= last:  # VACUUM may number the rows anew.
            divergences = np.array(stored["divergences"])
            return stored["last"], Spending(divergences, stored["delta"], stored["enforced"])
    return 0, Spending()


def _write_total(db: sqlite3.Connection, last: int, total: Spending) -> None:
    stored = {"last": last, "mechanisms": [*_FIELDS], "divergences": total.divergences.tolist()}
    text = json.dumps(stored | {"delta": total.delta, "enforced": total.enforced})
    db.execute("DELETE FROM spending_total")
    digest = hashlib.sha256(text.encode()).digest()
    db.execute("INSERT INTO spending_total VALUES (?, ?)", [text, digest])


def _read_cost(text: Any, terms: Any) -> Noise:
    """A cost that names no mechanism is of release 0.2, and is counted as it would be today."""
    with _damaged_if_malformed():
        stored = {**json.loads(text)}
    named = "mechanism" in stored
    _check_mechanism(mechanism := stored.pop("mechanism", _SKELLAM))
    with _damaged_if_malformed():
        noise = _checked(stored, mechanism)
        if named or noise.corrupt or not _allows_for_corruption(terms):
            return noise
    return dataclasses.replace(noise, corrupt=1)


@contextlib.contextmanager
def _damaged_if_malformed() -> Iterator[None]:
    try:
        yield
    except (InputError, ValueError, TypeError, AttributeError, RecursionError):
        raise sqlite3.DatabaseError("a privacy cost is malformed") from None


def _checked(stored: dict[str, Any], mechanism: str) -> Noise:
    if stored.keys() != set(_FIELDS[mechanism]) or not isinstance(stored["enforced"], bool):
        raise ValueError("these are not the fields of a cost")
    for name in ("variance", "l1", "l2"):
        check_positive(name, stored[name])
    check_integer("survivors", stored["survivors"], least=2)
    check_integer("corrupt", stored["corrupt"], least=0)
    check_delta(stored["delta"])
    if mechanism == _SAMPLED:
        check_sampling_rate(stored["sampling_rate"])
        if stored["variance"] < MIN_VARIANCE:
            raise ValueError("no such noise is drawn")
    return Noise(**stored)


def _allows_for_corruption(terms: Any) -> bool:
    """A computation's settings are not on record, so it is taken to."""
    options = json.loads(terms).get("options", {}) if terms else {}
    return bool(options.get("privacy", {}).get("max_corrupt", True))


def _check_mechanism(mechanism: object) -> None:
    if mechanism not in (*_FIELDS,):
        raise InputError(
            f"the round record holds a privacy cost of the mechanism {quoted(repr(mechanism))}, "
            "which this release cannot count; upgrade secure-agg"
        )
