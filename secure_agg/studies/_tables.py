"""Makes a statistic's table from its totals, with the small groups hidden."""

import itertools
import math
from collections.abc import Iterator

from secure_agg.studies._design import BLANK, Design, Statistic
from secure_agg.studies._findings import Cell, Table
from secure_agg.studies._statistics.method import Method, Noise, Totals
from secure_agg.studies._tally import Tallied, is_possible

_BLANK_DEVIATIONS = 4
"""Under privacy, a blank group is taken to have rows if its count is so far above the noise."""
_MAX_SENTENCES = 20
_IMPOSSIBLE = (
    "No rows can give these totals, so the table is empty. A site sent something other than its "
    "rows' sums; run the study again under a new name."
)


def columns_of(method: Method, private: bool) -> tuple[str, ...]:
    noises = [f"{name}_noise" for name in method.noisy_columns] * private
    return (*(column.name for column in method.statistic.by), *method.columns, *noises)


def groups_of(
    statistic: Statistic, tallied: Tallied, slots: int
) -> Iterator[tuple[tuple[str, ...], Totals]]:
    labels = itertools.product(*((*column.groups, BLANK) for column in statistic.by))
    for label, counts, sums, products in zip(labels, *tallied, strict=True):
        yield label, Totals(counts[:slots], sum(counts[slots:].tolist()), sums, products)


def table_of(method: Method, design: Design, tallied: Tallied, noise: Noise | None) -> Table:
    statistic, columns = method.statistic, columns_of(method, bool(design.privacy))
    if not (design.privacy or is_possible(method, tallied)):
        return Table(statistic.name, columns, (), faults=(_IMPOSSIBLE,))
    empty = (None,) * len(columns)
    doubt = _BLANK_DEVIATIONS * noise.count * math.sqrt(tallied.counts.shape[1]) if noise else 0
    rows, hidden, shown = list[tuple[Cell, ...]](), list[tuple[str, ...]](), list[Totals]()
    notes, faults = list[str](), list[str]()
    for label, totals in groups_of(statistic, tallied, method.slots):
        count = totals.count
        if BLANK in label and count + totals.missing <= doubt:
            continue
        if design.min_count and count < design.min_count:
            hidden.append(label)
            rows.append((*label, *empty)[: len(columns)])
            continue
        shown.append(totals)
        part = method.part(totals, design.min_count)
        noises = method.noise(totals, noise) if noise else [empty] * len(part.rows)
        rows += [(*label, *x, *y)[: len(columns)] for x, y in zip(part.rows, noises, strict=True)]
        where = ", ".join(f"{x.name}={y}" for x, y in zip(statistic.by, label, strict=True))
        for said, sentences in ((notes, part.notes), (faults, part.faults)):
            said += [f"{f'For {where}, ' if where else 'Here '}{x}." for x in sentences]
    notes = [*_missing(method, shown, bool(hidden), design), *method.compare(shown), *_few(notes)]
    if design.privacy:
        notes += filter(None, [method.noise_note])
        if drowned := sum(method.is_drowned(totals, noise) for totals in shown if noise):
            notes.append(
                f"In {drowned:,} of the {len(shown):,} groups shown there are too few rows for "
                "this much noise, so do not rely on their numbers."
            )
        notes += ["A group of blanks is left out unless it stands clear of the noise."] * bool(
            statistic.by
        )
    return Table(statistic.name, columns, tuple(rows), tuple(hidden), tuple(notes), _few(faults))


def _missing(method: Method, shown: list[Totals], partly: bool, design: Design) -> list[str]:
    """Hidden groups stay out of this count too."""
    if not (method.needs and shown) or (design.privacy and "missing" in method.columns):
        return []
    missing = max(sum(totals.missing for totals in shown), 0)
    names = " or ".join(column.name for column in method.needs)
    noisy = " This number has noise." * bool(design.privacy)
    scope = " of the groups shown" * partly
    return [f"Rows{scope} left out for a blank in {names}: {missing:,}.{noisy}"]


def _few(sentences: list[str]) -> tuple[str, ...]:
    more = len(sentences) - _MAX_SENTENCES
    return (*sentences[:_MAX_SENTENCES], *[f"There are {more:,} more such cases."] * (more > 0))
