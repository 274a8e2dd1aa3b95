"""Reads the small TOML files that hold keys and rosters. Errors give a line, never its content."""

import codecs
import re
import tomllib
from collections.abc import Collection
from typing import Any

from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.pasting import diagnose
from secure_agg_crypto.identity.toml_limits import MAX_KEYS, check_limits

MAX_FILE_BYTES = 32 * 2**20


def read_text(path: StrPath) -> str:
    """Decodes a file as editors save it: UTF-8 or UTF-16, with any line ends."""
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except TypeError:
        raise InputTypeError(f"expected the path of a file, found {type(path).__name__}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES} bytes")
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
    else:
        return re.sub(r"\r+\n?", "\n", text)
    raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8")


def parse(
    text: str,
    path: StrPath,
    kind: str,
    version: int,
    oldest: int | None = None,
    *,
    most_keys: int = MAX_KEYS,
    public: bool = False,
) -> dict[str, Any]:
    """Parses a file of one of our formats, and returns its fields but `format` and `version`.

    An error may quote a `public` file.
    """
    check_limits(text, path, most_keys)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, {_describe_fault(text, error, public)}") from None
    found = table.pop("format", None)
    if found != kind:
        ours = isinstance(found, str) and re.fullmatch("secure-agg-[a-z-]{1,20}", found)
        raise InputError(f"{path} is not a {kind} file" + (f", but a {found} file" if ours else ""))
    found = table.pop("version", None)
    if type(found) is not int:
        raise InputError(f"{path}: the field 'version' must be a number, without quotes")
    if not (oldest or version) <= found <= version:
        raise InputError(f"{path} is not of format version {version}; upgrade secure-agg")
    return table


def _describe_fault(text: str, error: Exception, public: bool) -> str:
    found = re.search(r"\(at line (\d+), column \d+\)$", str(error))
    lines = text.split("\n")
    number = int(found[1]) if found else len(lines)
    cause = diagnose(lines[number - 1])
    place = f"line {number}" if found or cause else "at its end"
    if public and found and not cause:
        reason = str(error)[: found.start()].strip().lower()
        cause = quoted(f"{reason}, in `{lines[number - 1].strip()}`")
    return f"{place}: not valid TOML" + (f": {cause}" if cause else "")


def check_fields(
    table: object, where: str, required: Collection[str], optional: Collection[str] = ()
) -> dict[str, Any]:
    """Refuses missing and unknown fields, so that a misspelt one is not passed over."""
    if not isinstance(table, dict):
        raise InputError(f"{where}: expected a table")
    known = [*required, *optional]
    if unknown := [field for field in table if field not in known]:
        name = f" {unknown[0]!r}" if len(unknown[0]) < 20 else ""
        raise InputError(f"{where}: unknown field{name}; the fields are {', '.join(known)}")
    if missing := [field for field in required if field not in table]:
        raise InputError(f"{where}: the field {missing[0]!r} is missing")
    return table


def tables(entries: object, heading: str, text: str, path: StrPath) -> list[tuple[str, Any]]:
    """Pairs each table under a heading with the place where it stands in the file."""
    if not isinstance(entries, list):
        raise InputError(f"{path}: give each of the {heading} a table headed [[{heading}]]")
    pattern = re.compile(rf"\s*\[+\s*{heading}\s*\]")
    places = [f"line {n}" for n, line in enumerate(text.split("\n"), 1) if pattern.match(line)]
    if len(places) != len(entries):
        places = [f"{heading} {n}" for n in range(1, len(entries) + 1)]
    return [(f"{path}, {place}", entry) for place, entry in zip(places, entries, strict=True)]
