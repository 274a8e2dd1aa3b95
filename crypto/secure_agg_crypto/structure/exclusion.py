"""Takes the tensors that `exclude` names out of a value or a form, without looking at them.

A container goes with its last tensor. One that cannot lack a member becomes a dict: a named tuple
or a dataclass by field, and a list with a gap by position. So every other tensor keeps its path.
"""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.structure.containers import check_depth, contents, fill
from secure_agg_crypto.structure.labels import Labels, is_frame, oriented, refuse_doubt
from secure_agg_crypto.structure.names import dotted, matcher
from secure_agg_crypto.structure.nodes import ROOT, TALLIES, Branch, Leaf, Node, child_path
from secure_agg_crypto.structure.number_lists import NumberList, check_count
from secure_agg_crypto.structure.tables import Table
from secure_agg_crypto.structure.tensors import refuse_sparse

MAX_PATTERNS = MAX_LENGTH = 1000
_GONE: Any = object()


def check_patterns(option: str, given: object) -> tuple[str, ...]:
    """Returns them sorted, since their order means nothing."""
    listed = [given] if isinstance(given, str) else () if given is None else given
    if isinstance(listed, Mapping) or not isinstance(listed, Iterable):
        listed = [listed]
    patterns = set()
    for count, pattern in enumerate(listed):
        if not (isinstance(pattern, str) and pattern):
            found = "empty text" if isinstance(pattern, str) else type(pattern).__name__
            raise InputError(
                Option(option), f' takes names or patterns, like ["*.bias", "3"]; found {found}'
            )
        if count >= MAX_PATTERNS or len(pattern) > MAX_LENGTH or not pattern.isprintable():
            raise InputError(
                Option(option),
                f" takes up to {MAX_PATTERNS} patterns of up to {MAX_LENGTH} printable characters",
            )
        patterns.add(str(pattern))
    return tuple(sorted(patterns))


class Exclusion:
    """One walk. It counts as it goes, since a few lists can hold endless tensors."""

    def __init__(self, patterns: Iterable[str], *, lenient: bool = False) -> None:
        self._fits = matcher(*patterns)
        self._lenient = lenient
        self._count = 0

    def of_template(self, value: Any) -> Any:
        return _unless_gone(self._value(value, ROOT, None, 0))

    def of_form(self, root: Node) -> Node:
        kept: Node = _unless_gone(self._node(root))
        return kept

    def of_value(self, value: Any, root: Node) -> Any:
        """A client's value. What `root` expects stays, even if it is left empty."""
        return self._value(value, ROOT, root, 0)

    def covers(self, value: Any, path: str) -> bool:
        return self._value(value, path, _GONE, 0) is _GONE

    def _excludes(self, path: str, *, lone: bool) -> bool:
        return (lone or path != ROOT) and self._fits(dotted(path))

    def _value(self, value: Any, path: str, node: Node | None, depth: int) -> Any:
        """`node` is None in a template, and `_GONE` where a client has what the form lacks."""
        expected = isinstance(node, Node)
        if _is_whole(node, value):
            return value
        if not expected and self._excludes(path, lone=path == ROOT and _is_lone(value)):
            return _GONE
        if self._lenient and isinstance(node, Branch) and isinstance(value, TALLIES):
            # Its reading drops unknown keys. They follow from the data, so none may cause an error.
            tally = collections.defaultdict(None, value)
            for key, child in node.items():
                if key in tally:
                    tally[key] = self._value(tally[key], child.path, child, depth + 1)
            return tally
        if is_frame(value):
            if isinstance(node, Table):  # Only then are its columns those that the patterns mean.
                value = oriented(
                    value, node.axes, path, _no_doubt if self._lenient else refuse_doubt
                )
            labels = Labels.of(value.columns, public=False).keys
            stay = [not self._fits(dotted(child_path(path, label))) for label in labels]
            return value if all(stay) else value.loc[:, stay] if expected or any(stay) else _GONE
        if (found := contents(value)) is None or not found.members:
            self._count += 1
            check_count(self._count)
            return _GONE if found and node is _GONE else value
        check_depth(depth)
        refuse_sparse(value, path)
        children = dict(node.items()) if isinstance(node, Branch) else {}
        keys, unknown = found.keys or range(len(found.members)), node and _GONE
        members = [
            self._value(member, child_path(path, key), children.get(key, unknown), depth + 1)
            for key, member in zip(keys, found.members, strict=True)
        ]
        if all(new is old for new, old in zip(members, found.members, strict=True)):
            return value
        kept = {key: x for key, x in zip(keys, members, strict=True) if x is not _GONE}
        if not (kept or expected):
            return _GONE
        if isinstance(value, TALLIES):
            return collections.defaultdict(None, kept)
        return fill(*_holder(found.container, found.keys, kept), kept.values())

    def _node(self, node: Node) -> Any:
        if self._excludes(node.path, lone=isinstance(node, Leaf)):
            return _GONE
        if isinstance(node, NumberList):
            apart = node.unfolded()
            return node if (left := self._node(apart)) is apart else left
        if not isinstance(node, Branch):
            return node
        members = list(map(self._node, node.children))
        if all(new is old for new, old in zip(members, node.children, strict=True)):
            return node
        if not (places := [i for i, x in enumerate(members) if x is not _GONE]):
            return _GONE
        kept = {(node.keys or range(len(members)))[i]: members[i] for i in places}
        if isinstance(node, Table):
            kinds = tuple(node.columns.kinds[i] for i in places) if node.columns.kinds else ()
            keys = tuple(node.columns.keys[i] for i in places)
            columns = Labels(keys, node.columns.public, names=node.columns.names, kinds=kinds)
            return Table.of(node.path, node.rows, columns, [members[i].dtype for i in places])
        return Branch(node.path, *_holder(node.container, node.keys, kept), tuple(kept.values()))


def _holder(
    container: Any, keys: tuple[Any, ...] | None, kept: Mapping[Any, Any]
) -> tuple[Any, tuple[Any, ...] | None]:
    """The container and keys for the members that stay."""
    if keys is None and list(kept) == list(range(len(kept))):
        return container, None
    same = keys is not None and (issubclass(container, dict) or len(kept) == len(keys))
    return container if same else dict, tuple(kept)


def _is_whole(node: Node | None, value: Any) -> bool:
    """Whether the value is read as it is, since it has no parts that could be left out."""
    if isinstance(node, NumberList):
        return isinstance(value, list | tuple) and (len(value),) == node.shape
    return isinstance(node, Leaf) or (isinstance(node, Table) and not is_frame(value))


def _is_lone(value: Any) -> bool:
    return contents(value) is None and not is_frame(value)


def _no_doubt(text: str, ambiguous: bool) -> None:
    """A lenient reading refuses nothing."""


def _unless_gone(kept: Any) -> Any:
    if kept is _GONE:
        raise InputError(Option("exclude"), " leaves no tensor to sum")
    return kept
