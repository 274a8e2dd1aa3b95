"""Tries a member's file against terms, as a round would. Nothing leaves the machine."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

import secure_agg as sa
from secure_agg._cli import misfits
from secure_agg._cli.terms_options import starting_model
from secure_agg._model_files import model_checks
from secure_agg._model_files.tensor_files import Input
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.encoding.codec import Encoded
from secure_agg_crypto.encoding.updates import StartingModel
from secure_agg_crypto.errors import InputError, Option, Party, concerning
from secure_agg_crypto.rounds.arrays import read_value
from secure_agg_crypto.structure.nodes import Reading

_SMALLEST_COHORT = 2
"""Without noise, what this cohort cannot encode, none can."""
log = logging.getLogger("secure_agg")


@dataclasses.dataclass(frozen=True)
class Fit:
    clipped: int
    floats: int
    """How many floats are subject to clipping."""
    wiped: list[str]
    """The tensors that are not zero, and round to all zeros."""
    by_norm: bool
    """Whether floats are scaled down all together, or not at all."""
    measured: bool
    """False for an update whose starting model is not at hand."""

    def __str__(self) -> str:
        if not self.measured:
            return "the size of the update is unknown without the starting model"
        if self.by_norm and self.clipped:
            return "the norm is over l2_bound, so all floats would be scaled down"
        if self.by_norm:
            return "the norm is within l2_bound, so nothing would be clipped"
        if not self.floats:
            return "no values would be clipped"
        return f"{self.clipped} of its {self.floats} floats would be clipped"


class _File(Party):
    def __str__(self) -> str:
        return f"{self.id} does not fit the terms"


def refuse_sampled(sampling_rate: float | None) -> None:
    """For a command that takes a member's value from a file."""
    if sampling_rate is not None:
        raise InputError(
            Option("sampling_rate"),
            " draws from a member's records, and a file holds one value; "
            "take part from Python, with sa.Records",
        )


def check_for_files(terms: sa.Terms) -> None:
    refuse_sampled(terms.privacy.sampling_rate if terms.privacy else None)


def trial_encoding(terms: sa.Terms) -> ArrayEncoding:
    """Leaves out the noise, which depends on the cohort and decides nothing about an input."""
    plain = dataclasses.replace(terms, privacy=None) if terms.privacy else terms
    return ArrayEncoding(plain, _SMALLEST_COHORT)


def own_start(like: Input | None, terms: sa.Terms, path: Path) -> Any:
    """A member's starting model, checked against the terms in the file `path`."""
    if not terms.updates:
        raise InputError(f"--like is for terms with updates, and {path} has none")
    if like is not None:
        model_checks.check(like.path, like.settings(), terms)
    start = starting_model(like, terms.exclude)
    with misfits.advising(terms, lambda: [start]), concerning(str(like and like.path)):
        terms.like.flatten(start)
    return start


def try_input(
    terms: sa.Terms, path: Path, value: Any, weight: float | None, start: Any = None
) -> Fit:
    """Raises `InputError` if a round would refuse the value or the weight.

    Under `updates` with no `start`, the value is its own start, which tries all but its size.
    """
    who = _File(str(path))
    if terms.max_weight is not None and weight is None:
        raise InputError(who, ": this round needs a weight; give --weight")
    if terms.max_weight is None and weight is not None:
        raise InputError(who, ": this round takes no weight; leave out --weight")
    with misfits.advising(terms, lambda: [value]), concerning(who):
        arrays = read_value(terms, value, str(path))
    if terms.updates:
        base = arrays if start is None else terms.like.flatten(start, Reading(any_float=True))
        by_path = {leaf.path: array for leaf, array in zip(terms.like.leaves, base, strict=True)}
        arrays = StartingModel(terms.like.leaves, by_path).subtract(arrays)
    if weight is not None:
        arrays.append(np.asarray(weight))
    try:
        with misfits.advising(terms, list):
            vector = trial_encoding(terms).trial(arrays, who)
    except InputError as error:
        if terms.privacy is None:
            raise
        log.warning("%s. Under privacy it is clamped or sent as zeros, and not refused", error)
        vector = Encoded()
    measured = not terms.updates or start is not None
    return Fit(vector.clipped, vector.floats, vector.wiped, bool(terms.l2_bound), measured)
