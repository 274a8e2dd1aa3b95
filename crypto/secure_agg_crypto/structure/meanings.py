"""What one label, or one level of it, stands for.

A label is kept as a key, which is a number, a boolean or a text, and a kind, which says how to read
a text. Release 0.2 has keys only, so a text of no kind may be any label that is spelt so.
"""

import contextlib
import datetime
import decimal
import fractions
import numbers
import re
import sys
from typing import Any, NamedTuple

import numpy as np

KINDS = re.compile(r"|text|missing|number|date|time|duration|interval|period [\w-]{1,20}")
_MISSING = ("nan", "NaN", "NaT", "<NA>")
_OLD_UNITS = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_CLOSED = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}
_NUMBER = re.compile(r"-?(inf|Infinity|\d{1,99}(/[1-9]\d{0,99}|(\.\d{1,99})?([eE][-+]?\d{1,3})?))")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?)(\.\d{1,9})?([-+][\d:]{5,8})?)?")
_DURATION = re.compile(r"(?:(-?\d{1,12}) days?,? \+?)?(\d\d?):(\d\d):(\d\d)(\.\d{1,9})?")
_INTERVAL = re.compile(r"([(\[])([^,]{1,99}), ([^,]{1,99})([)\]])")


class Part(NamedTuple):
    key: Any
    kind: str = ""

    @classmethod
    def of(cls, label: Any) -> "Part":
        if type(label) is int:
            return cls(label)
        if isinstance(label, str):
            return cls(str(label), "text" if label in (*_MISSING, "None") else "")
        if isinstance(label, tuple):
            return cls(str(tuple(cls.of(inner).key for inner in label)))
        if isinstance(label, bool | np.bool_):
            return cls(bool(label))
        if isinstance(label, numbers.Integral) and not isinstance(label, np.timedelta64):
            return cls(int(label))
        if isinstance(label, float | np.floating) and np.isfinite(label):
            return cls(int(label) if float(label).is_integer() else float(label))
        return cls(str(label), _kind(label))

    def meaning(self) -> Any:
        """Equal for two labels that are the same thing."""
        if not self.kind or self.kind == "text":
            return ("bool", self.key) if type(self.key) is bool else self.key
        if self.kind == "missing":
            return ("missing",)
        read = None if self.kind.startswith("period") else _read(self.key)
        return (self.kind, self.key) if read is None else read

    def guess(self) -> Any:
        """What else it may stand for, where no label has its very meaning."""
        if not isinstance(self.key, str):
            return int(self.key) if type(self.key) is bool else ("bool", self.key)
        if self.kind:
            return None
        if self.key in _MISSING:  # "None" is too usual as a category.
            return ("missing",)
        read = _read(self.key)
        return read if isinstance(read, tuple) else None  # "1" is never 1.

    def may_be(self, other: "Part") -> bool:
        """Whether a label that is spelt like this one is this one."""
        kinds = {self.kind.partition(" ")[0], other.kind.partition(" ")[0]}
        return len(kinds) == 2 and ("missing" not in kinds or "" in kinds)

    def to_python(self) -> Any:
        """The label itself, or its text if this pandas cannot make it."""
        import pandas

        with contextlib.suppress(ValueError, TypeError, ArithmeticError):
            if self.kind == "missing":
                return np.nan
            if self.kind == "date":
                return datetime.date.fromisoformat(self.key)
            if self.kind.startswith("period"):
                return pandas.Period(self.key, self.kind.partition(" ")[2])
            if self.kind not in ("", "text"):
                return _make(self.key)
        return self.key


def _kind(label: Any) -> str:
    pandas = sys.modules["pandas"]
    # pandas raises for a signalling NaN.
    if label.is_nan() if isinstance(label, decimal.Decimal) else pandas.isna(label) is True:
        return "missing"
    if isinstance(label, pandas.Period):
        unit = re.sub(r"(?<![-a-zA-Z])[AHTSLUN]\b", lambda old: _OLD_UNITS[old[0]], label.freqstr)
        return f"period {unit}"
    kinds: dict[str, Any] = {
        "time": datetime.datetime | np.datetime64,
        "date": datetime.date,
        "duration": datetime.timedelta | np.timedelta64,
        "interval": pandas.Interval,
        "number": numbers.Real | decimal.Decimal,
    }
    return next((kind for kind, types in kinds.items() if isinstance(label, types)), "")


def _read(text: str) -> Any:
    """The number, time, duration or interval that a text spells, if any. It needs no pandas."""
    with contextlib.suppress(ValueError, OverflowError):
        if _NUMBER.fullmatch(text):
            exact = float(text) if "inf" in text.lower() else fractions.Fraction(text)
            return float(exact) if "." in text and len(text) < 25 else exact
        if found := _TIME.fullmatch(text):
            day, clock, fraction, zone = found.groups("")
            moment = datetime.datetime.fromisoformat(f"{day}T{clock or '00:00'}{zone}")
            return "time", moment, fraction.rstrip(".0")
        if found := _DURATION.fullmatch(text):
            days, hours, minutes, seconds = map(int, found.groups("0")[:4])
            whole = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
            return "duration", whole, (found[5] or "").rstrip(".0")
        if (found := _INTERVAL.fullmatch(text)) and None not in (
            ends := (_read(found[2]), _read(found[3]))
        ):
            return "interval", *ends, found[1] + found[4]
    return None


def _make(text: str) -> Any:
    import pandas

    if found := _INTERVAL.fullmatch(text):
        return pandas.Interval(_make(found[2]), _make(found[3]), _CLOSED[found[1] + found[4]])
    read = _read(text)
    if isinstance(read, tuple):
        return pandas.Timestamp(text) if read[0] == "time" else pandas.Timedelta(text)
    if isinstance(read, fractions.Fraction):
        return int(read) if read.denominator == 1 else float(read)
    return text if read is None else read


class Level:
    """The public labels of one level, among which a client's are looked up."""

    def __init__(self, parts: list[Part]) -> None:
        self.meanings = {part.meaning() for part in parts}
        self._guesses: dict[Any, set[Any]] = {}
        self._spellings: dict[str, set[Part]] = {}
        for part in parts:
            if (guess := part.guess()) is not None:
                self._guesses.setdefault(guess, set()).add(part.meaning())
            if isinstance(part.key, str):
                self._spellings.setdefault(part.key, set()).add(part)

    def find(self, part: Part) -> Any:
        """The meaning of the one public label that this is, or None."""
        if (meaning := part.meaning()) in self.meanings:
            return meaning
        spelt = {x.meaning() for x in self._spellings.get(part.key, ()) if x.may_be(part)}
        found = spelt or self._guesses.get(meaning) or {part.guess()} & self.meanings
        return next(iter(found)) if len(found) == 1 else None
