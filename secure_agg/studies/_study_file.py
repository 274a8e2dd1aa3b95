"""Reads and checks a study file."""

import re
from typing import Any

from secure_agg.studies import _columns, _design, _shared
from secure_agg.studies._design import Boolean, Category, Column, Design, Number, Statistic, folded
from secure_agg.studies._fields import choice, many, number, repeated, text, units, whole
from secure_agg.studies._statistics import method_of
from secure_agg.studies._tables import columns_of
from secure_agg.studies._tally import shapes
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError, concerning
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity import toml_files
from secure_agg_crypto.identity.toml_files import check_fields
from secure_agg_crypto.privacy.accounting import Privacy

FORMAT, VERSION = "secure-agg-study", 1
MAX_CHARACTERS = 2**20
MAX_KEYS = 5000
MAX_STATISTICS = 100
MAX_CELLS = 1_000_000
"""The sums of a study, and the quantiles that follow from them."""
MAX_QUANTILES = 1000
MAX_TERMS = 100
MAX_SOLVING = 4_000_000
"""Groups times the cube of the terms, over all of a study's regressions."""
_KINDS = {
    "count": (),
    "summary": ("of",),
    "quantiles": ("of", "step", "at"),
    "regression": ("of", "on"),
    "survival": ("time", "event", "step"),
}
_TYPES = {Number: "number", Category: "category", Boolean: "boolean"}
_NO_FILE_NAME = re.compile(r'[<>:"/\\|?*]|^\.|\.$|^(con|prn|aux|nul|com\d|lpt\d) *(\.|$)', re.I)


def load(path: StrPath) -> Design:
    source = toml_files.read_text(path)
    if len(source) > MAX_CHARACTERS:
        raise InputError(f"{path} is over a study's limit of {MAX_CHARACTERS:,} characters")
    top = toml_files.parse(source, path, FORMAT, VERSION, most_keys=MAX_KEYS, public=True)
    check_fields(top, str(path), ("name", "columns", "statistics"), ("min_count", "privacy"))
    columns = _columns.read(top["columns"], str(path))
    privacy = _privacy(top["privacy"], f"{path}, [privacy]") if "privacy" in top else None
    entries = toml_files.tables(top["statistics"], "statistics", source, path)
    if not 1 <= len(entries) <= MAX_STATISTICS:
        raise InputError(
            f"{path}: a study has 1 to {MAX_STATISTICS} statistics, not {len(entries)}"
        )
    by_name = {folded(column.name): column for column in columns}
    statistics = tuple(_statistic(x, where, by_name, bool(privacy)) for where, x in entries)
    with concerning(str(path)):
        if name := repeated(statistic.name for statistic in statistics):
            raise InputError(f"two statistics are named {name!r}; each needs a file of its own")
        _check_size(statistics)
        _check_tables(statistics, bool(privacy))
        least = whole("min_count", top.get("min_count", 5), 0, _design.MAX_ROWS)
        return Design(text("name", top["name"]), least, columns, statistics, privacy)


def _privacy(table: Any, where: str) -> Privacy:
    check_fields(table, where, ("epsilon", "delta"), ("max_dropout", "max_corrupt"))
    with concerning(where):
        return Privacy(**{name: number(name, given) for name, given in table.items()})  # type: ignore[arg-type]


def _statistic(table: Any, where: str, columns: dict[str, Column], private: bool) -> Statistic:
    fields = dict.fromkeys(field for fields in _KINDS.values() for field in fields)
    check_fields(table, where, ("name", "kind"), ("by", *fields))
    with concerning(where):
        kind = choice("kind", table["kind"], _KINDS)
    check_fields(table, where, ("name", "kind", *_KINDS[kind]), ("by",))
    with concerning(where):
        statistic = _build(kind, table, columns)
        method = method_of(statistic)
        if private and not method.noisy_columns:
            raise InputError(
                f"{kind} cannot go with [privacy], as noise would spoil it; remove "
                f"{statistic.name!r}, or put it in a study of its own"
            )
        if name := repeated(columns_of(method, private), str):
            raise InputError(
                f"the table would have two columns {name!r}; call that column something else, and "
                "put its header in its `names`"
            )
        return statistic


