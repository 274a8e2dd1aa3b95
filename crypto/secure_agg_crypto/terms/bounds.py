"""Gives each tensor its bound, from one number or a structure of numbers and patterns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from secure_agg_crypto.checks import check_integer, check_positive, shown
from secure_agg_crypto.errors import InputError, Option, concerning
from secure_agg_crypto.structure.containers import contents
from secure_agg_crypto.structure.exclusion import Exclusion
from secure_agg_crypto.structure.labels import is_series
from secure_agg_crypto.structure.names import dotted
from secure_agg_crypto.structure.nodes import Branch, Leaf, Node, child_path
from secure_agg_crypto.structure.number_lists import NumberList
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Table
from secure_agg_crypto.structure.tensors import is_float
from secure_agg_crypto.terms import patterns
from secure_agg_crypto.vectors.rings import MAX_ODD_MODULUS

_INTEGER_RANGES = {"max_input": (0, 2**64), "bitwidth": (1, 64), "modulus": (2, MAX_ODD_MODULUS)}
OPTIONS = (*_INTEGER_RANGES, "float_bound")
_UNSET: Any = object()
"""Leaves a tensor to the patterns, where None says that it has no number."""


class Bound(NamedTuple):
    """One tensor's bound: the option that set it, and its number."""

    option: str | None = None
    value: Any = None


class ByPath(dict[str, Any]):
    """Bounds for single tensors, each under its path."""


def match_bounds(structure: Structure, given: Mapping[str, Any]) -> list[Bound]:
    """Checks the options of `OPTIONS`, and gives each tensor at most one of them."""
    leaves = structure.leaves
    bounds = [Bound()] * len(leaves)
    for option, numbers in given.items():
        if numbers is None:
            continue
        if option != "float_bound" and leaves and not any(suits(option, x) for x in leaves):
            raise InputError(
                Option(option),
                " is for integers, and there are none; floats take ",
                *(Option("float_bound"), ", or convert them to integers"),
            )
        for index, number in enumerate(spread(structure, option, numbers)):
            leaf = leaves[index]
            if number is None or (option == "float_bound" and not suits(option, leaf)):
                continue
            if bounds[index].option is not None or not suits(option, leaf):
                taken = bounds[index].option
                clash = Option(taken) if taken and suits(option, leaf) else "floats"
                raise InputError(f"{leaf.path}: ", Option(option), " cannot go with ", clash)
            bounds[index] = Bound(option, check_bound(leaf, option, number))
    return bounds


def suits(option: str, leaf: Leaf) -> bool:
    return is_float(leaf.dtype) == (option == "float_bound")


def check_bound(leaf: Leaf, option: str, number: object) -> float:
    if option == "float_bound":
        return check_positive(option, number)
    least, most = _INTEGER_RANGES[option]
    try:
        return check_integer(option, number, least=least, most=most)
    except InputError as error:
        raise InputError(f"{leaf.path}: ", *error.parts) from None


class _InsideListError(Exception):
    """The numbers of a long list do not all get the same."""


def reaches_into_lists(structure: Structure, option: str, numbers: Any) -> bool:
    """Whether a structure of bounds gives the numbers of a long list bounds of their own."""
    try:
        if structure.has_lists:
            spread(structure, option, numbers)
    except _InsideListError:
        return True
    return False


def spread(structure: Structure, option: str, numbers: Any) -> list[Any]:
    """Each tensor's number or None. A number over a container skips tensors of the other kind.

    A key that its container lacks is a pattern for the names of the tensors inside that container.
    """
    if isinstance(numbers, ByPath):
        return [numbers.get(leaf.path) for leaf in structure.leaves]

    def walk(node: Node, part: Any, own: bool) -> list[Any]:
        if (found := contents(part := _plain(part))) is None:
            own = own and isinstance(node, Leaf)
            return [part if own or suits(option, leaf) else None for leaf in node.leaves()]
        keys = found.keys or range(len(found.members))
        rest = dict(zip(keys, found.members, strict=True))
        texts = isinstance(part, Mapping) and all(isinstance(key, str) for key in rest)
        if isinstance(node, Branch):
            if isinstance(part, Mapping) or structure.exclude:
                parts = _take_members(node, rest)
            else:
                with concerning(Option(option)):
                    parts, rest = list(node.members_of(part, partial=True)), {}
            pairs = zip(node.children, parts, strict=True)
            given = [number for child, member in pairs for number in walk(child, member, True)]
        elif isinstance(node, NumberList) and not texts:
            raise _InsideListError
        elif texts and (isinstance(node, NumberList) or (not own and list(rest) == ["*"])):
            given = [_UNSET for _ in node.leaves()]
        else:
            raise InputError(Option(option), f" for {node.path} must be one number")
        return _by_pattern(node, option, rest, given, structure.exclude) if rest else given

    return [None if x is _UNSET else x for x in walk(structure.root, numbers, False)]


def _take_members(branch: Branch, rest: dict[Any, Any]) -> list[Any]:
    if not isinstance(branch, Table):
        return [rest.pop(key, _UNSET) for key, _ in branch.items()]
    members = [_UNSET] * len(branch.children)
    for label in list(rest):
        if (place := branch.columns.place_of(label)) is not None:
            members[place] = rest.pop(label)
    return members


def _by_pattern(
    node: Node, option: str, rules: dict[Any, Any], given: list[Any], exclude: tuple[str, ...]
) -> list[Any]:
    """Fills the gaps in `given`. Only a tensor's whole name beats what its containers give it."""
    names = [
        [dotted(path, node.path) for path in leaf.paths()] if suits(option, leaf) else []
        for leaf in node.leaves()
    ]
    texts = {key: _plain(x) for key, x in rules.items() if isinstance(key, str)}
    found, idle = patterns.assign(texts, (name for own in names for name in own))
    for key in [*idle, *(key for key in rules if key not in texts)]:
        if not Exclusion(exclude).covers(rules[key], child_path(node.path, key)):
            kind = "float" if option == "float_bound" else "integer"
            example = next((f"; one is named {own[0]!r}" for own in names if own), "")
            raise InputError(
                Option(option),
                f": {node.path}: the key {shown(key)} is not expected, and matches no {kind} "
                f"tensor{example}",
            )
    if nested := [key for key, x in texts.items() if key not in idle and contents(x) is not None]:
        raise InputError(Option(option), f" for {nested[0]!r} must be one number")
    filled = []
    for own, number in zip(names, given, strict=True):
        each = [found.get(x, _UNSET) if number is _UNSET or x in texts else number for x in own]
        if any(x is not each[0] and x != each[0] for x in each):
            raise _InsideListError
        filled.append(each[0] if each else number)
    return filled


def _plain(part: Any) -> Any:
    if is_series(part):
        return dict(part.items())
    return part.tolist() if isinstance(part, np.ndarray | np.generic) else part
