"""Refuses strategies that need each node's own update, where the caller can be seen."""

import inspect
from typing import Any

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


def check_caller() -> None:
    """Flower hands a grid no strategy, so it is looked for on the stack.

    It is the `self` of `Strategy.start`, or in a legacy workflow the `context`'s strategy.
    """
    frame = inspect.currentframe()
    while frame is not None:
        for name in {"self", "context"}.intersection(frame.f_code.co_varnames):
            _check(frame.f_locals.get(name))
        frame = frame.f_back


def _check(holder: Any) -> None:
    for _ in range(_MAX_WRAPPERS):
        for kind in type(holder).__mro__:
            if kind.__name__ in _NEED_SINGLE_UPDATES and kind.__module__.startswith("flwr."):
                raise InputError(
                    f"{type(holder).__name__} needs each node's own update, and secure aggregation "
                    "gives only their mean; use a strategy that averages, such as FedAvg"
                )
        holder = inspect.getattr_static(holder, "strategy", None)
