"""Says in plain words what a study asks of a site, and who learns what."""

import contextlib
import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

from secure_agg.studies._design import Boolean, Column, Design, Number
from secure_agg.studies._statistics import method_of
from secure_agg.studies._statistics.method import Method, Totals, listed, plain
from secure_agg.studies._tables import groups_of
from secure_agg.studies._tally import Tallied, shapes
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.privacy.calibration import for_counts

if TYPE_CHECKING:
    from secure_agg.studies._study import Study

_WIDTH = 100
_MAX_LISTED = 30


def account(study: "Study") -> list[str]:
    design = study._design
    methods = [method_of(statistic) for statistic in design.statistics]
    sections = {
        "What each site reads from its file": [
            *map(_column, design.columns),
            "Other columns are not used. No row leaves a site.",
        ],
        "What the report shows": [
            *(f"{x.statistic.name}: {x.purpose}{_by(x)}." for x in methods),
            "The names of the sites that took part, and of those that did not.",
        ],
        "The sums that the server sees, for all sites together": list(map(_sums, methods)),
        "What protects a person": _protection(design) + _noise(study),
    }
    lines = [f"Study: {design.name}"]
    for heading, entries in sections.items():
        lines += ["", heading, *(line for entry in entries for line in _entry(entry))]
    return lines


def own_sums(design: Design, statistics: Sequence[tuple[Method, Tallied]]) -> list[str]:
    """A site's sums before they are masked, for its own eyes."""
    lines = []
    for method, tallied in statistics:
        groups = groups_of(method.statistic, tallied, method.slots)
        filled = ((label, x) for label, x in groups if x.count or x.missing)
        lines += _entry(_sums(method))
        for label, totals in itertools.islice(filled, _MAX_LISTED):
            lines.append(f"      {', '.join(label) or 'all rows'}: {_own(method, totals, design)}")
        if more := sum(1 for _ in filled):
            lines.append(f"      and {more:,} more groups")
    return lines


def _entry(text: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )


def _own(method: Method, totals: Totals, design: Design) -> str:
    words = [f"{totals.count:,} row{'s' * (totals.count != 1)}"]
    words += [f"{totals.missing:,} missing"] * bool(totals.missing)
    if method.variables:
        last = method.variables[-1]
        total = Fraction(round(totals.sums[-1]) + totals.count * last.low, 10**last.decimals)
        words.append(f"{last.name} adds up to {'about ' * bool(design.privacy)}{plain(total)}")
    return ", ".join(words)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + f" and {more:,} more" * (more > 0)


def _column(column: Column) -> str:
    name = column.name + f" (or {_some(column.names)})" * bool(column.names)
    if isinstance(column, Number):
        ends = f"from {column.shown(column.low)} to {column.shown(column.high)}"
        groups = f" Its groups are {_some(column.groups)}." * bool(column.bins)
        return f"{name}: a number {ends}, rounded to steps of {column.shown(1)}.{groups}"
    aliases = _some([f"{alias} as {group}" for alias, group in (column.aliases or {}).items()])
    other = None if isinstance(column, Boolean) else column.other
    return (
        f"{name}: one of {_some(column.groups)}."
        + f" It reads {aliases}." * bool(aliases)
        + f" Anything else counts as {other}." * bool(other)
    )


def _by(method: Method) -> str:
    by = [column.name for column in method.statistic.by]
    return f", by {listed(by)}" if by else ""


def _sums(method: Method) -> str:
    def parts() -> Iterator[str]:
        yield method.counted
        if method.needs:
            yield "the number left out for a blank"
        if len(names := [variable.name for variable in method.variables]) == 1:
            yield f"the sums of {names[0]} and of its square"
        elif names:
            yield f"the sums of {_some(names)}, and of the product of each pair of them"

    count = sum(groups * width for groups, width in shapes(method))
    size = f"{count:,} number{'s' * (count != 1)}"
    return f"{method.statistic.name} ({size}{_by(method)}): {'; '.join(parts())}."


def _noise(study: "Study") -> list[str]:
    """It depends on the number of sites, which a study does not say."""
    if not (privacy := study.terms.privacy):
        return []
    values, sizes = sum(math.prod(leaf.shape) for leaf in study.terms.like.leaves), []
    for sites in (3, 5, 10):
        with contextlib.suppress(InputError):  # The allowances leave so few sites no noise.
            least = min(x.variance for x in for_counts(sites, values, privacy).values())
            sizes.append(f"{math.sqrt(sites * least):.3g} with {sites} sites")
    said = (
        f"The noise in each count has a standard deviation of {listed(sizes)}. A mean's is about "
        "that times half its range, over its rows. Quantiles need many more rows, or wide steps."
    )
    return [said] * bool(sizes)


def _protection(design: Design) -> list[str]:
    masks = (
        "Each site masks its sums. The server learns their total and no single site's part, unless "
        "the other sites tell it theirs or, where the roster has an aggregator, the two conspire. "
        "A group that only one site has is that site's part. The code has had no outside audit."
    )
    hiding = "min_count is 0, so the tables show every group, even of one person."
    if design.min_count:
        hiding = (
            f"The tables hide each group of fewer than {design.min_count} rows (min_count). "
            "Members who are given the result get those tables, and not the sums."
        )
    if not (privacy := design.privacy):
        return [
            masks,
            hiding,
            "The server still sees every sum listed above, hidden groups too. The sums of a group "
            "of one are that person's values.",
            "A quantile or a step of a survival curve can show one person's value, in a group of "
            "any size.",
            "Hidden cells can often be worked out from other tables, or from an earlier report. A "
            "site can take its own rows off a table, and see the rest.",
            "Only [privacy] prevents these, and this study has none.",
        ]
    return [
        masks,
        f"The sites add noise to every sum, so the server sees no exact one. This is differential "
        f"privacy at epsilon {privacy.epsilon:g} and delta {privacy.delta:g}: it limits what "
        "anyone can learn of one row from all the sums together. A lower epsilon is more private.",
        "It holds for a person who has one row, at one site. Each further study or run on that row "
        "adds to the loss.",
        f"It allows for {100 * privacy.max_dropout:g}% of the sites, rounded down, to be absent, "
        "and for "
        + (
            f"{100 * privacy.max_corrupt:g}% of them, and at least one, to tell the server their "
            "noise."
            if privacy.max_corrupt
            else "no site to tell the server its noise."
        ),
        "A value out of range is moved to the range's end, and an unlisted one counts as blank "
        "unless its column says otherwise. Only the site is warned, since a refusal would tell of "
        "that row.",
        hiding,
    ]
