"""All of a client's floats under one L2 bound: clip, rotate, scale, round, and add noise.

After Kairouz, Liu and Steinke (2021). The sum is modular, and is scaled so that the chance of any
wrap in a round is near 2**-30.
"""

import itertools
import logging
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from secure_agg_crypto import progress
from secure_agg_crypto.encoding import rotation
from secure_agg_crypto.encoding.codec import Decoded, Encoded, RefusalBounds, misfit
from secure_agg_crypto.encoding.fixed_point import NOT_FINITE, cast_error
from secure_agg_crypto.encoding.parts import Setting
from secure_agg_crypto.encoding.quantising import MAX_REACH, round_randomly
from secure_agg_crypto.errors import InputError, Option, Party
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.privacy import calibration, skellam
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms import schemes
from secure_agg_crypto.vectors import scratch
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
        endings = (f" {list(leaf.each_shape)} {leaf.dtype.name}" for leaf in leaves)
        named = (x + end for leaf, end in zip(leaves, endings, strict=True) for x in leaf.paths())
        self.digest = digest(
            Label.CONTENT, *named, *self._factors, *(float(number).hex() for number in numbers)
        )

    def write(
        self,
        arrays: Sequence[Array],
        who: Party,
        randomness: Randomness,
        weight: float,
        findings: Encoded,
        out: Vector | None,
    ) -> None:
        if out is None:
            norm = self._norm(arrays, arrays, who)
        else:
            norm = self._encode(arrays, who, randomness, weight / self._heaviest, *out)
        # A value that its owner scaled to the bound may pass it by its dtype's rounding.
        if norm > self._bound * (1 + 2**-20) and self._ends[-1]:
            findings.clipped += self._ends[-1]
            findings.scaled += self._ends[-1]
            findings.clip_count += 1
        findings.floats += self._ends[-1]
        # Under noise a refusal that depends on the value would be the one thing not noised.
        if norm > 2 * self._bound and not self.noise:
            findings.flattened += self._ends[-1]

    def _encode(
        self,
        arrays: Sequence[Array],
        who: Party,
        randomness: Randomness,
        share: float,
        lanes: Lanes,
    ) -> float:
        """Returns the norm."""
        (vector,) = scratch.arrays([((self._length,), np.float64)])
        with progress.bar("encoding", self._ends[-1]) as advance:
            for span, block in zip(blocks.spans(self._ends[-1]), blocks.of(arrays), strict=True):
                vector[span] = block
                advance(len(block))
        vector[self._ends[-1] :] = 0
        if not (norm := self._norm([vector], arrays, who)):
            vector[:] = 0
        elif norm == math.inf:
            vector *= 1e130 / blocks.peak(vector)  # Still far past any bound, and its square fits.
            norm = self._norm([vector], arrays, who)
        to_whole = self._whole_norm / max(norm, self._bound)
        rotation.rotate(vector, to_whole, randomness.shared, self._factors)
        scale = share * self._scale * self._bound / self._whole_norm / math.sqrt(self._length)
        self._round(vector, scale, randomness, lanes)
        del vector
        if self.noise:
            with progress.bar("adding noise", self._length) as advance:
                for span in blocks.spans(self._length):
                    noise = skellam.sample(self.noise.variance, span.stop - span.start, randomness)
                    lanes[span] += noise.astype(lanes.dtype)
                    advance(len(noise))
        return norm

    def decode(self, total: Vector, count: int, context: bytes, divisor: Fraction) -> Decoded:
        (lanes,), divisor = total, divisor / Fraction(self._heaviest)
        spare = 64 - self.segment.ring.bits
        (vector,) = scratch.arrays([((self._length,), np.float64)])
        for span in blocks.spans(self._length):
            raised = lanes[span].astype(np.uint64) << np.uint64(spare)
            vector[span] = raised.view(np.int64) >> spare
        rotation.rotate_back(vector, context, self._factors)
        step = 1 / self._scale / float(divisor)
        vector *= step / math.sqrt(self._length)
        arrays, peaks, errors = scratch.arrays((x.shape, x.dtype) for x in self._leaves), [], []
        # Hoeffding's bound on the random rounding, and the rounding before the rotation.
        rounding = calibration.deviations(self._length) * math.sqrt(count) / 2 * step
        rounding += count * self._bound / self._whole_norm / float(divisor)
        for leaf, array, start in zip(self._leaves, arrays, self._ends, strict=False):
            with np.errstate(all="ignore"):
                array.reshape(-1)[:] = vector[start : start + array.size]
            peaks.append(blocks.peak(array))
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

    def _norm(self, whole: Sequence[Array], tensors: Sequence[Array], who: Party) -> float:
        """It is infinite if its square overflows, and 0 for a value that is to be sent as zeros."""
        numbers = (block.astype(np.float64, copy=False) for block in blocks.of(whole))
        if math.isfinite(squares := sum(float(np.einsum("i,i", x, x)) for x in numbers)):
            return math.sqrt(squares)
        peaks = {x.path: blocks.peak(y) for x, y in zip(self._leaves, tensors, strict=True)}
        if not (bad := {path: peak for path, peak in peaks.items() if not math.isfinite(peak)}):
            return math.inf
        if not self.noise:
            raise misfit(who, NOT_FINITE, bad)
        # A server can craft a model that gives NaN for one record, and would see a refusal.
        log.warning("%s, %r: a value is NaN or infinite, so it sends zeros", who, next(iter(bad)))
        return 0.0

    def _round(self, vector: Array, scale: float, randomness: Randomness, out: Lanes) -> None:
        """Under noise, the norm that the accounting assumes is checked in integers."""
        room = np.empty(min(self._length, blocks.VALUES), np.int64)
        for _ in range(_MAX_REDRAWS):
            squares = 0
            for span in blocks.spans(self._length):
                rounded = room[: span.stop - span.start]
                round_randomly(vector[span], scale, randomness.key(), MAX_REACH, rounded)
                out[span] = rounded
                squares += int(rounded @ rounded) if self.noise else 0
            if not self.noise or squares <= Fraction(self.noise.l2) ** 2:
                return
        raise InputError("rounding could not keep this value within ", Option("l2_bound"))
