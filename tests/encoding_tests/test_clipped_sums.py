"""One record moves a sum by its own whole numbers, whose norm is within the bound, and no more."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from secure_agg_crypto.encoding.clipped_sums import add_clipped
from secure_agg_crypto.vectors import kernel

STEPS = 2**32
WIDTHS = [2100, 0, 1, 513]
DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.fixture(params=[None, *range(len(kernel.LEVELS))])
def route(request, monkeypatch):
    monkeypatch.setattr(kernel, "level", lambda: request.param)


def added(records, bound, steps=STEPS):
    """The sum in Python integers, and the count of lost records."""
    totals = [np.zeros(width, np.int64) for width in WIDTHS]
    lost = add_clipped(totals, np.split(records, np.cumsum(WIDTHS)[:-1], axis=1), bound, steps)
    return np.concatenate(totals).tolist(), lost


def awkward(dtype, bound):
    """Records around the bound and at both ends of the dtype's range."""
    info, rng = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    top, rows = float(info.max), rng.uniform(-1, 1, (8, sum(WIDTHS)))
    rows[0] = 1
    rows[1, 1:] = 0
    rows[:4] *= bound / np.linalg.norm(rows[:4], axis=1, keepdims=True)
    rows *= np.array([1, 1, 0.3, 7, top, top**0.5 / 30, float(info.smallest_subnormal), 0])[:, None]
    return rows.clip(-top, top).astype(dtype)


@pytest.mark.parametrize("bound", [1e-100, 0.1, 1e100])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_record_is_its_exact_clipping_cut_towards_zero(dtype, bound):
    for record in awkward(dtype, bound):
        whole, lost = added(record[None], bound)
        assert not lost
        assert sum(x * x for x in whole) <= STEPS**2
        exact = [int(Fraction(x) * 2**1074) for x in record.astype(np.float64).tolist()]
        norm = max(math.isqrt(sum(x * x for x in exact)), int(Fraction(bound) * 2**1074))
        for found, x in zip(whole, exact, strict=True):
            ideal = abs(x) * STEPS // norm
            assert ideal - (ideal >> 19) - 2 <= (found if x > 0 else -found) <= ideal


@pytest.mark.parametrize("bound", [1e-100, 0.1, 1e100])
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_chunk_layout_and_route_adds_what_each_record_gives_alone(dtype, bound, route):
    records = awkward(dtype, bound)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "level", lambda: None)
        alone = [added(record[None], bound)[0] for record in records]
    expected = [sum(column) for column in zip(*alone, strict=True)]
    odd = np.frombuffer(b"\0" + records.tobytes(), dtype, offset=1).reshape(records.shape)
    wide = records.astype(np.float64)
    for chunk in (records, records[::-1], np.asfortranarray(records), odd, wide.astype(">f8")):
        assert added(chunk, bound) == (expected, 0)
    assert added(np.tile(records, (32, 1)), bound) == ([32 * x for x in expected], 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_record_that_is_not_finite_is_zeros_in_every_tensor(dtype, route):
    records = awkward(dtype, 1)
    spoilt = np.concatenate([records[2:5], records])
    spoilt[0, 0], spoilt[1, -1], spoilt[2, WIDTHS[0]] = np.nan, np.inf, -np.inf
    with np.errstate(all="raise"):
        assert added(spoilt, 1) == (added(records, 1)[0], 3)
        assert added(spoilt[:3], 1) == ([0] * sum(WIDTHS), 3)


@pytest.mark.skipif(not kernel.LEVELS, reason="the kernel is not built")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("add_squares", (bytes(24), 4, bytearray(0))),
        ("add_squares", (bytes(24), 4, bytearray(4097))),
        ("add_squares", (bytes(24), 8, bytearray(8192))),
        ("add_squares", (bytes(24), 2, bytearray(4096))),
        ("add_scaled", (bytes(24), 4, b"", bytearray(24))),
        ("add_scaled", (bytes(24), 0, bytes(16), bytearray(24))),
        ("add_scaled", (bytes(24), 4, bytes(16), bytearray(16))),
        ("add_scaled", (bytes(24), 4, bytes(16), bytearray(32))),
    ],
)
def test_the_kernel_refuses_sizes_that_do_not_fit(name, arguments):
    with pytest.raises(ValueError, match="do not fit together"):
        getattr(kernel.compiled, name)(0, *arguments)
