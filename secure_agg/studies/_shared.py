"""A study's findings as the server sends them to members: versioned JSON, with none of the sums.

A member cannot check the numbers. It checks that the tables are those of its own study, so that
nothing in them can choose a file's name or break the report.
"""

import dataclasses
import json
import sys
from typing import Any

from secure_agg.studies._design import BLANK, Design, Regression, Statistic
from secure_agg.studies._findings import Findings, Table
from secure_agg.studies._report.markup import printable
from secure_agg.studies._statistics import method_of
from secure_agg.studies._tables import columns_of
from secure_agg.studies._tally import shapes
from secure_agg_crypto.checks import reading, shown
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.parties import MAX_CLIENTS

FORMAT = "secure-agg-findings"
VERSION = 1
MAX_BYTES = 2**26
MAX_TEXT = 2**16
"""Characters in a name, a term or a note."""
MAX_TABLE_BYTES = MAX_BYTES - 2**22
"""The rest is for the names of the sites."""
_NUMBER_BYTES = 25
_SENTENCE_BYTES = 400


def most_bytes(statistic: Statistic, noisy: bool) -> int:
    """What a statistic's table can take in `write`, whatever the rows."""

    def size(text: str) -> int:
        return len(json.dumps(text, ensure_ascii=False).encode()) + 1

    method = method_of(statistic)
    groups, columns = shapes(method)[0][0], columns_of(method, noisy)
    labels = [[size(x) for x in (*column.groups, BLANK)] for column in statistic.by]
    all_labels = sum(sum(sizes) * (groups // len(sizes)) for sizes in labels) + 3 * groups
    all_rows = all_labels + groups * _NUMBER_BYTES * (len(columns) - len(labels))
    terms = sum(size(variable.name) for variable in method.variables)
    names = sum(map(size, (statistic.name, *columns, *(x.name for x in method.needs))))
    sentence = _SENTENCE_BYTES + names + terms + sum(map(max, labels))
    sentences = 45 if isinstance(statistic, Regression) else 5
    return all_rows * method.most_rows + all_labels + groups * terms + sentences * sentence


def write(findings: Findings) -> bytes:
    """The same findings give the same bytes. Raises `InputError` if no member would take them."""
    stated = {
        "format": FORMAT,
        "version": VERSION,
        "contributors": findings.contributors,
        "absent": findings.absent,
        "tables": [{x: getattr(table, x) for x in _names(Table)} for table in findings.tables],
    }
    text = json.dumps(stated, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    data = f"{text}\n".encode()
    if len(data) > MAX_BYTES:
        raise InputError(
            f"the findings take {len(data)} bytes, over the limit of {MAX_BYTES} that can be "
            "shared; send members the report's folder instead"
        )
    return data


def read(data: bytes, design: Design) -> Findings:
    """Raises `ProtocolError` unless these are well-formed findings of this design."""
    with reading("the shared report"):
        if len(data) > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES} bytes")
        stated = json.loads(data.decode(), object_pairs_hook=_each_once)
        if stated["format"] != FORMAT:
            raise InputError("it is not a study's findings")
        if type(stated["version"]) is not int or stated["version"] != VERSION:
            raise InputError(
                f"its version is {shown(stated['version'])}, and this release reads {VERSION}; "
                "upgrade secure-agg"
            )
        _check_fields(stated, ("format", "version", *_names(Findings)))
        tables = _list(stated["tables"], "tables")
        if [table["name"] for table in tables] != [x.name for x in design.statistics]:
            raise InputError("its tables are not the statistics of this study")
        contributors, absent = (_texts(stated[x], x) for x in ("contributors", "absent"))
        sites = contributors + absent
        if len(sites) > MAX_CLIENTS:
            raise InputError(f"it names over {MAX_CLIENTS} sites")
        if len(set(sites)) != len(sites):
            raise InputError("it names a site twice")
        noisy = design.privacy is not None
        checked = (_table(*pair, noisy) for pair in zip(tables, design.statistics, strict=True))
        return Findings(tuple(checked), contributors, absent)


def _table(stated: dict[str, Any], statistic: Statistic, noisy: bool) -> Table:
    _check_fields(stated, _names(Table))
    where = f"the table {shown(statistic.name)}"
    columns = columns_of(method_of(statistic), noisy)
    by, own = statistic.by, columns[len(statistic.by) :]
    if _list(stated["columns"], "columns") != columns:
        raise InputError(f"{where} does not have this study's columns")

    labels = [{*column.groups, BLANK} for column in by]

    def check_group(group: tuple[Any, ...]) -> None:
        if len(group) != len(by) or not all(map(set.__contains__, labels, group)):
            raise InputError(f"{where} has a group that this study lacks: {shown(group)}")

    hidden = tuple(_list(group, "a group") for group in _list(stated["hidden"], "hidden"))
    for group in hidden:
        check_group(group)
    rows = tuple(_list(row, "a row") for row in _list(stated["rows"], "rows"))
    checks = [_is_text if name == "term" else _is_number for name in own]
    withheld = set(hidden)
    for row in rows:
        if len(row) != len(columns):
            raise InputError(f"{where} has a row of {len(row)} cells, not {len(columns)}")
        group, cells = row[: len(by)], row[len(by) :]
        check_group(group)
        for name, fits, cell in zip(own, checks, cells, strict=True):
            if cell is not None and not fits(cell):
                raise InputError(f"{where} has {shown(cell)} as its {name}")
        if group in withheld and any(cell is not None for cell in cells):
            raise InputError(f"{where} shows a group that it calls hidden")
    if len(withheld.intersection(row[: len(by)] for row in rows)) != len(hidden):
        raise InputError(f"{where} lists a hidden group twice, or one that has no row")
    notes, faults = (_texts(stated[x], x) for x in ("notes", "faults"))
    return Table(statistic.name, columns, rows, hidden, notes, faults)


def _names(kind: type[Table | Findings]) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) != len(pairs):
        raise InputError("a field comes twice")
    return fields


def _check_fields(stated: dict[str, Any], names: tuple[str, ...]) -> None:
    if odd := stated.keys() ^ set(names):
        name = min(odd)
        raise InputError(f"the field {shown(name)} is {'missing' if name in names else 'unknown'}")


def _list(value: object, what: str) -> tuple[Any, ...]:
    if not isinstance(value, list):
        raise InputError(f"{what} must be a list")
    return tuple(value)


def _texts(value: object, what: str) -> tuple[str, ...]:
    texts = _list(value, what)
    if not all(map(_is_text, texts)):
        raise InputError(f"{what} must be printable text of 1 to {MAX_TEXT} characters")
    return texts


def _is_text(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_TEXT and printable(value) == value


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
