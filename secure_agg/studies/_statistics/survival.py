"""Kaplan-Meier curves and the log-rank test, from counts of the rows that end at each step."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from secure_agg.studies._design import Survival
from secure_agg.studies._statistics.method import (
    Integers,
    Method,
    Part,
    Steps,
    Totals,
    Values,
    plain,
)

MAX_COMPARED = 1000
_Z = float(special.ndtri(0.975))


class KaplanMeier(Method):
    """`low` and `high` are the 95% interval of Greenwood's formula on the log-log scale."""

    columns = ("time", "at_risk", "events", "survival", "low", "high")

    def __init__(self, statistic: Survival) -> None:
        super().__init__(statistic)
        self._steps, self._event = Steps(statistic.time, statistic.step), statistic.event.name
        self.needs, self.slots = (statistic.time, statistic.event), 2 * self._steps.size
        self.most_rows = self._steps.size
        self.purpose = (
            f"the share still without the event {self._event} at {self._steps}, with the numbers "
            "at risk and of events there, however small"
        )
        self.counted = f"the numbers of rows with and without {self._event} at {self._steps}"

    def slot(self, values: Values) -> Integers:
        return 2 * self._steps.place(values) + values[self._event]

    def part(self, totals: Totals, min_count: int) -> Part:
        at_risk, events, ended = _history(totals)
        places = np.flatnonzero(ended)
        at_risk, events = at_risk[places], events[places]
        left = (at_risk - events).astype(np.float64)
        survival = np.cumprod(left / at_risk)
        with np.errstate(all="ignore"):  # The interval is the curve itself where that is 0 or 1.
            width = _Z * np.sqrt(np.cumsum(events / (at_risk * left))) / -np.log(survival)
            width[(survival == 0) | (survival == 1)] = 0
            curves = survival, survival ** np.exp(width), survival ** np.exp(-width)
        times = [plain(self._steps.value(place)) for place in places.tolist()]
        return Part(
            list(zip(times, *(x.tolist() for x in (at_risk, events, *curves)), strict=True))
        )

    def compare(self, groups: Sequence[Totals]) -> list[str]:
        groups = [totals for totals in groups if totals.count]
        if len(groups) < 2:
            return []
        if len(groups) > MAX_COMPARED:
            return [f"There is no log-rank test for over {MAX_COMPARED:,} groups."]
        statistic, freedom, p_value = log_rank(groups)
        if not freedom:
            return ["There is no log-rank test, as no event tells the groups apart."]
        return [
            f"Log-rank test between the {len(groups)} groups shown: chi-squared {statistic:.4f} on "
            f"{freedom} degree{'s' * (freedom != 1)} of freedom, p = {p_value:.4g}."
        ]


def _history(totals: Totals) -> tuple[Integers, Integers, Integers]:
    """At each step, the rows at risk, those with the event, and those that end either way."""
    ended = totals.slots[::2] + totals.slots[1::2]
    return ended[::-1].cumsum()[::-1], totals.slots[1::2], ended


def log_rank(groups: Sequence[Totals]) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and its p-value."""
    at_risk, events, _ = np.array([_history(x) for x in groups], np.float64).swapaxes(0, 1)
    eventful = events.any(axis=0)
    at_risk, events = at_risk[:, eventful], events[:, eventful]
    everyone, all_events = at_risk.sum(axis=0), events.sum(axis=0)
    shares = at_risk / everyone
    excess = (events - shares * all_events).sum(axis=1)
    weighted = shares * all_events * (everyone - all_events) / np.maximum(everyone - 1, 1)
    covariance = np.diag(weighted.sum(axis=1)) - weighted @ shares.T
    telling = np.flatnonzero(weighted.any(axis=1))[1:]  # The excesses add up to zero.
    if not len(telling):
        return 0.0, 0, 1.0
    solved = np.linalg.solve(covariance[np.ix_(telling, telling)], excess[telling])
    statistic = float(excess[telling] @ solved)
    return statistic, len(telling), float(special.chdtrc(len(telling), statistic))
