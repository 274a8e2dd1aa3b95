"""The compiled kernel gives the libraries' bytes, on each instruction set that this machine has."""

import os
import random

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import secure_agg as sa
from secure_agg_crypto.encoding import rotation
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.privacy import skellam
from secure_agg_crypto.vectors import kernel, packing
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.masks import apply_masks
from secure_agg_crypto.vectors.rings import Ring, Segment
from secure_agg_crypto.vectors.scratch import allocate

needs_kernel = pytest.mark.skipif(not kernel.LEVELS, reason="the kernel is not built")
LENGTHS = st.integers(0, 70) | st.builds(
    int.__add__, st.sampled_from([512, 2048, 4096, 2**14, 2**16, 2**17]), st.integers(-9, 9)
)
OFFSETS = st.integers(0, 63)
SEEDS = st.integers(0, 2**32)


def same_by_every_route(work):
    """`work` returns bytes. Returns what the libraries gave."""
    found = {}
    for level in (None, *range(len(kernel.LEVELS))):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kernel, "level", lambda level=level: level)
            found[level] = work()
    assert [kernel.LEVELS[level] for level, x in found.items() if x != found[None]] == []
    return found[None]


def placed(data, offset):
    """A copy at any address, which ends where its allocation does, for the sanitizer to see."""
    return np.frombuffer(bytearray(bytes(offset) + data), np.uint8)[offset:]


def randomness(seed):
    return Randomness(b"context", random.Random(seed).randbytes)


@pytest.mark.skipif(not os.environ.get("SECURE_AGG_NEEDS_KERNEL"), reason="`.ci/run` demands it")
def test_the_kernel_is_built_and_in_use():
    assert kernel.level() == len(kernel.LEVELS) - 1


@needs_kernel
@settings(max_examples=60)
@given(
    st.sampled_from([1, 8, 13, 16, 32, 33, 64, 65, 128]), LENGTHS, OFFSETS, SEEDS, st.integers(0, 3)
)
@example(32, 1000, 1, 0, 70)  # More keys than the kernel expands at once.
@example(8, 2**18 + 77, 3, 0, 2)
@example(128, 2**14 + 1, 5, 0, 2)
def test_masks(bits, length, offset, seed, count):
    ring, source = Ring(2**bits), random.Random(seed)
    layout = Segment(Ring(2**8), 3, 1), Segment(ring, length, 1)
    start = source.randbytes(length * ring.value_bytes)
    keys = [source.randbytes(32) for _ in range(count + 1)]

    def work():
        vector = [layout[0].ring.zeros(3), ring.view(placed(start, offset))]
        apply_masks(layout, vector, keys[::2], keys[1::2])
        return b"".join(lanes.tobytes() for lanes in vector)

    assert same_by_every_route(work) != bytes(3) + start


@needs_kernel
@pytest.mark.parametrize("bits", range(1, 65))
@settings(max_examples=4)
@given(LENGTHS, OFFSETS, SEEDS)
@example(2051, 1, 0)
def test_packing_and_adding(bits, length, offset, seed):
    ring, source = Ring(2**bits), random.Random(seed)
    layout = (Segment(ring, length, ring.modulus - 1),)
    own, start = (source.randbytes(length * ring.value_bytes) for _ in range(2))

    def work():
        packed = bytes(packing.pack(layout, [ring.view(placed(own, offset))]))
        totals = [ring.view(placed(start, offset)) for _ in range(2)]
        for total, subtract in zip(totals, (False, True), strict=True):
            packing.accumulate(layout, [total], placed(packed, offset).data, subtract=subtract)
            ring.reduce(total)
        return packed, *(total.tobytes() for total in totals)

    expected = np.frombuffer(start, ring.lane) + np.frombuffer(own, ring.lane)
    assert same_by_every_route(work)[1] == (expected & (ring.modulus - 1)).tobytes()


OPTIONS = [
    {"float_bound": 1},
    {"float_bound": 0.3, "clip": True, "precision_bits": 5},
    {"float_bound": 0.3, "clip": True, "max_weight": 7},
    {"float_bound": 1, "max_weight": 7, "whole_weights": True},
    *({"float_bound": 0.7, "clip": True, "bits": bits} for bits in (8, 12, 32, 64)),
    {"float_bound": 1, "max_weight": 7, "bits": 32},
    {"l2_bound": 1, "bits": 12, "max_weight": 7},
    {"l2_bound": 3, "bits": 16, "privacy": sa.Privacy(3, 1e-5)},
]


