"""Refuses strategies that a secure mean would mislead, where the caller can be seen."""

import inspect
from collections.abc import Iterable
from typing import Any

from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import InputError

_NEED_SINGLE_UPDATES = frozenset(
    {
        "Bulyan",
        "DPFedAvgAdaptive",
        "DifferentialPrivacyClientSideAdaptiveClipping",  # It counts the nodes that clipped.
        "DifferentialPrivacyServerSideAdaptiveClipping",
        "DifferentialPrivacyServerSideFixedClipping",
        "FedMedian",
        "FedTrimmedAvg",
        "FedXgbBagging",
        "FedXgbCyclic",
        "FedXgbNnAvg",
        "Krum",
        "MultiKrum",
        "QFedAvg",
    }
)
_MAX_WRAPPERS = 8


def find_callers() -> list[Any]:
    """Flower hands a grid no strategy, so it is looked for on the stack.

    It is the `self` of `Strategy.start`, or in a legacy workflow the `context`'s strategy.
    """
    found, frame = [], inspect.currentframe()
    while frame is not None:
        for name in {"self", "context"}.intersection(frame.f_code.co_varnames):
            holder = frame.f_locals.get(name)
            for _ in range(_MAX_WRAPPERS):
                if any(kind.__module__.startswith("flwr.") for kind in type(holder).__mro__):
                    found.append(holder)
                holder = inspect.getattr_static(holder, "strategy", None)
        frame = frame.f_back
    return found


def check_averaging(callers: Iterable[Any]) -> None:
    for caller in callers:
        for kind in type(caller).__mro__:
            if kind.__name__ in _NEED_SINGLE_UPDATES and kind.__module__.startswith("flwr."):
                raise InputError(
                    f"{type(caller).__name__} needs each node's own update, and secure aggregation "
                    "gives only their mean; use a strategy that averages, such as FedAvg"
                )


def check_weight_key(callers: Iterable[Any], used: str) -> None:
    for caller in callers:
        wanted = inspect.getattr_static(caller, "weighted_by_key", None)
        if isinstance(wanted, str) and wanted != used:
            raise InputError(
                f"the strategy weighs by {wanted!r}, but the nodes by {quoted(repr(used))}; give "
                f"them SecureMod(weighted_by_key={wanted!r})"
            )
