"""Checks of settings, and of what a peer says. A setting's `name` is its keyword, if it has one."""

import contextlib
import numbers
import reprlib
from collections.abc import Iterator

import numpy as np

from secure_agg_crypto.errors import InputError, Option, ProtocolError
from secure_agg_crypto.parties import MAX_CLIENTS

_MAX_QUOTE = 500
_MAX_SHOWN = 120
_MAX_DIGITS = 40


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, _MAX_SHOWN, _MAX_SHOWN

    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to write out a very long number."""
        if abs(x) < 10**_MAX_DIGITS:
            return repr(x)
        return f"a {'negative ' * (x < 0)}number of over {_MAX_DIGITS} digits"


def shown(value: object) -> str:
    """A setting as an error quotes it: its `repr`, but short, whatever its size."""
    text = _Brief().repr(value)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."


def check_integer(name: str, value: object, *, least: int, most: int = MAX_CLIENTS) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(Option(name), f" must be a whole number, found {type(value).__name__}")
    if not least <= int(value) <= most:
        raise InputError(
            Option(name), f" must be from {least} to {most}, found {shown(int(value))}"
        )
    return int(value)


def check_fraction(name: str, value: object) -> float:
    """Checks a setting that is a part of the cohort."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and 0 <= value < 1 and float(value) < 1):  # type: ignore[operator, arg-type]
        raise InputError(
            Option(name), f" must be a fraction from 0 to below 1, found {shown(value)}"
        )
    return float(value)  # type: ignore[arg-type]


def check_positive(name: str, value: object) -> float:
    if isinstance(value, np.generic):
        value = value.item()
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and 1e-100 <= value <= 1e100):  # type: ignore[operator]
        raise InputError(
            Option(name), f" must be a positive number, from 1e-100 to 1e100; found {shown(value)}"
        )
    return float(value)  # type: ignore[arg-type]


def check_flag(name: str, value: object) -> bool:
    """Takes a boolean, 0, 1 or None. Text is refused, since "false" would count as true."""
    if value is None or (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        return bool(value)
    raise InputError(Option(name), f" must be True or False, found {type(value).__name__}")


def quoted(text: str) -> str:
    """Makes a peer's words safe to show in a terminal or log."""
    return "".join(c if c.isprintable() else "?" for c in text[:_MAX_QUOTE])


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Blames a peer for whatever goes wrong while its description of something is read."""
    try:
        yield
    except InputError as error:
        raise ProtocolError(f"{what} is not acceptable: {quoted(str(error))}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise ProtocolError(f"{what} is malformed") from None
