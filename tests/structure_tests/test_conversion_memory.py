import tracemalloc

import numpy as np
import pytest

import secure_agg as sa
from secure_agg_crypto.rounds.arrays import read_value
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.vectors import scratch

SHAPES = {"one tensor": [(1000, 1000)], "many": [(100, 50)] * 200}
PRIVATE = {"privacy": sa.Privacy(1, 1e-6, sensitivity=1)}


def reading(**options):
    return lambda value, like: read_value(sa.Terms(like, **options), value, "ann")


@pytest.mark.parametrize("shapes", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize(
    ("convert", "given"),
    [
        (sa.cast_like, np.float32),
        (lambda value, like: sa.cast_like([], value, partial=True), np.int64),
        (reading(), np.int16),
        (reading(**PRIVATE), np.float32),
    ],
)
def test_converting_takes_fixed_memory(convert, given, shapes, monkeypatch):
    monkeypatch.setattr(scratch, "SMALL_BYTES", 2**16)
    monkeypatch.setattr(scratch, "BUDGET_BYTES", 0)
    monkeypatch.setattr(blocks, "VALUES", 2**12)
    draw = np.random.default_rng(0)
    value = [draw.integers(-99, 99, shape).astype(given).T for shape in shapes]
    like = [np.zeros(x.shape, np.int64) for x in value]
    tracemalloc.start()
    try:
        made = convert(value, like)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**20  # The result has 8 MB.
    for array, original in zip(made, value, strict=True):
        assert array.dtype == np.int64
        assert np.array_equal(array, original)
