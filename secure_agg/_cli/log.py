"""The `log` command."""

import collections
import contextlib
import json
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from secure_agg._cli import display, evidence, options
from secure_agg._cli.party import record_in
from secure_agg._cli.spending import Spent
from secure_agg._cli.subject import Subject
from secure_agg._cli.subject_options import takes_subject
from secure_agg._cli.terms_summary import headline
from secure_agg._parties.collected.sharing import keep_evidence
from secure_agg._parties.credentials import Credentials
from secure_agg._records.entries import Entries, Entry
from secure_agg._records.record import FILE_NAME, RoundRecord
from secure_agg_crypto.errors import InputError, ProtocolError, SecureAggError
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.privacy.accounting import check_delta
from secure_agg_crypto.terms.fingerprints import fingerprint
from secure_agg_crypto.terms.terms import read_terms


@takes_subject("With --verify: the terms that it must be for.")
def log(
    *,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="A party's state folder, like KEY.state.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a list with every field.")] = False,
    delta: Annotated[
        float | None,
        Option(metavar="D", help="For the epsilon spent. By default, the smallest on record."),
    ] = None,
    roster: Annotated[
        Path | None, Option(metavar="FILE", help="Check that its server signed the evidence.")
    ] = None,
    add: Annotated[
        Path | None,
        Option(metavar="FILE", help="Keep a mailed receipt or signed result. Needs --roster."),
    ] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="For --add: your .key file.")] = None,
    verify: Annotated[
        Path | None,
        Option(metavar="FILE", help="Only check this receipt or signed result. Needs --roster."),
    ] = None,
    result: Annotated[
        Path | None, Option(metavar="PATH", help="With --verify: the published file or folder.")
    ] = None,
    subject: Subject,
) -> None:
    """Show a party's rounds, oldest first, with their evidence, and the privacy spent.

    The record holds no values. An auditor needs none: --verify takes the roster alone.

    Each signature is checked, but only with `--roster` is it checked whose that is. The epsilon
    spent covers the whole record, and uploads without noise are counted beside it.

    A signed result covers the tensors, in any format and with or without `--keep-dtypes`, and the
    terms' fingerprint. It does not cover excluded tensors, a folder's other files or
    PATH.labels.json, so take labels from the terms. For a study it covers the shared tables and
    each file of the report as the server wrote it, and holds no digest of the sums.
    """
    if verify is not None:
        if roster is None or state or add or key or as_json or delta is not None:
            raise InputError(
                "--verify needs --roster, and goes only with --result and --terms or --study"
            )
        display.show_lines(evidence.verify(verify, Roster.load(roster), subject, result))
        return
    if result or subject.path:
        raise InputError("--result and --terms go with --verify, as does --study")
    if key and not add:
        raise InputError("--key goes with --add; to show a record, give --state KEY.state")
    delta = None if delta is None else check_delta(delta)
    if (state := state or (key and Path(f"{key}.state"))) is None:
        raise InputError("give --state DIR, or --verify FILE with --roster")
    record_in(state)
    if add is not None:
        if roster is None or key is None:
            raise InputError("--add needs --roster and --key")
        own = Credentials.load("clients", roster, key, options.passphrase_for(key))
        added = keep_evidence(evidence.read(add), own, state)
        display.say(f"kept the {added.kind} for {added.fields['name']!r}")
    _show(state, Roster.load(roster) if roster else None, delta, as_json=as_json)


def _show(state: Path, roster: Roster | None, delta: float | None, *, as_json: bool) -> None:
    entries, spent, texts = _read(state / FILE_NAME, delta)
    last = {entry.round: entry for entry in entries}
    kept: dict[int, list[dict[str, Any]]] = collections.defaultdict(list)
    for round_id, text in texts:
        kept[id(last.get(round_id))].append(evidence.checked(text, roster))
    # Entries share one object for equal terms, and a model's terms are slow to read.
    distinct = {id(entry.terms): entry.terms for entry in entries}
    about = {key: _about(terms) for key, terms in distinct.items()}
    if as_json:
        total = {"spent": spent.fields()}
        listed = [
            vars(x) | {"fingerprint": about[id(x.terms)][1], "evidence": kept[id(x)]} | total
            for x in entries
        ]
        print(json.dumps(listed))
    else:
        for entry in entries:
            display.show_lines(_lines(entry, *about[id(entry.terms)]))
            display.show_lines(f"  {x['kind'] + ':':14}{evidence.line(x)}" for x in kept[id(entry)])
        display.show_lines(spent.lines())
        if not entries:
            print(f"{state} holds no rounds yet", file=sys.stderr)
    if faults := [x["fault"] for each in kept.values() for x in each if x["fault"]]:
        raise ProtocolError(f"evidence in {state} is not valid: {faults[0]}")


def _read(path: Path, delta: float | None) -> tuple[list[Entry], Spent, list[tuple[str, bytes]]]:
    """Reads a copy: opening the record itself would migrate it, and needs the right to write."""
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
                return Entries(record).entries(), Spent.of(record, delta), record.evidence()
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
