"""Refuses TOML that would cost `tomllib` far more than its size, before that reads it.

A dotted key costs the square of its parts, each different key or heading a kilobyte a part, and a
number over a hundred bytes a digit. None of our formats comes near these limits.
"""

import re

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath

MAX_KEY_PARTS = 4
MAX_KEYS = 200
MAX_WORD = 1000

# Nothing backtracks, and a string need not end, so the time is linear whatever the text.
_PART = rf"""(?:[\w+-]{{1,{MAX_WORD}}}+|"(?:[^"\\\n]++|\\.)*+"?+|'[^'\n]*+'?+)"""
_NEXT_PART = rf"(?:[ \t]*+\.[ \t]*+{_PART})"
_KEY = rf"{_PART}{_NEXT_PART}{{0,{MAX_KEY_PARTS - 1}}}+"
_TOKEN = re.compile(
    "|".join(
        [
            r"#.*+",
            r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}',
            r"'''(?:[^']++|'(?!''))*+'{0,5}",
            rf"^[ \t]*+\[\[?+[ \t]*+(?P<heading>{_KEY})(?=[ \t]*+\]\]?+[ \t]*+(?:#|$))",
            rf"(?P<word>{_KEY})(?:(?P<key>[ \t]*+=)|(?P<deep>{_NEXT_PART})|(?P<long>[\w+-]))?",
        ]
    ),
    re.ASCII | re.MULTILINE,
)


def check_limits(text: str, path: StrPath, most_keys: int = MAX_KEYS) -> None:
    keys = set()
    for token in _TOKEN.finditer(text):
        if token.lastgroup in ("heading", "key"):
            keys.add(token["heading"] or token["word"])
        if token.lastgroup == "deep":
            fault = f"a key may have {MAX_KEY_PARTS} dotted parts"
        elif token.lastgroup == "long":
            fault = f"a number, or a word without quotes, may have {MAX_WORD} characters"
        elif len(keys) > most_keys:
            fault = f"a file may have {most_keys} different keys and headings"
        else:
            continue
        line = text.count("\n", 0, token.start()) + 1
        raise InputError(f"{path}, line {line}: {fault}, and no more")
