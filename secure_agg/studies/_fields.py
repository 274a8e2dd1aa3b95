"""Checks of single fields in a study file, in words for someone who does not program."""

import math
import unicodedata
from collections.abc import Callable, Collection, Iterable
from fractions import Fraction
from typing import Any

from secure_agg.studies._design import MAX_UNITS, folded
from secure_agg_crypto.checks import shown
from secure_agg_crypto.errors import InputError

MAX_TEXT = 200


def text(field: str, given: object) -> str:
    if not isinstance(given, str):
        raise InputError(f"`{field}` takes text in quotes, not {shown(given)}")
    tidy = " ".join(unicodedata.normalize("NFC", given).split())
    if not 1 <= len(tidy) <= MAX_TEXT:
        raise InputError(f"`{field}` takes text of 1 to {MAX_TEXT} characters, not {shown(given)}")
    if hidden := [character for character in tidy if not character.isprintable()]:
        raise InputError(
            f"`{field}` holds the invisible character U+{ord(hidden[0]):04X}; retype it"
        )
    return tidy


def choice(field: str, given: object, choices: Collection[str]) -> str:
    if not (isinstance(given, str) and folded(given) in choices):
        known = ", ".join(f'"{name}"' for name in choices)
        raise InputError(f"`{field}` must be one of {known}, not {shown(given)}")
    return folded(given)


def many(given: Any) -> list[Any]:
    """One entry needs no brackets."""
    return given if isinstance(given, list) else [given]


def number(field: str, given: object) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float) or not abs(given) < math.inf:
        raise InputError(f"`{field}` takes a finite number without quotes, not {shown(given)}")
    if abs(given) > MAX_UNITS:
        raise InputError(f"`{field}` takes a number of up to {MAX_UNITS:.0e}, not {shown(given)}")
    return given


def whole(field: str, given: object, least: int, most: int) -> int:
    found = number(field, given)
    if found % 1 or not least <= found <= most:
        raise InputError(f"`{field}` must be a whole number from {least} to {most}, not {found}")
    return int(found)


def units(field: str, given: object, column: str, decimals: int) -> int:
    found: Fraction = Fraction(repr(number(field, given))) * 10**decimals
    if found.denominator != 1:
        raise InputError(
            f"`{field}` has {given}, but {column!r} is rounded to {decimals} decimals; raise its "
            "`decimals`"
        )
    if abs(found) > MAX_UNITS:
        raise InputError(
            f"`{field}` has {given}, which with {decimals} decimals is over 15 digits; lower either"
        )
    return int(found)


def repeated(names: Iterable[str], spelling: Callable[[str], str] = folded) -> str | None:
    """The first name that a reader could not tell from an earlier one."""
    seen = set()
    for name in names:
        if (key := spelling(name)) in seen:
            return name
        seen.add(key)
    return None