@needs_kernel
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
@settings(max_examples=6)
@given(st.sampled_from([np.float32, np.float64]), st.integers(1, 5000), OFFSETS, SEEDS)
@example(np.float32, 2**16 + 4099, 1, 0)
def test_encoding(options, dtype, length, offset, seed):
    values = np.random.default_rng(seed).uniform(-1, 1, length).astype(dtype)
    edges = [1, -1, 0.3, -0.0, 2.0**-22, 3 * 2.0**-22, 1e-40]  # Bounds, ties and a subnormal.
    values[: len(edges)] = edges[:length]
    encoding = ArrayEncoding(sa.Terms(values, mean=True, **options), 5)
    weight = [np.asarray(3.0)] * ("max_weight" in options)

    def work():
        arrays = [placed(values.tobytes(), offset).view(dtype), *weight]
        vector = encoding.encode(arrays, "a client", randomness(seed))
        return bytes(packing.pack(encoding.layout, vector)), vector.clipped

    same_by_every_route(work)


@needs_kernel
@pytest.mark.parametrize("options", [{}, {"bits": 16}, {"clip": True}, {"bits": 16, "clip": True}])
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1.001])
@pytest.mark.parametrize("place", [0, 4096, 4998])
def test_the_same_values_are_refused(options, bad, place):
    values = np.zeros(4999, np.float32)
    values[place] = bad
    encoding = ArrayEncoding(sa.Terms(values, float_bound=1, **options), 3)

    def work():
        try:
            return encoding.encode([values], "a client", randomness(0)).clipped
        except sa.InputError as error:
            return str(error)

    assert (same_by_every_route(work) == 1) == (bad == 1.001 and "clip" in options)


@needs_kernel
@settings(max_examples=25)
@given(st.integers(1, 20_000), OFFSETS, SEEDS)
def test_rotation(length, offset, seed):
    factors = rotation.factors_for(length)
    values = np.random.default_rng(seed).normal(size=int(np.prod(factors)))

    def work():
        vector = placed(values.tobytes(), offset).view(np.float64)
        return (rotation.rotate(vector, 2.0**30, b"context", factors) + 0.0).tobytes()

    same_by_every_route(work)


@needs_kernel
@pytest.mark.parametrize("variance", [0.01, 3.5, 1e4, 3e6])
@pytest.mark.parametrize("count", [0, 1, 4097, 100_001])
def test_noise(variance, count):
    same_by_every_route(lambda: skellam.sample(variance, count, randomness(count)).tobytes())


@needs_kernel
def test_buffers_that_do_not_fit_together_are_refused():
    c, top, lanes = kernel.compiled, len(kernel.LEVELS) - 1, allocate(64)
    calls = [
        (c.add_masks, top + 1, lanes, 4, bytes(32), 1, 0, 0),
        (c.add_masks, 0, lanes, 4, bytes(32), 1, 0, 0),
        (c.add_masks, top, lanes[:63], 4, bytes(32), 1, 0, 0),
        (c.add_masks, top, lanes, 4, bytes(31), 0, 0, 0),
        (c.add_masks, top, lanes, 4, bytes(32), 2, 0, 0),
        (c.pack, top, lanes, 4, 9, allocate(18)),
        (c.pack, top, lanes, 4, 17, allocate(33)),
        (c.pack_over, top, lanes, 4, 33),
        (c.pack_over, top, lanes[:63], 4, 17),
        (c.add_packed, top, lanes, 4, 17, bytes(33), 1),
        (c.add_packed, top, lanes, 4, 9, bytes(18), 1),
        (c.add_packed, top, lanes, 4, 33, bytes(66), 1),
        (c.to_lanes, top, bytes(68), 4, lanes, 4, 1.0, 1.0, 1, 1, b""),
        (c.scale_and_flip, top, lanes, 1.0, b""),
        (c.multiply, top, lanes, bytes(32), 2, allocate(48)),
        (c.look_up, top, bytes(32), bytes(8), bytes(4), 0, lanes),
    ]
    for function, *arguments in calls:
        with pytest.raises(ValueError, match="do not fit together"):
            function(*arguments)


@pytest.mark.parametrize("modulus", [2, 2**8, 2**13, 2**29, 2**32, 2**64, 2**70, 2**128, 1001])
@pytest.mark.parametrize(("length", "behind"), [(2**18 + 5, 3), (1, 1), (0, 2), (9, 5000)])
def test_packing_over_the_lanes_gives_the_same_bytes(modulus, length, behind):
    layout = Segment(Ring(modulus), length, 1), Segment(Ring(2**40), behind, 1)

    def vector():
        source, made = np.random.default_rng(0), [s.ring.empty(s.length) for s in layout]
        for lanes, segment in zip(made, layout, strict=True):
            lanes[:] = source.integers(
                min(segment.ring.modulus, 2**64), size=lanes.shape, dtype="u8"
            )
        return made

    expected = bytes(packing.pack(layout, vector()))
    assert same_by_every_route(lambda: bytes(packing.pack_over(layout, vector()))) == expected
