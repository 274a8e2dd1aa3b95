"""Refuses strategies that a secure mean would mislead, where the caller can be seen."""

import inspect
from collections.abc import Iterable, Iterator
from types import FrameType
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
_NEED_EQUAL_WEIGHTS = frozenset({"DPFedAvgFixed", "DifferentialPrivacyClientSideFixedClipping"})
_MAX_WRAPPERS = 8


def find_callers() -> list[Any]:
    """Flower hands a grid no strategy, so it is looked for on the stack.

    It is the `self` of `Strategy.start`, or in a legacy workflow the `context`'s strategy.
    """
    found = []
    for frame in _frames():
        for name in {"self", "context"}.intersection(frame.f_code.co_varnames):
            holder = frame.f_locals.get(name)
            for _ in range(_MAX_WRAPPERS):
                if any(kind.__module__.startswith("flwr.") for kind in type(holder).__mro__):
                    found.append(holder)
                holder = inspect.getattr_static(holder, "strategy", None)
    return found


def find_progress() -> tuple[int, int] | None:
    """The number of this round and of the last, in `Strategy.start` or a legacy workflow."""
    for frame in _frames():
        if frame.f_globals.get("__name__", "").startswith("flwr."):
            own = frame.f_locals
            config = getattr(own.get("context"), "config", None)
            last = own.get("num_rounds", getattr(config, "num_rounds", None))
            if "current_round" in own and last is not None:
                return own["current_round"], last
    return None


def check_averaging(callers: Iterable[Any]) -> None:
    if name := _one_of(_NEED_SINGLE_UPDATES, callers):
        raise InputError(
            f"{name} needs each node's own update, and secure aggregation gives only their mean; "
            "use a strategy that averages, such as FedAvg"
        )


def need_equal_weights(callers: Iterable[Any]) -> bool:
    """Their noise hides a node only if it has no more than an equal part in the mean."""
    return bool(_one_of(_NEED_EQUAL_WEIGHTS, callers))


def magnify_rounding(callers: Iterable[Any]) -> bool:
    """`FedAdam` and its kin divide a change by its usual size, so the least is a whole step."""
    return bool(_one_of(frozenset({"FedOpt"}), callers))


def _one_of(names: frozenset[str], callers: Iterable[Any]) -> str | None:
    """The name of a caller that is, or derives from, one of these classes of Flower's."""
    for caller in callers:
        for kind in type(caller).__mro__:
            if kind.__name__ in names and kind.__module__.startswith("flwr."):
                return type(caller).__name__
    return None


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def check_weight_key(callers: Iterable[Any], used: str) -> None:
    for caller in callers:
        wanted = inspect.getattr_static(caller, "weighted_by_key", None)
        if isinstance(wanted, str) and wanted != used:
            raise InputError(
                f"the strategy weighs by {wanted!r}, but the nodes by {quoted(repr(used))}; give "
                f"them SecureMod(weighted_by_key={wanted!r})"
            )
