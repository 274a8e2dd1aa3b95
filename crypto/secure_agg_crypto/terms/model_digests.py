"""The digests of a model's settings, by file and then by setting, as terms hold them."""

import re
from collections.abc import Mapping

from secure_agg_crypto.errors import InputError

Digests = Mapping[str, Mapping[str, str]]
MAX_NAME_LENGTH = 200
MAX_SETTINGS = 10_000
DIGITS = 16
OTHERS = "*"
"""Stands for each setting that a file leaves out. Without it, their values are unknown."""


def check_digests(option: str, given: object) -> Digests | None:
    """Returns a sorted copy, or None in place of an empty one."""
    if not (isinstance(given, Mapping) and all(isinstance(x, Mapping) for x in given.values())):
        raise InputError(f"{option} must hold a table of digests for each file")
    if sum(len(settings) + 1 for settings in given.values()) > MAX_SETTINGS:
        raise InputError(f"{option} is over the limit of {MAX_SETTINGS:,} entries")
    for file, settings in given.items():
        if not all(map(is_name, [file, *settings])):
            raise InputError(f"{option}: a name is up to {MAX_NAME_LENGTH} printable characters")
        for name, digest in settings.items():
            if not (isinstance(digest, str) and re.fullmatch(f"[0-9a-f]{{{DIGITS}}}", digest)):
                raise InputError(
                    f"{option}: {name} in {file} must be a digest of {DIGITS} hexadecimal digits; "
                    "write the terms again from the model's folder"
                )
    return {file: dict(sorted(given[file].items())) for file in sorted(given)} or None


def is_name(name: object) -> bool:
    return isinstance(name, str) and len(name) <= MAX_NAME_LENGTH and name.isprintable()


def first_conflict(one: Digests | None, other: Digests | None) -> tuple[str, str] | None:
    """The first file and setting that differ. What one side does not know conflicts with none."""
    one, other = one or {}, other or {}
    for file in sorted(one.keys() & other.keys()):
        tables = one[file], other[file]
        for name in sorted(tables[0].keys() | tables[1].keys()):
            values = {table.get(name, table.get(OTHERS)) for table in tables}
            if len(values - {None}) > 1:
                return file, name
    return None
