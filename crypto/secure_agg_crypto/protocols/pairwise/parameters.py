"""Chooses neighbours `k` and threshold `t`, by the rule of Google's federated-compute.

Privacy fails with probability under 2**-40, and a round within the dropout allowance under 2**-20.
"""

import functools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

MAX_NEIGHBOURS = 4096
_PRIVACY = 2.0**-41
_CORRECTNESS = 2.0**-20


@functools.lru_cache(maxsize=64)
def _part(share: float, clients: int) -> int:
    """A share is below 1, so however near it is, it is not everyone."""
    return min(math.floor(Fraction(share).limit_denominator(10**9) * clients), max(clients - 1, 0))


@dataclass(frozen=True)
class Allowance:
    """`clients` parties, of which at most `corrupt` side with the server and `dropped` leave."""

    clients: int
    corrupt: int
    dropped: int

    @classmethod
    def of(cls, clients: int, max_corrupt: float, max_dropout: float) -> "Allowance":
        return cls(clients, _part(max_corrupt, clients), _part(max_dropout, clients))

    @property
    def complete_threshold(self) -> int:
        """Above half the cohort where the dropout allowance permits, and above the corrupt."""
        return max(min(self.clients // 2 + 1, self.clients - self.dropped), self.corrupt + 1, 2)

    @property
    def active_threshold(self) -> int:
        """The least `t` with `2t > n + C`."""
        return max((self.clients + self.corrupt) // 2 + 1, 2)

    def stays_connected(self, k: int) -> bool:
        """Whether the honest survivors of a ring of degree `k` remain in one piece."""
        n, bad = self.clients, min(self.corrupt + self.dropped, self.clients)
        if k > bad:
            return True
        chance = math.prod((bad - i) / (n - i) for i in range(k))
        return n * (n - k - 1) / 2 * chance < _PRIVACY

    def private_threshold(self, k: int) -> int:
        """One more than the most corrupt neighbours that any client plausibly has."""
        at_least = np.cumsum(_hypergeometric(self.clients, self.corrupt, k)[::-1])
        return int(np.count_nonzero(at_least >= _PRIVACY / self.clients))

    def suffices(self, k: int) -> bool:
        at_most = np.cumsum(_hypergeometric(self.clients, self.clients - self.dropped, k))
        surviving = int(np.count_nonzero(at_most < _CORRECTNESS / self.clients))
        return self.private_threshold(k) <= surviving and self.stays_connected(k)


@functools.lru_cache(maxsize=64)
def least_neighbours(allowance: Allowance) -> int | None:
    """The least even degree of a sparse graph that suffices, if there is one."""
    candidates = range(2, min(allowance.clients - 1, MAX_NEIGHBOURS + 1), 2)
    return next((k for k in candidates if allowance.suffices(k)), None)


def _hypergeometric(population: int, marked: int, draws: int) -> NDArray[np.float64]:
    """The probabilities of drawing 0 to `draws` marked items."""
    least, most = max(0, draws - (population - marked)), min(draws, marked)
    i = np.arange(least, most, dtype=np.float64)
    ratios = (marked - i) * (draws - i) / ((i + 1) * (population - marked - draws + i + 1))
    logs = np.concatenate([[0.0], np.cumsum(np.log(ratios))])
    chances = np.zeros(draws + 1)
    chances[least : most + 1] = np.exp(logs - logs.max())
    return chances / float(chances.sum())
