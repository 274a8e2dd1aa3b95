"""Integers with noise, in a ring that has room for it."""

import dataclasses
import logging
from fractions import Fraction

import numpy as np

from secure_agg_crypto.encoding.codec import Rule
from secure_agg_crypto.encoding.integers import Exact, integer_rule
from secure_agg_crypto.encoding.parts import Setting
from secure_agg_crypto.privacy import calibration, skellam
from secure_agg_crypto.privacy.accounting import Noise
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array, dtype_range
from secure_agg_crypto.terms import schemes
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Lanes, Ring

_WRAP_BITS = 100
"""A value's noise passes the room that is left for it with a chance below 2 to minus this."""
log = logging.getLogger("secure_agg")


def noisy_counts(scheme: schemes.NoisyCounts, leaf: Leaf, setting: Setting) -> Rule:
    """Noise can be negative, so the result is signed."""
    clients, values = setting.clients, max(setting.values, 1)
    noise = calibration.for_counts(clients, values, scheme.privacy)[scheme.path]
    skellam.check_width(noise.variance)
    result = np.dtype(np.float64 if setting.weights.mean else np.int64)
    exact = integer_rule(leaf, clients, result, scheme.bound)
    if not isinstance(exact, Exact):
        raise TypeError("noise goes with exact sums only")
    room = skellam.reach(clients * noise.variance, _WRAP_BITS)
    ring = Ring(2 ** (clients * exact.largest + 2 * room).bit_length())
    return _Noisy(ring, ring.modulus - 1, dataclasses.replace(exact, ring=ring), noise, room)


@dataclasses.dataclass(frozen=True)
class _Noisy(Rule):
    exact: Exact
    noise: Noise
    room: int

    @property
    def description(self) -> str:
        noise = self.noise
        return f"{self.exact.description} with noise {noise.variance.hex()} {noise.survivors}"

    @property
    def limit(self) -> float | None:
        return self.exact.limit

    @property
    def added_noise(self) -> Noise:
        return self.noise

    def encode(self, values: Array, weight: float, randomness: Randomness) -> Lanes:
        """Counts are clamped, as one person could cause a refusal, which has no noise."""
        low, high = self.exact.low, self.exact.low + self.exact.largest
        if len(values) and (int(values.min()) < low or int(values.max()) > high):
            log.warning("under privacy, a count outside [%d, %d] is clamped to that", low, high)
            values = values.clip(low, min(high, dtype_range(values.dtype)[1])).astype(values.dtype)
        lanes = self.exact.encode(values, weight, randomness)
        noise = skellam.sample(self.noise.variance, len(values), randomness).astype(np.int64)
        signed = np.stack([noise, noise >> 63], axis=1) if self.ring.wide else noise
        self.ring.add(lanes, signed.astype(self.ring.lane))
        return lanes

    def decode(self, lanes: Lanes, count: int, divisor: Fraction) -> Array:
        offset = self.room - self.exact.low * count
        return self.exact.decode_less(self._raised(lanes), offset, divisor)

    def is_possible(self, lanes: Lanes, count: int) -> bool:
        most = count * self.exact.largest + 2 * self.room
        return self.ring.greatest(self._raised(lanes)) <= most

    def _raised(self, lanes: Lanes) -> Lanes:
        """The totals plus the room for noise, so that none is negative."""
        raised = lanes.copy()
        self.ring.add(raised, self.ring.from_ints([self.room]))
        self.ring.reduce(raised)
        return raised
