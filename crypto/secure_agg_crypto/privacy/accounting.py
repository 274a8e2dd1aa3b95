"""Differential privacy as the caller asks for it, and the accounting of the noise that gives it.

Each client adds Skellam noise (Agarwal, Kairouz and Liu, 2021), or to a sample of records discrete
Gaussian noise. Both are accounted in Rényi divergences at whole orders.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.checks import check_fraction, check_integer, check_positive
from secure_agg_crypto.errors import InputError, Option
from secure_agg_crypto.privacy import sampled
from secure_agg_crypto.protocols.pairwise.parameters import Allowance
from secure_agg_crypto.structure.containers import contents
from secure_agg_crypto.structure.labels import is_series
from secure_agg_crypto.structure.tensors import Array

ORDERS = np.concatenate([np.arange(2, 257), np.rint(2 ** (np.arange(129, 385) / 16))])
"""Every order up to 256, then 16 to each doubling, which a small epsilon needs.

A round record stores a total for each, so these are part of its format.
"""
ROUNDING_VARIANCE = 9
"""Discrete Gaussian noise is continuous noise of so much less variance, and then random rounding
(Peikert, 2010)."""
_ALLOWANCES = Option("max_dropout"), " and ", Option("max_corrupt")


@dataclasses.dataclass(frozen=True)
class Privacy:
    """Noise that the clients add, so that the server never sees an exact sum.

    With `l2_bound` it protects a client's whole value, and with `sampling_rate` too, each of its
    `Records`. With `sensitivity` it protects one person in a client's integer counts.

    >>> privacy = sa.Privacy(epsilon=1, delta=1e-6, sensitivity=1)
    >>> noisy = sa.secure_sum([120, 95, 143, 88, 101], privacy=privacy)
    >>> noisy.report.noise_std > 0 and noisy.report.epsilon_after(1) <= 1
    True

    Args:
        epsilon: The privacy loss over all `rounds`.
        delta: The chance that the loss is greater.
        rounds: How many rounds share `epsilon`.
        sensitivity: The most that one person can change a client's integers, as an L2 norm over all
            of them. Or a structure, with the most for each tensor. Warning: nothing checks this.
        max_dropout: The share of the cohort that may drop out. Past it, nothing is released.
        max_corrupt: The share whose noise does not count, as they may tell it to the server. It is
            at least one client unless it is 0, since a member that gets the result knows its own.
        sampling_rate: The chance that a round takes each of a client's `Records`. `l2_bound` is
            then for one record.

    Raises:
        InputError: A number is out of range, or the two shares add up to 1 or more.

    Every tensor must be noised or excluded. So weights, `bitwidth`, `modulus`, `max_total` and
    `float_bound` are refused, as is an integer beside `l2_bound` or a float beside `sensitivity`. A
    computation takes no `sensitivity`. `sampling_rate` also refuses a mean, `updates`, `bits`,
    labels, computations, Flower's strategies, and the commands that read a value from a file.

    With a `sensitivity` for each of `m` tensors, each has `sqrt(m)` times the noise that it would
    need alone. A number over a container is for each tensor in it, and each number of a list is a
    tensor, so keep a histogram in an array.

    The server would see a dropout without noise, so no value of the right containers and shapes is
    refused. Its owner gets a warning in the log, and sends:

    - For a number beyond its dtype or `max_input`, or a fraction among integers, the nearest that
      fits.
    - For one that is missing, masked or no number, zero.
    - For one under a label that the terms lack, nothing. The keys of a `Counter` or `defaultdict`
      count as labels.
    - For an array with NaN or infinity under `l2_bound`, zeros in all of its floats.

    Of `n` clients, only the noise of `n - floor(max_dropout * n) - floor(max_corrupt * n)` counts,
    with at least one corrupt client as above. So by default none of fewer than ten may drop out.
    Clients or the aggregator hold the server to that, except in pairwise masking outside the active
    mode. `max_corrupt` also raises the pairwise protocol's own, and so its threshold.

    The noise is drawn from AES-256 under fresh secret keys, at a few draws a value whatever the
    width. Narrow noise is exact. Wide noise chains a few draws (Micciancio and Walter, 2017), which
    changes any chance by a factor within 2**-100 of 1. Skellam noise over 8,192 steps is drawn from
    that by rejection, to within 2**-78, and is cut where under 2**-500 is left. For records, the
    noise is sized with 2**-40 of `delta` kept for this.
    """

    epsilon: float
    delta: float
    _: dataclasses.KW_ONLY
    rounds: int = 1
    sensitivity: Any = dataclasses.field(default=None, hash=False)
    max_dropout: float = 0.1
    max_corrupt: float = 0.2
    sampling_rate: float | None = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "epsilon": check_positive("epsilon", self.epsilon),
            "delta": check_delta(self.delta),
            "rounds": check_integer("rounds", self.rounds, least=1, most=2**40),
            "max_dropout": check_fraction("max_dropout", self.max_dropout),
            "max_corrupt": check_fraction("max_corrupt", self.max_corrupt),
        }
        if is_series(self.sensitivity):
            checked["sensitivity"] = dict(self.sensitivity.items())
        elif self.sensitivity is not None and contents(self.sensitivity) is None:
            checked["sensitivity"] = check_sensitivity(self.sensitivity)
        if self.sampling_rate is not None:
            checked["sampling_rate"] = check_sampling_rate(self.sampling_rate)
            if self.sensitivity is not None:
                raise InputError(
                    *(Option("sampling_rate"), " cannot go with ", Option("sensitivity")),
                    *("; it takes floats, and ", Option("l2_bound"), " for each record"),
                )
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.max_dropout + self.max_corrupt >= 1:
            raise InputError(*_ALLOWANCES, " must add up to less than 1")


def check_sensitivity(number: object) -> float:
    if (checked := check_positive("sensitivity", number)) < 1:
        raise InputError(
            Option("sensitivity"), " must be at least 1, the least change of an integer"
        )
    return checked


def check_sampling_rate(rate: object) -> float:
    if (checked := check_positive("sampling_rate", rate)) > 1:
        raise InputError(
            Option("sampling_rate"), f" is a chance of up to 1, such as 0.05; found {rate!r}"
        )
    return checked


def refuse_sampling(privacy: Privacy | None, where: str) -> None:
    if privacy and privacy.sampling_rate:
        raise InputError(
            Option("sampling_rate"), f" cannot go with {where}; sum Records as arrays instead"
        )


def check_delta(delta: object) -> float:
    if (checked := check_positive("delta", delta)) >= 1:
        raise InputError(
            Option("delta"), f" must be below 1, and is usually 1e-5 or less; found {delta!r}"
        )
    return checked


def check_privacy(option: str, given: object) -> Privacy:
    """Takes a `Privacy`, or its fields from a file or a peer."""
    names = [field.name for field in dataclasses.fields(Privacy)]
    if isinstance(given, Mapping):
        if not {"epsilon", "delta"} <= given.keys() <= set(names):
            raise InputError(
                Option(option), f" needs epsilon and delta, and may have {', '.join(names[2:])}"
            )
        return Privacy(**given)
    if not isinstance(given, Privacy):
        raise InputError(
            Option(option), f" must be a Privacy(epsilon, delta), found {type(given).__name__}"
        )
    return given


def least_survivors(privacy: Privacy | None, clients: int) -> int:
    return clients - Allowance.of(clients, 0, privacy.max_dropout).dropped if privacy else 0


def colluding_clients(max_corrupt: float, clients: int) -> int:
    """How many may side with the server."""
    return Allowance.of(clients, max_corrupt, 0).corrupt


def corrupt_clients(max_corrupt: float, clients: int) -> int:
    """How many clients' noise does not count. A member can take its own off the result."""
    return max(colluding_clients(max_corrupt, clients), int(max_corrupt > 0))


