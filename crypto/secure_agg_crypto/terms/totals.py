"""Gives tensors their `max_total`. Here a list of single numbers counts as one tensor."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from secure_agg_crypto.checks import check_integer, quoted
from secure_agg_crypto.errors import InputError, Option, concerning
from secure_agg_crypto.structure.nodes import Branch, Leaf, Node
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tensors import is_float
from secure_agg_crypto.terms.bounds import Bound, ByPath, spread

_OPTION = Option("max_total")


class Total(NamedTuple):
    """The most that the values of some neighbouring leaves add up to."""

    path: str
    leaves: range
    most: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class _List(Leaf):
    """Stands in for a list of single numbers."""


def _joined(node: Node) -> Node:
    """A dict with integer keys is a list too: it has a list's paths, so their terms are equal."""
    if type(node) is not Branch:
        return node
    filled = [child for child in node.children if next(child.leaves(), None)]
    numbers = [child for child in filled if isinstance(child, Leaf) and not child.shape]
    if 0 < len(numbers) == len(filled) and all(type(key) is int for key, _ in node.items()):
        dtype = min((leaf.dtype for leaf in numbers), key=is_float)
        return _List(node.path, (len(numbers),), dtype)
    return dataclasses.replace(node, children=tuple(map(_joined, node.children)))


def paths_for(like: Structure) -> list[str]:
    """Those of the tensors that one number covers."""
    return [leaf.path for leaf in _joined(like.root).leaves() if not is_float(leaf.dtype)]


def match(like: Structure, numbers: Any, bounds: Sequence[Bound]) -> tuple[Total, ...]:
    """`like` is unfolded, and `bounds` has an entry for each of its leaves."""
    joined = Structure(_joined(like.root), like.exclude)
    if isinstance(numbers, ByPath) and (stray := numbers.keys() - set(paths_for(like))):
        fault = f": {quoted(min(stray))} is no integer tensor or whole list of numbers"
        raise InputError(_OPTION, fault)
    totals, held, singles = [], range(0), []
    for leaf, number in zip(joined.leaves, spread(joined, "max_total", numbers), strict=True):
        held = range(held.stop, held.stop + (leaf.shape[0] if isinstance(leaf, _List) else 1))
        if number is not None:
            with concerning(leaf.path):
                _check_kind(leaf, {(like.leaves[i].dtype, bounds[i]) for i in held})
                most = check_integer("max_total", number, least=1, most=2**64)
            totals.append(Total(leaf.path, held, most))
            singles += [leaf.path] * (math.prod(leaf.shape) < 2)
    if not totals:
        raise InputError(_OPTION, " is for integers, and covers none")
    if len(singles) >= min(2, len(totals)):  # Such as a dict of choices, which it would not limit.
        raise InputError(
            _OPTION,
            f" limits each tensor by itself, and {singles[0]} is a single number; put the numbers "
            "that share a total in one list, array or Series with all its labels, and give the "
            "total to that alone",
        )
    return tuple(totals)


def _check_kind(leaf: Leaf, kinds: set[tuple[Any, Bound]]) -> None:
    if is_float(leaf.dtype):
        raise InputError(_OPTION, " cannot go with floats")
    if len(kinds) > 1:
        raise InputError(_OPTION, " needs one dtype and one bound for all the numbers of a list")
    ((_, bound),) = kinds
    if bound.option != "max_input" and (bound.option or leaf.dtype.kind != "b"):
        raise InputError(_OPTION, " needs ", Option("max_input"), ", so that no value is negative")


def shortest(like: Structure, totals: Sequence[Total]) -> Any:
    """One number if it covers every integer tensor, and otherwise each tensor's own."""
    own = ByPath((total.path, total.most) for total in totals)
    alike = len(own) == len(paths_for(like)) and len(set(own.values())) == 1
    return totals[0].most if alike else own
