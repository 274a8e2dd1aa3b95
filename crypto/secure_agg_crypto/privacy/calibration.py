"""Chooses the scale and the noise of a round, from public settings alone.

Every party runs this for itself. Results are cut to 24 bits, so that the last digit of a machine's
logarithm cannot make two parties disagree.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.privacy.accounting import (
    ROUNDING_VARIANCE,
    Noise,
    Privacy,
    colluding_clients,
    corrupt_clients,
    epsilon_of,
    honest_clients,
    least_survivors,
)
from secure_agg_crypto.privacy.gaussian import MAX_DEVIATION, MIN_VARIANCE
from secure_agg_crypto.privacy.skellam import MAX_TABLE_DEVIATION

MAX_BITS = 64
_EXACT_BITS = 50
"""Scales are chosen as for a ring no wider than this, which float64 counts exactly."""
_STEPS_TO_DOUBLE = 4096
_MULTIPLIER_RANGE = -24, 40
"""The noise multipliers that are tried, as powers of two."""
_GAUSSIAN_SLACK = 2**-40
"""The share of delta that is kept for treating discrete Gaussian noise as continuous. The chance of
any outcome differs by a factor within 2**-100 of 1, over all values, clients and rounds."""


@dataclass(frozen=True)
class Scaling:
    scale: float
    """Steps of the ring to one unit of a value."""
    noise: Noise | None


def deviations(values: int) -> float:
    """The standard deviations that any of so many values passes with a chance of 2**-30."""
    return math.sqrt(2 * math.log(2 * values * 2**30))


def scale_for(clients: int, values: int, bound: float, bits: int, sigma: float, k: float) -> float:
    """Fits `k` standard deviations of the sum in half the ring, even if all clients agree."""
    room = 4.0**bits - clients * k**2
    spread = math.sqrt((bound * clients) ** 2 / values + clients * sigma**2)
    return math.sqrt(max(room, 0)) / (2 * k * spread)


def rounded_norms(norm: float, values: int) -> tuple[float, float]:
    """The L1 and L2 norms that conditional rounding keeps a vector of this L2 norm within."""
    root = math.sqrt(values)
    l2 = min(norm + root, math.sqrt(norm**2 + values / 4 + norm + root / 2))
    return l2 * min(root, l2), l2


def _out_of_reach() -> InputError:
    return InputError(
        *("no noise that can be drawn reaches this ", Option("epsilon")),
        *("; raise it, or lower ", Option("rounds")),
    )


@functools.lru_cache(maxsize=32)
def for_floats(
    clients: int, values: int, bound: float, bits: int, privacy: Privacy | None
) -> Scaling:
    if (found := _try_floats(clients, values, bound, bits, privacy)) is not None:
        return found
    wider = range(bits + 1, MAX_BITS + 1)
    least = next((b for b in wider if _try_floats(clients, values, bound, b, privacy)), None)
    if least is None:
        raise _out_of_reach()
    aim = (" at this ", Option("epsilon")) if privacy else ()
    raise InputError(
        Option("bits", bits), f" is too few for {clients} clients", *aim, f"; the least is {least}"
    )


def for_counts(clients: int, values: int, privacy: Privacy) -> Mapping[str | None, Noise]:
    """The noise of each tensor by its path, or under None for all if they share a sensitivity.

    Each tensor gets an equal share of the loss. Those of equal sensitivity have one noise between
    them, and no two others are equal.
    """
    # Each tensor asks, and must not cost a comparison with all the numbers of equal, earlier terms.
    table = id(privacy.sensitivity) if isinstance(privacy.sensitivity, Mapping) else None
    return _for_counts(table, clients, values, privacy)


@functools.lru_cache(maxsize=32)
def _for_counts(
    _table: int | None, clients: int, values: int, privacy: Privacy
) -> Mapping[str | None, Noise]:
    honest, own = honest_clients(privacy, clients), {None: privacy.sensitivity}
    if isinstance(privacy.sensitivity, Mapping):
        own = {path: _shortened(x, math.ceil) for path, x in privacy.sensitivity.items()}
    tensors = Counter(own.values())

    def noises(multiplier: float) -> dict[float, Noise]:
        found = {}
        for sensitivity, count in tensors.items():
            variance = len(own) * (multiplier * sensitivity) ** 2 / honest
            l2 = sensitivity * math.sqrt(count)
            l1 = l2 * min(math.sqrt(values), l2)
            found[sensitivity] = _noise(clients, privacy, variance, l1, l2)
        return found

    if (least := _least_multiplier(lambda z: noises(z).values(), privacy)) is None:
        raise _out_of_reach()
    by_sensitivity = noises(least)
    return {path: by_sensitivity[sensitivity] for path, sensitivity in own.items()}


def steps_to_bound(values: int) -> int:
    """The ring's steps to one record's bound: so many that rounding adds under 0.4% to a norm."""
    return 256 << ((values - 1).bit_length() + 1) // 2


@functools.lru_cache(maxsize=32)
def for_records(clients: int, values: int, privacy: Privacy) -> Noise:
    honest = honest_clients(privacy, clients)
    l2 = _shortened(steps_to_bound(values) + math.sqrt(values), math.ceil)

    def noise(multiplier: float) -> Noise:
        variance = max(((multiplier * l2) ** 2 + ROUNDING_VARIANCE) / honest, MIN_VARIANCE)
        return _noise(clients, privacy, variance, l2 * math.sqrt(values), l2)

    aim = replace(privacy, delta=max(privacy.delta * (1 - _GAUSSIAN_SLACK), 1e-100))
    least = _least_multiplier(lambda z: [noise(z)], aim)
    if least is None or noise(least).variance > MAX_DEVIATION**2:
        raise _out_of_reach()
    return noise(least)


def _try_floats(
    clients: int, values: int, bound: float, bits: int, privacy: Privacy | None
) -> Scaling | None:
    k, bits = deviations(values), min(bits, _EXACT_BITS)
    if not scale_for(clients, values, 1, bits, 0, k):
        return None
    if privacy is None:
        return Scaling(_shortened(scale_for(clients, values, 1, bits, 0, k)) / bound, None)
    honest = honest_clients(privacy, clients)

    def scaling(multiplier: float) -> Scaling:
        sigma = multiplier / math.sqrt(honest)  # Like the norm below, for a bound of 1.
        # More steps than this would cost draws of noise, and gain nothing over the rounding.
        enough = min(
            max(MAX_TABLE_DEVIATION, 8 * math.sqrt(values) * sigma), 4 * MAX_TABLE_DEVIATION
        )
        fits = scale_for(clients, values, 1, bits, sigma, k)
        norm = _shortened(min(fits, 0.999 * enough / sigma, 2.0**30))
        l1, l2 = (_shortened(x, math.ceil) for x in rounded_norms(norm, values))
        return Scaling(norm / bound, _noise(clients, privacy, (norm * sigma) ** 2, l1, l2))

    least = _least_multiplier(lambda z: [scaling(z).noise], privacy)
    return None if least is None else scaling(least)


def _noise(clients: int, privacy: Privacy, variance: float, l1: float, l2: float) -> Noise:
    return Noise(
        variance=_shortened(variance, math.ceil),
        l1=l1,
        l2=l2,
        survivors=least_survivors(privacy, clients),
        corrupt=corrupt_clients(privacy.max_corrupt, clients),
        delta=privacy.delta,
        enforced=privacy.sensitivity is None,
        colluding=colluding_clients(privacy.max_corrupt, clients),
        sampling_rate=privacy.sampling_rate,
    )


def _least_multiplier(
    noises: Callable[[float], Iterable[Noise | None]], privacy: Privacy
) -> float | None:
    """Bisects over a fixed grid of noise multipliers. What it returns has been checked."""

    def meets(step: int) -> bool:
        uses = [(x, privacy.rounds) for x in noises(2.0 ** (step / _STEPS_TO_DOUBLE)) if x]
        return epsilon_of(uses, privacy.delta) <= privacy.epsilon

    low, high = (power * _STEPS_TO_DOUBLE for power in _MULTIPLIER_RANGE)
    if not meets(high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if meets(middle) else (middle, high)
    return math.pow(2, high / _STEPS_TO_DOUBLE)


def _shortened(number: float, rounding: Callable[[float], int] = math.floor) -> float:
    fraction, exponent = math.frexp(number)
    return math.ldexp(rounding(fraction * 2**24), exponent - 24)
