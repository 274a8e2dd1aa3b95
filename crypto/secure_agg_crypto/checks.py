"""Checks of settings, and of what a peer says."""

import contextlib
import numbers
from collections.abc import Iterator

import numpy as np

from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.parties import MAX_CLIENTS

_MAX_QUOTE = 500


def check_integer(name: str, value: object, *, least: int, most: int = MAX_CLIENTS) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be a whole number, found {type(value).__name__}")
    if not least <= int(value) <= most:
        raise InputError(f"{name} must be from {least} to {most}, found {value}")
    return int(value)


def check_fraction(name: str, value: object) -> float:
    """Checks a setting that is a part of the cohort."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise InputError(f"{name} must be a fraction from 0 to below 1, found {value!r}")
    return float(value)


def check_positive(name: str, value: object) -> float:
    if isinstance(value, np.generic):
        value = value.item()
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and 1e-100 <= value <= 1e100):  # type: ignore[operator]
        raise InputError(f"{name} must be a positive number, from 1e-100 to 1e100; found {value!r}")
    return float(value)  # type: ignore[arg-type]


def check_flag(name: str, value: object) -> bool:
    """Takes a boolean, 0, 1 or None. Text is refused, since "false" would count as true."""
    if value is None or (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        return bool(value)
    raise InputError(f"{name} must be True or False, found {type(value).__name__}")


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
