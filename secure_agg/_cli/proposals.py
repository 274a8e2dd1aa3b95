"""Proposes flags: bounds from a public starting model, and what would mend a misfit."""

import math
import shlex
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.tensors import Array, is_float
from secure_agg_crypto.terms.patterns import suggest

_HEADROOM = 2
_TIER = 16
"""Tensors whose bounds are within this factor share one, which costs them four bits at most."""
_MOST_PATTERNS = 6
_MASKED = -9984.0
"""Masks hide a place with -10,000 or less. This is what bfloat16 makes of that."""
_LARGEST = 2.0**1000


def spelled(flag: str, values: Iterable[str]) -> list[str]:
    return [f"{flag} {shlex.quote(value)}" for value in values]


def bound_for(peak: float, least: float = 1) -> float:
    """A power of two, with room for training."""
    return float(2.0 ** math.ceil(math.log2(min(max(_HEADROOM * peak, least), _LARGEST))))


def _spelled_number(bound: float) -> str:
    return str(int(bound)) if 1 <= bound < 2**65 else repr(bound)


def is_finite(array: Array) -> bool:
    return not is_float(array.dtype) or math.isfinite(blocks.peak(array))


def exclusions(tensors: Mapping[str, Array]) -> list[str]:
    """Patterns for the tensors that no training changes, or that no bound could hold."""
    names = [name for name, array in tensors.items() if _is_buffer(name, array)]
    return suggest(names, tensors)


def float_bounds(tensors: Mapping[str, Array]) -> list[str]:
    """Values for `--float-bound`: a plain number for most tensors, and patterns for the rest."""
    needs = {k: bound_for(blocks.peak(x)) for k, x in tensors.items() if is_float(x.dtype)}
    if not needs:
        return []
    ordered = sorted(needs.values())
    plain = ordered[(len(ordered) - 1) * 3 // 4]
    while True:
        above = {name: bound for name, bound in needs.items() if bound > plain}
        if len(patterns := by_pattern(above, needs)) <= _MOST_PATTERNS:
            return [_spelled_number(plain), *patterns]
        plain = min(above.values())


def by_pattern(needs: Mapping[str, float], all_names: Collection[str]) -> list[str]:
    """`PATTERN=B` for these tensors and no others, in tiers of like size."""
    found, left = [], dict(needs)
    while left:
        most = _TIER * min(left.values())
        tier = {name: left.pop(name) for name in list(left) if left[name] <= most}
        bound = _spelled_number(max(tier.values()))
        found += [f"{pattern}={bound}" for pattern in suggest(tier, all_names)]
    return found


def _is_buffer(name: str, array: Array) -> bool:
    """A tensor of one number is no mask unless it hides: weights start as all zeros or ones."""
    if not is_finite(array):
        return True
    if not is_float(array.dtype) and name.rpartition(".")[2] == "position_ids":
        return True
    seen: set[float] = set()
    for block in blocks.of([array]):
        numbers = block.astype(np.float64)
        low, high = float(numbers.min()), float(numbers.max())
        seen |= {low, high}
        if len(seen) > 2 or not ((numbers == low) | (numbers == high)).all():
            return False
    if seen == {0, 1}:  # An identity matrix or a Dirac kernel is a trained weight's start.
        return "weight" not in name.rpartition(".")[2] and array.ndim > 2
    return bool(seen) and min(seen) <= _MASKED and max(seen) in (0, min(seen))
