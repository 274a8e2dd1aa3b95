"""A round's means, as the replies that a strategy gets."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping

import numpy as np
from flwr.app import ArrayRecord, RecordDict

from secure_agg._casting import cast_like
from secure_agg.flower import _metrics, _replies, _terms
from secure_agg_crypto.encoding.fixed_point import cast_error
from secure_agg_crypto.rounds.report import Report, Result
from secure_agg_crypto.structure.nodes import ROOT, child_path
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms.terms import Terms

log = logging.getLogger("flwr")


def of_arrays(
    result: Result, model: Terms, sent: Mapping[str, Array], *, restore: bool
) -> tuple[dict[str, Array], Report]:
    """The means, and a report whose bounds are theirs alone: the metrics' are in other units.

    With `restore`, a float that rounding alone may have moved is put back to what was `sent`.
    """
    template = _terms.model_of(model)
    cast = cast_like(_within_dtypes(result.value["arrays"], template), template)
    means, bounds = {}, {}
    for key, mean in cast.items():
        means[key], path = np.asarray(mean), child_path(child_path(ROOT, "arrays"), key)
        if (bound := result.report.error_bounds.get(path)) is None:
            continue
        before = sent.get(key)
        if restore and before is not None and _comparable(means[key], before):
            exact = keeps_zeros(model)
            means[key], moved = _restored(means[key], before, 0.0 if exact else bound)
            bound += moved
        bounds[path] = bound
    worst = max(bounds.values(), default=0.0)
    return means, dataclasses.replace(result.report, error_bound=worst, error_bounds=bounds)


def shares(
    result: Result, layout: _replies.Layout, arrays: ArrayRecord | None, *, to_one: bool
) -> Iterator[RecordDict]:
    """The reply of each included node.

    With `to_one` the first has all the examples, so that the strategy's averaging rounds nothing.
    """
    count, numbers = len(result.report.included), []
    total = result.report.total_weight or float(count)
    if "metrics" in result.value:
        numbers = _metrics.decode(result.value["metrics"], total)
        if any(map(math.isnan, numbers)):
            log.warning("secure-agg: a node's metric is NaN or beyond 2**92, so its mean is NaN")
    sharers = 1 if to_one else count
    for index in range(count):
        share = (int(total) + index) // sharers if total.is_integer() else total / sharers
        yield _replies.join(layout, arrays, numbers, share if index < sharers else 0)


def keeps_zeros(terms: Terms) -> bool:
    """Whether a change of zero is not rounded at all."""
    return terms.updates and not terms.l2_bound


def _comparable(mean: Array, sent: Array) -> bool:
    return mean.dtype.kind == sent.dtype.kind == "f" and mean.shape == sent.shape


def _restored(mean: Array, sent: Array, bound: float) -> tuple[Array, float]:
    """Also gives the furthest that a number was moved. The dtype is one that holds `sent`."""
    # The bound allows for the cast of the largest number, which is far too much for small ones.
    rounding = max(0.0, bound - float(cast_error(mean.dtype, np.abs(mean).max(initial=0).item())))
    before = sent.astype(np.float64)
    with np.errstate(all="ignore"):
        low, high = (np.asarray(before + x, mean.dtype) for x in (-rounding, rounding))
    restored = np.where((low <= mean) & (mean <= high), sent, mean)
    return restored, float(np.abs(restored.astype(np.float64) - mean).max(initial=0))


def _within_dtypes(means: dict[str, Array], template: dict[str, Array]) -> dict[str, Array]:
    """Noise or rounding can take the mean of integers past either end of their dtype."""
    within = dict(means)
    for key, array in template.items():
        if array.dtype.kind == "b":
            within[key] = np.clip(means[key], 0, 1)
        elif array.dtype.kind in "iu":
            limits = np.iinfo(array.dtype)
            within[key] = np.clip(
                means[key], limits.min, np.nextafter(float(limits.max + 1), 0) // 1
            )
    return within
