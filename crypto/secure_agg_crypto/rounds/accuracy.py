"""Tells the caller how exact each tensor is, and warns of those that rounding has spoilt."""

import inspect
import itertools
import logging
import math
import re
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from secure_agg_crypto.checks import quoted
from secure_agg_crypto.encoding.codec import Decoded
from secure_agg_crypto.errors import Option

_TOLERATED_ERROR = 0.01
_LOOSE = 3
"""Weights that are spread evenly up to `max_weight` leave it at twice their mean."""
_NAMES_SHOWN = 5
_FINER = (
    *("; give a tighter ", Option("float_bound"), " or ", Option("l2_bound")),
    *(", or raise ", Option("precision_bits"), " or ", Option("bits")),
)
_WIDER = "; the model's dtype rounds away so small an update, so keep the model in a wider one"
_VARIANCE = re.compile(r"running_var|moving_variance|batch_stats.*\bvar\b")
"""What PyTorch, Keras and Flax call the variance that BatchNorm keeps."""
_PACKAGES = "secure_agg.", "secure_agg_crypto.", "federating_strategies.", "contextlib"


def error_bounds(decoded: Sequence[Decoded]) -> dict[str, float]:
    return {name: error for name, error, _ in _tensors(decoded)}


def noise_stds(decoded: Sequence[Decoded]) -> dict[str, float]:
    each = (x for part in decoded for x in part.noise_stds or [0.0] * len(part.paths))
    return {name: x for (name, _, _), x in zip(_tensors(decoded), each, strict=True) if x}


def warn_of_result(decoded: Sequence[Decoded], wiped: Sequence[str]) -> None:
    """`wiped` is what simulated clients found. A real server is never told."""
    if impossible := [name for part in decoded for name in part.impossible]:
        _warn(
            f"the result is wrong: no inputs within the bounds give the total of "
            f"{_listed(impossible)}. A party's software is altered or faulty; do not publish it"
        )
    noised = (zip(part.paths, part.arrays, strict=True) for part in decoded if part.noises)
    variances = (pair for pairs in noised for pair in pairs if _VARIANCE.search(pair[0]))
    if negative := [path for path, array in variances if (array < 0).any()]:
        _warn(
            f"under noise, {_listed(negative)} came back with negative values, and BatchNorm "
            "gives NaN for a negative variance; use GroupNorm or LayerNorm, or leave the running "
            "statistics out of the round with ",
            Option("exclude"),
        )
    faults = []
    if wiped:
        faults.append(f"rounding wipes out a client's {_listed(wiped)}")
    rough = [name for name, error, peak in _tensors(decoded) if _is_rough(error, peak)]
    if rough:
        faults.append(f"the error bound of {_listed(rough)} is over 1% of its result")
    if faults:
        _warn(", and ".join(faults), *_advice(decoded, wiped))


def warn_of_input(client: object, wiped: Sequence[str]) -> None:
    if wiped:
        _warn(f"client {client}: rounding wipes out its {_listed(wiped)}", *_FINER)


def _is_rough(error: float, peak: float) -> bool:
    return 0 < peak * _TOLERATED_ERROR < error < math.inf


def _advice(decoded: Sequence[Decoded], wiped: Sequence[str]) -> tuple[object, ...]:
    """Names each cause that has a remedy: `max_weight`, the bounds and bits, the model's dtype."""
    rough, narrow = [], False
    for x in decoded:
        slacks = x.weight_slack or [1.0] * len(x.paths)
        of_model = x.model_errors or [0.0] * len(x.paths)
        rows = zip(x.error_bounds.tolist(), x.peaks.tolist(), slacks, of_model, strict=True)
        for error, peak, slack, own in rows:
            rough += [(error - own, peak, slack)] * _is_rough(error - own, peak)
            narrow |= _is_rough(own, peak)
    advice: list[object] = []
    if loose := (most := max((slack for *_, slack in rough), default=1)) >= _LOOSE:
        advice += (
            *("; ", Option("max_weight"), f" is {most:,.0f} times the mean weight, which makes "),
            "the error as many times larger, so lower it to the largest weight that you expect",
        )
    finer = any(_is_rough(error / (slack if loose else 1), peak) for error, peak, slack in rough)
    if wiped or finer or not (loose or narrow):
        advice += _FINER
    return (*advice, *[_WIDER] * narrow)


def _tensors(decoded: Sequence[Decoded]) -> Iterator[tuple[str, float, float]]:
    """Each name, error bound and peak. A computation may call one intrinsic several times."""
    seen: Counter[str] = Counter()
    for part in decoded:
        rows = zip(part.paths, part.error_bounds.tolist(), part.peaks.tolist(), strict=True)
        for path, error, peak in rows:
            seen[path] += 1
            yield path if seen[path] == 1 else f"{path} ({seen[path]})", error, peak


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + (f" and {more} more" if more > 0 else "")


def _warn(*parts: object) -> None:
    """Never raises: a sum would be lost, or a client's failure tell the server of its value."""
    warning = RuntimeWarning("".join(map(str, parts)))
    vars(warning)["parts"] = parts  # As in an error, so that the command line can name its flags.
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    own = itertools.takewhile(lambda module: module.startswith(_PACKAGES), modules)
    try:
        warnings.warn(warning, stacklevel=len(list(own)) + 1)
    except RuntimeWarning:
        logging.getLogger("secure_agg").warning("%s", warning)