def _build(kind: str, table: dict[str, Any], columns: dict[str, Column]) -> Statistic:
    def find(field: str, given: object, *types: type) -> Any:
        if (column := columns.get(folded(text(field, given)))) is None:
            known = shown(", ".join(column.name for column in columns.values()))
            raise InputError(f"`{field}` names {given!r}, which is not among the columns {known}")
        if types and not isinstance(column, types):
            raise InputError(
                f"`{field}` of a {kind} needs a {' or '.join(_TYPES[x] for x in types)}, and "
                f"{column.name!r} is a {_TYPES[type(column)]}"
            )
        return column

    def several(field: str) -> tuple[Column, ...]:
        found = tuple(find(field, given) for given in many(table.get(field, [])))
        if name := repeated(column.name for column in found):
            raise InputError(f"`{field}` names {name!r} twice")
        return found

    def step(column: Number) -> int:
        if (found := units("step", table["step"], column.name, column.decimals)) < 1:
            raise InputError("`step` must be above 0")
        return found

    name, by = _file_name(table["name"]), several("by")
    if loose := [x.name for x in by if isinstance(x, Number) and not x.bins]:
        raise InputError(f"to group by the number {loose[0]!r}, give that column `bins`")
    if kind == "count":
        return _design.Count(name, by)
    if kind == "summary":
        return _design.Summary(name, by, find("of", table["of"], Number, Boolean))
    if kind == "quantiles":
        of = find("of", table["of"], Number)
        return _design.Quantiles(name, by, of, step(of), _shares(table["at"]))
    if kind == "regression":
        of, on = find("of", table["of"], Number, Boolean), several("on")
        if not on or of in on:
            raise InputError(f"`on` must list the columns that explain {of.name!r}, without itself")
        return _design.Regression(name, by, of, on)
    time = find("time", table["time"], Number)
    if time.low < 0:
        raise InputError(f"the range of {time.name!r} must not start below 0, as it is a time")
    return _design.Survival(name, by, time, find("event", table["event"], Boolean), step(time))


def _file_name(given: object) -> str:
    name = text("name", given)
    if _NO_FILE_NAME.search(name) or len(name.encode()) > 200:
        raise InputError(
            f"the name {name!r} cannot be a file's on every system; use up to 200 bytes, with none "
            'of < > : " / \\ | ? *, no dot at either end, and no device name such as con or nul'
        )
    return name


def _shares(given: object) -> tuple[float, ...]:
    shares = tuple(float(number("at", share)) for share in many(given))
    if not (1 <= len(shares) <= MAX_QUANTILES and all(0 <= share <= 1 for share in shares)):
        raise InputError(
            f"`at` must list 1 to {MAX_QUANTILES} shares from 0 to 1, such as 0.5 for the median"
        )
    return shares


def _check_size(statistics: tuple[Statistic, ...]) -> None:
    cells, solving = {}, 0
    for statistic in statistics:
        method = method_of(statistic)
        layout, terms = shapes(method), len(method.variables)
        groups = layout[0][0]
        cells[statistic.name] = groups * (
            sum(x for _, x in layout) + len(getattr(statistic, "at", ()))
        )
        solving += groups * terms**3 * (terms > 1)
        if terms > MAX_TERMS or solving > MAX_SOLVING:
            raise InputError(
                f"{statistic.name!r} has {terms:,} terms in each of {groups:,} groups. The limits "
                f"are {MAX_TERMS} terms, and {MAX_SOLVING:,} for groups times terms cubed, over "
                "all regressions; use fewer columns, values or regressions"
            )
    if (total := sum(cells.values())) > MAX_CELLS:
        largest = max(cells, key=cells.__getitem__)
        raise InputError(
            f"the study has {shown(total)} cells, and the limit is {MAX_CELLS:,}. The largest "
            f"statistic is {largest!r}; group it by less, or widen its step"
        )


def _check_tables(statistics: tuple[Statistic, ...], private: bool) -> None:
    """Found after the sum, this would leave everyone with no report."""
    sizes = {statistic.name: _shared.most_bytes(statistic, private) for statistic in statistics}
    if (total := sum(sizes.values())) > _shared.MAX_TABLE_BYTES:
        raise InputError(
            f"the study's tables could take {total:,} bytes, and the limit is "
            f"{_shared.MAX_TABLE_BYTES:,}. The largest is {max(sizes, key=sizes.__getitem__)!r}; "
            "group it by less, widen its step, or shorten its groups' names"
        )
