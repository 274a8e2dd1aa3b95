"""Tells a member which tensors do not fit, and which flags would take them. Nothing is sent."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from secure_agg._cli import display, proposals
from secure_agg._cli.flags import flag_for
from secure_agg._model_files.tensor_files import template_of
from secure_agg_crypto.encoding.codec import ALSO
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.terms.patterns import is_excluded, name_of, suggest
from secure_agg_crypto.terms.terms import Terms, bounds_of

_IN_ONE_LINE = 10


@contextlib.contextmanager
def advising(terms: Terms, values: Callable[[], Iterable[Any]]) -> Iterator[None]:
    """Adds notes to an `InputError`. `values` gives what was tried, or templates of it."""
    try:
        yield
    except InputError as error:
        flags = _for_bounds(error, terms) if error._misfits else []
        with contextlib.suppress(InputError):  # The first fault is the one to report.
            flags += _for_names(error, terms, values())
        if flags:
            error.add_note(f"for terms that take this, add {' '.join(flags)}")
        if error._misfits and any(not flag.startswith("--exclude") for flag in flags):
            error.add_note("those bounds follow from private values, and terms are public")
        raise


def _for_bounds(error: InputError, terms: Terms) -> list[str]:
    needs: dict[str, dict[str, float]] = {"float_bound": {}, "max_input": {}}
    out, not_finite = [], []
    for leaf, bound in zip(terms.like.leaves, bounds_of(terms), strict=True):
        if (peak := error._misfits.get(leaf.path)) is None:
            continue
        out.append(name := name_of(leaf))
        if not math.isfinite(peak):
            not_finite.append(name)
        elif bound.option in needs and peak > bound.value:
            needs[bound.option][name] = proposals.bound_for(peak, min(bound.value, 1) or 1)
    if len(out) > _IN_ONE_LINE:
        _list(error, "out of bounds", out)
        error._reworded(*(part for part in error.parts if not str(part).startswith(ALSO)))
    if terms.updates:
        error.add_note("the bounds are for the difference from the starting model")
    names = [name_of(leaf) for leaf in terms.like.leaves]
    flags = _excluding(not_finite, names) if len(not_finite) < len(names) else []
    for option, own in needs.items():
        flags += proposals.spelled(flag_for(option), proposals.by_pattern(own, names))
    return flags


def _for_names(error: InputError, terms: Terms, values: Iterable[Any]) -> list[str]:
    like = template_of(terms.like).like
    if not isinstance(like, dict):
        return []
    absent, extra = set[str](), set[str]()
    for value in values:
        if isinstance(value, Mapping):
            absent |= like.keys() - value.keys()
            extra |= {x for x in value.keys() - like.keys() if not is_excluded(x, terms.exclude)}
    _list(error, "absent", sorted(absent))
    _list(error, "not expected", sorted(extra))
    return _excluding(absent | extra, {*like, *extra}) if len(absent) < len(like) else []


def _excluding(names: Iterable[str], all_names: Iterable[str]) -> list[str]:
    return proposals.spelled("--exclude", suggest(names, all_names))


def _list(error: InputError, what: str, names: list[str]) -> None:
    if len(names) > _IN_ONE_LINE:
        display.show_lines((f"{what}: {name[:200]}" for name in names), stderr=True)
        error.add_note(f"{what}: the {len(names):,} tensors above")
    elif names:
        error.add_note(f"{what}: {', '.join(names)}")
