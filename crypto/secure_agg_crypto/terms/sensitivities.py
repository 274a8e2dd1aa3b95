"""Gives each tensor its own sensitivity, from a structure of them."""

import dataclasses

from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.privacy.accounting import Privacy, check_sensitivity
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tensors import is_float
from secure_agg_crypto.terms.bounds import ByPath, spread

MAX_DISTINCT = 256
"""Each number takes its own calibration, table of noise and row in a member's account."""


def is_by_tensor(privacy: Privacy | None) -> bool:
    return privacy is not None and not isinstance(privacy.sensitivity, float | None)


def matched(privacy: Privacy, like: Structure) -> Privacy:
    """The same privacy with each integer tensor's sensitivity under its path."""
    found = ByPath()
    numbers = spread(like, "sensitivity", privacy.sensitivity)
    for leaf, number in zip(like.leaves, numbers, strict=True):
        if is_float(leaf.dtype):  # Its scheme refuses it.
            continue
        if number is None:
            raise InputError(
                f"{leaf.path}: give this tensor a ", Option("sensitivity"), ", or it has no noise"
            )
        try:
            found[leaf.path] = check_sensitivity(number)
        except InputError as error:
            raise InputError(f"{leaf.path}: ", *error.parts) from None
    if (distinct := len(set(found.values()))) > MAX_DISTINCT:
        raise InputError(
            Option("sensitivity"),
            f" has {distinct} different numbers, and the most is {MAX_DISTINCT}; round them up, "
            "so that tensors share them",
        )
    return dataclasses.replace(privacy, sensitivity=found)