def honest_clients(privacy: Privacy, clients: int) -> int:
    """The fewest whose noise counts in any sum that can be released."""
    survivors = least_survivors(privacy, clients)
    if not (honest := _honest(survivors, corrupt_clients(privacy.max_corrupt, clients))):
        raise InputError(
            *_ALLOWANCES, f" leave none of {clients} clients whose noise counts; lower one of them"
        )
    return honest


def _honest(survivors: int, corrupt: int) -> int:
    if survivors == corrupt == 1:  # No protocol releases a sum of fewer than two.
        return 1
    return max(survivors - corrupt, 0)


@dataclasses.dataclass(frozen=True)
class Noise:
    """The noise in one secure sum, in the integers of its ring."""

    variance: float
    """Of what one client adds to each value."""
    l1: float
    l2: float
    """The most that one client's vector changes between neighbouring inputs, in each norm."""
    survivors: int
    """The fewest clients in a sum that can be released."""
    corrupt: int
    delta: float
    enforced: bool
    """Whether the clients' clipping holds the norms, and not just the caller's promise."""
    colluding: int = 0
    """Those of the corrupt that may side with the server, which the protocol must withstand."""
    sampling_rate: float | None = None
    """With one, the noise is discrete Gaussian, and the norms are of one record."""

    @property
    def honest(self) -> int:
        return _honest(self.survivors, self.corrupt)

    def divergences(self, orders: Array = ORDERS) -> Array:
        """One round's Rényi divergence at each order."""
        if not self.honest:
            return np.full(len(orders), math.inf)
        counted = self.honest * self.variance
        if self.sampling_rate is not None:
            multiplier = math.sqrt(counted - ROUNDING_VARIANCE) / self.l2
            return sampled.divergences(self.sampling_rate, multiplier, orders)
        gaussian = orders * self.l2**2 / (2 * counted)
        discrete = ((2 * orders - 1) * self.l2**2 + 6 * self.l1) / (4 * counted * counted)
        return np.asarray(gaussian + np.minimum(discrete, 3 * self.l1 / (2 * counted)))


def epsilon_of(
    uses: Iterable[tuple[Noise, int]], delta: float, orders: Array | Sequence[int] = ORDERS
) -> float:
    """The loss of some noises together, each used so many times."""
    alphas = np.asarray(orders, np.float64)
    parts = [times * noise.divergences(alphas) for noise, times in uses if times]
    return max(float(np.min(losses(sum(parts), delta, alphas))), 0.0) if parts else 0.0


def losses(divergences: Array | float, delta: float, orders: Array = ORDERS) -> Array:
    """The epsilon that each order's total divergence proves."""
    return np.asarray(divergences + np.log1p(-1 / orders) - np.log(delta * orders) / (orders - 1))
