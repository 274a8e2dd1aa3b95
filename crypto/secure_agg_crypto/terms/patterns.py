"""The one rule by which names and patterns choose tensors, and patterns to suggest to people."""

import collections
import glob
import heapq
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from secure_agg_crypto.structure.names import dotted, matcher
from secure_agg_crypto.structure.nodes import Leaf

EVERY = "*"
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
T = TypeVar("T")


def name_of(leaf: Leaf) -> str:
    """The name that patterns are matched against, such as `layers.0.bias`."""
    return dotted(leaf.path)


def is_excluded(name: str, exclude: Iterable[str]) -> bool:
    return matcher(*exclude)(name)


def assign(rules: Mapping[str, T], names: Iterable[str]) -> tuple[dict[str, T], list[str]]:
    """What each name gets, and the rules that match none.

    A name beats a pattern, a later pattern an earlier one, and any pattern `*`.
    """
    known, found, idle = dict.fromkeys(names), dict[str, T](), []
    for rule in sorted(rules, key=lambda rule: (rule in known, rule != EVERY)):
        matches = [rule] if rule in known else list(filter(matcher(rule), known))
        found |= dict.fromkeys(matches, rules[rule])
        idle += [] if matches else [rule]
    return found, idle


def suggest(names: Iterable[str], all_names: Iterable[str]) -> list[str]:
    """A few short patterns that cover `names`, and no other of `all_names`."""
    left = set(names)
    others = set(all_names) - left
    if not others:
        return [EVERY] if left else []
    covers = collections.defaultdict(set)
    for name in left:
        for pattern in _wider(name):
            covers[pattern].add(name)
    spoilt = {pattern for name in others for pattern in _wider(name)}
    queue = sorted((-len(covers[x]), len(x), x) for x in covers.keys() - spoilt)
    chosen = []
    while queue:
        count, length, pattern = heapq.heappop(queue)
        if (gain := len(covers[pattern] & left)) < 2:
            continue
        if gain < -count:
            heapq.heappush(queue, (-gain, length, pattern))
        elif not any(map(fits := matcher(pattern), others)):
            chosen.append(pattern)
            left = {name for name in left if not fits(name)}
    return chosen + sorted(map(glob.escape, left))


def _wider(name: str) -> Iterator[str]:
    """Each start and each end of a name, also with `*` for its numbers."""
    plain = glob.escape(name)
    for text in {plain, _INDEX.sub(EVERY, plain)}:
        yield text
        for dot in re.finditer(r"\.", text):
            yield text[: dot.end()] + EVERY
            yield EVERY + text[dot.start() :]
