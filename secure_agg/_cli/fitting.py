"""Tries a member's file against terms, as a round would. Nothing leaves the machine."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import secure_agg as sa
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.encoding.coins import Coins
from secure_agg_crypto.errors import InputError, Party, concerning

SMALLEST_COHORT = 2
"""What this cohort cannot encode, none can."""


@dataclasses.dataclass(frozen=True)
class Fit:
    clipped: int
    floats: int
    """How many floats are subject to clipping."""
    wiped: list[str]
    """The tensors that are not zero, and round to all zeros."""

    def __str__(self) -> str:
        if not self.floats:
            return "no values would be clipped"
        return f"{self.clipped} of its {self.floats} floats would be clipped"


class _File(Party):
    def __str__(self) -> str:
        return f"{self.id} does not fit the terms"


def try_input(terms: sa.Terms, path: Path, value: Any, weight: float | None) -> Fit:
    """Raises `InputError` if a round would refuse the value or the weight."""
    who = _File(str(path))
    if terms.max_weight is not None and weight is None:
        raise InputError(who, ": this round needs a weight; give --weight")
    if terms.max_weight is None and weight is not None:
        raise InputError(who, ": this round takes no weight; leave out --weight")
    with concerning(who):
        arrays = terms.like.flatten(value)
    if weight is not None:
        arrays.append(np.asarray(weight))
    vector = ArrayEncoding(terms, SMALLEST_COHORT).encode(arrays, who, Coins())
    return Fit(vector.clipped, vector.floats, vector.wiped)
