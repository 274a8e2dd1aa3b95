"""For each kind of statistic, the sums that it needs and the table that follows from them."""

from collections.abc import Callable
from typing import Any

from secure_agg.studies import _design
from secure_agg.studies._statistics.counts import Counting
from secure_agg.studies._statistics.method import Method
from secure_agg.studies._statistics.quantiles import Ranking
from secure_agg.studies._statistics.regression import LeastSquares
from secure_agg.studies._statistics.summaries import Summarising
from secure_agg.studies._statistics.survival import KaplanMeier

_METHODS: dict[type[_design.Statistic], Callable[[Any], Method]] = {
    _design.Count: Counting,
    _design.Summary: Summarising,
    _design.Quantiles: Ranking,
    _design.Regression: LeastSquares,
    _design.Survival: KaplanMeier,
}


def method_of(statistic: _design.Statistic) -> Method:
    return _METHODS[type(statistic)](statistic)
