"""Gives each tensor its bound, from one number or a structure of them."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from secure_agg_crypto.checks import check_integer, check_positive
from secure_agg_crypto.errors import InputError, Option, concerning
from secure_agg_crypto.structure.containers import contents
from secure_agg_crypto.structure.labels import is_series
from secure_agg_crypto.structure.nodes import Branch, Leaf, Node
from secure_agg_crypto.structure.number_lists import NumberList
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tables import Table
from secure_agg_crypto.structure.tensors import is_float
from secure_agg_crypto.vectors.rings import MAX_ODD_MODULUS

_INTEGER_RANGES = {"max_input": (0, 2**64), "bitwidth": (1, 64), "modulus": (2, MAX_ODD_MODULUS)}
OPTIONS = (*_INTEGER_RANGES, "float_bound")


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
                Option("float_bound"),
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


def reaches_into_lists(node: Node, numbers: Any) -> bool:
    """Whether a structure of bounds gives the numbers of a long list bounds of their own."""
    if isinstance(numbers, ByPath) or (found := contents(_plain(numbers))) is None:
        return False
    if not isinstance(node, Branch):
        return isinstance(node, NumberList)
    given = dict(zip(found.keys or range(len(found.members)), found.members, strict=True))
    return any(reaches_into_lists(child, given.get(key)) for key, child in node.items())


def spread(structure: Structure, option: str, numbers: Any) -> list[Any]:
    """Each tensor's number or None. A number over a container skips tensors of the other kind."""
    if isinstance(numbers, ByPath):
        return [numbers.get(leaf.path) for leaf in structure.leaves]

    def walk(node: Node, part: Any, own: bool) -> Iterator[Any]:
        if isinstance(node, Table) and (is_series(part) or isinstance(part, Mapping)):
            with concerning(Option(option)):
                numbers = _by_column(node, part)
            for child, number in zip(node.children, numbers, strict=True):
                yield from walk(child, number, True)
            return
        if contents(part := _plain(part)) is None:
            own = own and isinstance(node, Leaf)
            yield from (part if own or suits(option, leaf) else None for leaf in node.leaves())
            return
        if not isinstance(node, Branch):
            raise InputError(Option(option), f" for {node.path} must be one number")
        with concerning(Option(option)):
            parts = node.members_of(part, partial=True)
        for child, member in zip(node.children, parts, strict=True):
            yield from walk(child, member, True)

    return list(walk(structure.root, numbers, False))


def _by_column(table: Table, given: Any) -> list[Any]:
    numbers: list[Any] = [None] * len(table.children)
    for label, number in given.items():
        if (place := table.columns.place_of(label)) is None:
            raise InputError(f"{table.path}: the key {label!r} is not expected")
        numbers[place] = number
    return numbers


def _plain(part: Any) -> Any:
    if is_series(part):
        return dict(part.items())
    return part.tolist() if isinstance(part, np.ndarray | np.generic) else part
