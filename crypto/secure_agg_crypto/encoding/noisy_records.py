"""A sum of sampled records with discrete Gaussian noise, in a ring that has room for both."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from secure_agg_crypto.encoding.codec import Decoded, Encoded, RefusalBounds
from secure_agg_crypto.encoding.parts import Setting
from secure_agg_crypto.errors import InputError, Option, Party
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.privacy import calibration, gaussian, skellam
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.records import MAX_RECORDS
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms import schemes
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Layout, Ring, Segment, Vector

_WRAP_BITS = 100
"""A sample, or a value's noise, passes the room that is left for it with a chance below 2 to minus
this."""


class NoisyRecords:
    """Encodes what `sampling.sampled_sum` gives."""

    refusal_bounds: RefusalBounds = frozenset()
    most_clipped = 0

    def __init__(self, scheme: schemes.Sampled, leaves: Sequence[Leaf], setting: Setting) -> None:
        self._leaves = leaves
        self.float_limits = [scheme.l2_bound] * len(leaves)
        self._ends = list(itertools.accumulate((math.prod(x.shape) for x in leaves), initial=0))
        clients, values = setting.clients, max(self._ends[-1], 1)
        noise = self._noise = calibration.for_records(clients, values, scheme.privacy)
        self.noises = (noise,)
        steps = calibration.steps_to_bound(values)
        self._step = scheme.l2_bound / steps
        expected = scheme.sampling_rate * MAX_RECORDS
        sample = min(math.ceil(expected) + skellam.reach(expected, _WRAP_BITS), MAX_RECORDS)
        self._most = clients * sample * steps + skellam.reach(clients * noise.variance, _WRAP_BITS)
        bits = (2 * self._most).bit_length()
        if bits > calibration.MAX_BITS:
            raise InputError(
                f"the records of {clients} clients and their noise do not fit in 64 bits; lower ",
                *(Option("sampling_rate"), ", or raise ", Option("epsilon")),
            )
        self._ring = Ring(2**bits)
        self.layout: Layout = (Segment(self._ring, self._ends[-1], 2**bits - 1),)
        numbers = scheme.l2_bound, scheme.sampling_rate, steps, noise.variance, noise.survivors
        self.digest = digest(
            Label.CONTENT,
            "records",
            *(f"{leaf.path} {list(leaf.shape)} {leaf.dtype.name}" for leaf in leaves),
            *(float(number).hex() for number in numbers),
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
            return
        (lanes,) = out
        for span, block in zip(blocks.spans(len(lanes)), blocks.of(arrays), strict=True):
            noise = gaussian.sample(self._noise.variance, len(block), randomness)
            lanes[span] = block.astype(np.int64, casting="no", copy=False) + noise

    def decode(self, total: Vector, count: int, context: bytes, divisor: Fraction) -> Decoded:
        (lanes,), spare = total, 64 - self._ring.bits
        centred = (lanes.astype(np.uint64) << np.uint64(spare)).view(np.int64) >> spare
        vector, arrays, peaks = centred * self._step, [], []
        for leaf, (start, stop) in zip(self._leaves, itertools.pairwise(self._ends), strict=True):
            with np.errstate(all="ignore"):
                arrays.append(vector[start:stop].astype(leaf.dtype).reshape(leaf.shape))
            peaks.append(float(np.abs(arrays[-1]).max(initial=0)))
            if not math.isfinite(peaks[-1]):
                raise InputError(
                    f"{leaf.path}: the sum does not fit {leaf.dtype.name}; use a wider dtype"
                )
        paths = [leaf.path for leaf in self._leaves]
        deviation = math.sqrt(count * self._noise.variance) * self._step
        possible = (
            -self._most <= int(centred.min(initial=0)) <= int(centred.max(initial=0)) <= self._most
        )
        return Decoded(
            *(arrays, paths, np.array(peaks), np.zeros(len(paths))),
            noise_stds=[deviation] * len(paths),
            impossible=[] if possible else ["the records"],
            clipping_errors=[0.0] * len(paths),
        )
