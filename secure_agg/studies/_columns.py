"""Reads and checks the columns of a study file."""

import itertools
from typing import Any

from secure_agg.studies._design import BLANK, Boolean, Category, Column, Number, folded
from secure_agg.studies._fields import choice, many, repeated, text, units, whole
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError, concerning
from secure_agg_crypto.identity.toml_files import check_fields

MAX_COLUMNS = 500
MAX_GROUPS = 10_000
_TYPES = {
    "number": (("range",), ("decimals", "bins")),
    "category": (("values",), ("aliases", "other")),
    "boolean": ((), ("aliases",)),
}


def read(tables: Any, path: str) -> tuple[Column, ...]:
    if not (isinstance(tables, dict) and 1 <= len(tables) <= MAX_COLUMNS):
        raise InputError(
            f"{path}: a study has 1 to {MAX_COLUMNS} columns, each headed like [columns.age]"
        )
    if undecided := [x for x, y in tables.items() if isinstance(y, dict) and y.get("type") == ""]:
        raise InputError(
            f'{path} is still a draft: give each column the `type` "number", "category" or '
            f'"boolean", or delete it. These have none: {shown(", ".join(undecided))}'
        )
    columns = tuple(_column(name, x, f"{path}, column {shown(name)}") for name, x in tables.items())
    if name := repeated(header for x in columns for header in (x.name, *x.names)):
        raise InputError(f"{path}: two columns would be read from the header {name!r}")
    return columns


def _column(key: str, table: Any, where: str) -> Column:
    fields = {field: None for pair in _TYPES.values() for fields in pair for field in fields}
    check_fields(table, where, ("type",), ("names", *fields))
    with concerning(where):
        kind = choice("type", table["type"], _TYPES)
    required, optional = _TYPES[kind]
    check_fields(table, where, ("type", *required), ("names", *optional))
    with concerning(where):
        name = text("name", key)
        others = {folded(x): x for x in (text("names", x) for x in many(table.get("names", [])))}
        names = tuple(others[x] for x in sorted(others) if x != folded(name))
        if kind == "number":
            return _number(name, names, table)
        if kind == "category":
            return _category(name, names, table)
        return Boolean(name, names, _aliases(table, {"no": "no", "yes": "yes"}) or None)


def _number(name: str, names: tuple[str, ...], table: dict[str, Any]) -> Number:
    decimals = whole("decimals", table.get("decimals", 0), 0, 15)
    ends = [units("range", end, name, decimals) for end in many(table["range"])]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(
            "`range` must be the least and the greatest value, such as [0, 50000], with no "
            "separator of thousands"
        )
    bins = tuple(units("bins", edge, name, decimals) for edge in many(table.get("bins", [])))
    if "bins" in table:
        if not 1 <= len(bins) - 1 <= MAX_GROUPS or any(a >= b for a, b in itertools.pairwise(bins)):
            raise InputError(f"`bins` must list the rising edges of 1 to {MAX_GROUPS:,} groups")
        if bins[0] > ends[0] or bins[-1] < ends[1]:
            raise InputError(
                f"`bins` must reach both ends of the range {table['range']}, so that every row has "
                "a group"
            )
    return Number(name, names, ends[0], ends[1], decimals, bins)


def _category(name: str, names: tuple[str, ...], table: dict[str, Any]) -> Category:
    values = [_value("values", given) for given in many(table["values"])]
    if not 1 <= len(values) <= MAX_GROUPS:
        raise InputError(f"`values` must list 1 to {MAX_GROUPS:,} values")
    if twice := repeated(values):
        raise InputError(f"`values` has {twice!r} twice; letter case and spaces do not count")
    groups, other = {folded(value): value for value in values}, None
    if "other" in table:
        other = _value("other", table["other"])
        other = groups.setdefault(folded(other), other)
    return Category(name, names, tuple(groups.values()), _aliases(table, groups), other)


def _aliases(table: dict[str, Any], groups: dict[str, str]) -> dict[str, str]:
    """`groups` has each value under its folded spelling."""
    if not isinstance(given := table.get("aliases", {}), dict):
        raise InputError('write `aliases` like { f = "female", m = "male" }')
    aliases, meanings = {}, dict(groups)
    for key, target in given.items():
        alias, group = text("aliases", key), groups.get(folded(_value("aliases", target)))
        if group is None:
            known = shown(", ".join(groups.values()))
            raise InputError(f"the alias {alias!r} stands for {target!r}, which is not in {known}")
        if (meant := meanings.setdefault(folded(alias), group)) != group:
            raise InputError(f"the alias {alias!r} would mean both {meant!r} and {group!r}")
        aliases[alias] = group
    return aliases


def _value(field: str, given: object) -> str:
    value = text(field, str(given) if type(given) is int else given)
    if folded(value) == BLANK:
        raise InputError(f"`{field}` cannot have {BLANK!r}, which is the group of empty cells")
    return value
