"""All of a client's floats under one L2 bound: clip, rotate, scale, round, and add noise.

After Kairouz, Liu and Steinke (2021). The sum is modular, and is scaled so that the chance of any
wrap in a round is near 2**-30.
"""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from secure_agg_crypto.encoding import rotation
from secure_agg_crypto.encoding.codec import Decoded, Encoded, RefusalBounds
from secure_agg_crypto.encoding.fixed_point import cast_error
from secure_agg_crypto.encoding.parts import Setting
from secure_agg_crypto.encoding.quantising import MAX_REACH, round_randomly
from secure_agg_crypto.errors import InputError, Option, Party
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.privacy import calibration, skellam
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms import schemes
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Lanes, Layout, Ring, Segment, Vector

_MAX_REDRAWS = 1000
"""Each succeeds more often than one time in three."""
log = logging.getLogger("secure_agg")


class RotatedFloats:
    """Encodes all of a client's floats under one L2 bound."""

    refusal_bounds: RefusalBounds = frozenset()
    most_clipped = 1

    def __init__(self, scheme: schemes.Rotated, leaves: Sequence[Leaf], setting: Setting) -> None:
        bound, bits, privacy = scheme.l2_bound, scheme.bits, scheme.privacy
        self._leaves = leaves
        self._bound = bound
        self._heaviest = setting.weights.heaviest
        self.float_limits = [bound] * len(leaves)
        self._ends = list(itertools.accumulate((math.prod(x.shape) for x in leaves), initial=0))
        self._factors = rotation.factors_for(max(self._ends[-1], 1))
        self._length = math.prod(self._factors)
        scaling = calibration.for_floats(setting.clients, self._length, bound, bits, privacy)
        self._scale, self.noise = scaling.scale, scaling.noise
        self.noises = (self.noise,) if self.noise else ()
        self._whole_norm = 2.0 ** (52 - (self._length.bit_length() + 1) // 2)
        """What the bound is scaled to for the rotation, whose sums then stay exact."""
        self.segment = Segment(Ring(2**bits), self._length, 2**bits - 1)
        self.layout: Layout = (self.segment,)
        numbers = [bound, self._scale]
        if noise := self.noise:
            numbers += [noise.variance, noise.l2, noise.survivors]
        self.digest = digest(
            Label.CONTENT,
            *(f"{leaf.path} {list(leaf.shape)} {leaf.dtype.name}" for leaf in leaves),
            *self._factors,
            *(float(number).hex() for number in numbers),
        )

    def blocks(
        self,
        arrays: Sequence[Array],
        who: Party,
        randomness: Randomness,
        weight: float,
        findings: Encoded,
        size: int | None,
    ) -> Iterator[Lanes]:
        """The rotation needs the whole vector, whatever the size of a block."""
        share = weight / self._heaviest
        vector = np.zeros(self._length)
        for array, (start, stop) in zip(arrays, itertools.pairwise(self._ends), strict=True):
            vector[start:stop] = array.reshape(-1)
        norm = self._norm(vector, who)
        to_whole = self._whole_norm / max(norm, self._bound)
        vector = rotation.rotate(vector, to_whole, randomness.shared, self._factors)
        scale = share * self._scale * self._bound / self._whole_norm / math.sqrt(self._length)
        rounded = self._round(vector, scale, randomness)
        del vector  # The noise then reuses its pages.
        if self.noise:
            rounded += skellam.sample(self.noise.variance, self._length, randomness)
        # A value that its owner scaled to the bound may pass it by its dtype's rounding.
        if norm > self._bound * (1 + 2**-20) and self._ends[-1]:
            findings.clipped += self._ends[-1]
            findings.clip_count += 1
        findings.floats += self._ends[-1]
        # Under noise a refusal that depends on the value would be the one thing not noised.
        findings.mostly_clipped |= norm > 2 * self._bound and not self.noise
        for start in range(0, self._length, size or self._length):
            yield rounded[start : start + (size or self._length)].astype(self.segment.ring.lane)

    def decode(self, total: Vector, count: int, context: bytes, divisor: Fraction) -> Decoded:
        (lanes,), divisor = total, divisor / Fraction(self._heaviest)
        spare = 64 - self.segment.ring.bits
        centred = (lanes.astype(np.uint64) << np.uint64(spare)).view(np.int64) >> spare
        vector = rotation.rotate_back(centred.astype(np.float64), context, self._factors)
        step = 1 / self._scale / float(divisor)
        vector *= step / math.sqrt(self._length)
        arrays, peaks, errors = [], [], []
        # Hoeffding's bound on the random rounding, and the rounding before the rotation.
        rounding = calibration.deviations(self._length) * math.sqrt(count) / 2 * step
        rounding += count * self._bound / self._whole_norm / float(divisor)
        for leaf, (start, stop) in zip(self._leaves, itertools.pairwise(self._ends), strict=True):
            with np.errstate(over="ignore"):
                arrays.append(vector[start:stop].astype(leaf.dtype).reshape(leaf.shape))
            peaks.append(float(np.abs(arrays[-1]).max(initial=0)))
            if not math.isfinite(peaks[-1]):
                raise InputError(
                    f"{leaf.path}: the sum does not fit {leaf.dtype.name}; use a wider dtype"
                )
            errors.append(rounding + cast_error(leaf.dtype, np.array(peaks[-1])))
        deviation = math.sqrt(count * self.noise.variance) * step if self.noise else 0.0
        paths = [leaf.path for leaf in self._leaves]
        decoded = Decoded(
            arrays,
            paths,
            np.array(peaks),
            np.array(errors),
            noise_stds=[deviation] * len(paths),
            clipping_errors=[0.0] * len(paths),
        )
        if math.sqrt(np.einsum("i,i", vector, vector)) > self._longest(count) * step:
            decoded.impossible.append("the floats with a bound on their norm")
        return decoded

    def _longest(self, count: int) -> float:
        """The greatest norm, in steps, of a sum of so many clients that keep to the bound."""
        noise = skellam.reach(count * self.noise.variance, 100) if self.noise else 0
        return count * self._bound * self._scale * 1.001 + (count + noise) * math.sqrt(self._length)

    def _norm(self, vector: Array, who: Party) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            norm = math.sqrt(np.einsum("i,i", vector, vector))
        if math.isfinite(norm):
            return norm
        if (bad := np.flatnonzero(~np.isfinite(vector))).size:
            leaf = self._leaves[int(np.searchsorted(self._ends, bad[0], "right")) - 1]
            if not self.noise:
                raise InputError(who, f", {leaf.path}: a value is NaN or infinite; remove it")
            # A server can craft a model that gives NaN for one record, and would see a refusal.
            log.warning("%s, %r: a value is NaN or infinite, so it sends zeros", who, leaf.path)
            vector[:] = 0
            return 0.0
        vector *= 1e130 / np.abs(vector).max()  # Still far past any bound, and its square fits.
        return self._norm(vector, who)

    def _round(self, vector: Array, scale: float, randomness: Randomness) -> Array:
        """Under noise, the norm that the accounting assumes is checked in integers."""
        rounded = np.empty(self._length, np.int64)
        for _ in range(_MAX_REDRAWS):
            round_randomly(vector, scale, randomness.key(), MAX_REACH, rounded)
            if not self.noise or int(rounded @ rounded) <= Fraction(self.noise.l2) ** 2:
                return rounded
        raise InputError("rounding could not keep this value within ", Option("l2_bound"))
