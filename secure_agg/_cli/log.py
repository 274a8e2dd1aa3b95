"""The `log` command."""

import contextlib
import json
import os
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from secure_agg._cli import display
from secure_agg._cli.spending import Spent
from secure_agg._cli.terms_summary import headline
from secure_agg._records.entries import Entries, Entry
from secure_agg._records.record import FILE_NAME, RoundRecord
from secure_agg_crypto.errors import InputError, SecureAggError
from secure_agg_crypto.privacy.accounting import check_delta
from secure_agg_crypto.terms.fingerprints import fingerprint
from secure_agg_crypto.terms.terms import read_terms


def log(
    state: Annotated[Path, Option(metavar="DIR", help="A party's state folder, like KEY.state.")],
    as_json: Annotated[bool, Option("--json", help="Print a list with every field.")] = False,
    delta: Annotated[
        float | None,
        Option(metavar="D", help="For the epsilon spent. By default, the smallest on record."),
    ] = None,
) -> None:
    """Show a party's rounds, oldest first, and the privacy spent. The record holds no values."""
    entries, spent = _read(state, None if delta is None else check_delta(delta))
    # Entries share one object for equal terms, and a model's terms are slow to read.
    distinct = {id(entry.terms): entry.terms for entry in entries}
    about = {key: _about(terms) for key, terms in distinct.items()}
    if as_json:
        total = {"spent": spent.fields()}
        listed = [vars(x) | {"fingerprint": about[id(x.terms)][1]} | total for x in entries]
        print(json.dumps(listed))
        return
    for entry in entries:
        display.show_lines(_lines(entry, *about[id(entry.terms)]))
    display.show_lines(spent.lines())
    if not entries:
        print(f"{state} holds no rounds yet", file=sys.stderr)


def _read(state: Path, delta: float | None) -> tuple[list[Entry], Spent]:
    """Reads a copy: opening the record itself would migrate it, and needs the right to write."""
    path = state / FILE_NAME
    if not os.path.isfile(path):
        raise InputError(f"there is no round record at {path}; by default it is in KEY.state")
    with tempfile.TemporaryDirectory() as scratch:
        copied = Path(scratch, FILE_NAME)
        try:
            address = f"{path.resolve().as_uri()}?mode=rw"
            with (
                contextlib.closing(sqlite3.connect(address, timeout=60, uri=True)) as original,
                contextlib.closing(sqlite3.connect(copied)) as copy,
            ):
                original.backup(copy)
            with contextlib.closing(RoundRecord(scratch)) as record:
                return Entries(record).entries(), Spent.of(record, delta)
        except InputError as error:
            raise InputError(str(error).replace(str(copied), str(path))) from None
        except (sqlite3.Error, ValueError, TypeError) as error:
            raise InputError(f"cannot read the round record {path}: {error}") from None


def _about(described: Any) -> tuple[str | None, str | None]:
    """A line on what was summed, and the fingerprint if those were terms."""
    if described is None:
        return None, None
    if "like" not in described:
        return ", ".join(f"{kind} {digest}" for kind, digest in described.items()), None
    try:
        terms = read_terms(described)
    except (SecureAggError, ValueError, TypeError, LookupError, AttributeError):
        return "this release cannot read them; --json shows them", None
    return headline(terms), fingerprint(terms)


def _lines(entry: Entry, terms: str | None, mark: str | None) -> list[str]:
    protocol = None
    if entry.protocol:
        kind, _, settings = entry.protocol
        protocol = f"{kind} ({', '.join(f'{name}={given}' for name, given in settings.items())})"
    fields = {
        "name": entry.name,
        "terms": terms,
        "fingerprint": mark,
        "protocol": protocol,
        "cohort": ", ".join(map(str, entry.cohort or ())),
        "contributors": ", ".join(map(str, entry.contributors or ())),
        "input hash": entry.input_hash,
        "uploaded": "yes" if entry.uploaded else None,
        "outcome": entry.outcome,
    }
    heading = f"{entry.time or 'time not recorded'}  {entry.role}  round {entry.round}"
    return [heading, *(f"  {label + ':':14}{text}" for label, text in fields.items() if text)]
