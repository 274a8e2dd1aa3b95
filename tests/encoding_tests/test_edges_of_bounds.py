"""Where a dtype's rounding meets a bound or a broadcast, and totals that the bounds rule out."""

import itertools
import warnings

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

import secure_agg as sa
from secure_agg_crypto.encoding.arrays import ArrayEncoding

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.mark.filterwarnings("ignore:the error bound")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bound", [0.3, 0.1, 0.7])
@pytest.mark.parametrize("options", [{}, {"bits": 32}])
def test_values_are_clipped_at_the_bound_itself(dtype, bound, options):
    rest = np.array([-0.9 * bound], dtype)
    values = [np.array([5], dtype), rest, np.zeros(1, dtype)]
    total = sa.secure_sum(values, float_bound=bound, clip=True, **options)
    exact = bound + float(rest[0])
    error = abs(float(total.value[0]) - exact)
    assert error <= total.report.error_bound
    assert error <= exact * float(ml_dtypes.finfo(dtype).eps) + 3 * bound * 2**-21


@pytest.mark.parametrize(("agreed", "sent", "held"), list(itertools.product(FLOATS, repeat=3)))
def test_a_client_that_changes_nothing_sends_zeros(agreed, sent, held):
    broadcast = np.array([4097, 0.1, 0]).astype(sent)
    mean = sa.secure_mean(
        [broadcast.astype(held)] * 3,
        like=np.zeros(3, agreed),
        broadcast=broadcast,
        updates=True,
        float_bound=1e-12,  # Any other update would be refused.
    )
    assert mean.value.tolist() == broadcast.astype(agreed).tolist()


@pytest.mark.parametrize(
    ("value", "options", "named"),
    [
        (np.ones(1, int), {"max_input": 1}, "value"),
        (np.ones(1, np.float32), {"float_bound": 1}, "value"),
        (np.full(1, 2**60), {"max_input": 2**60}, "value"),
        (np.ones(512) / 23, {"l2_bound": 1, "bits": 16}, "the floats with a bound"),
    ],
)
def test_a_total_that_the_bounds_rule_out_is_flagged(value, options, named, monkeypatch):
    with warnings.catch_warnings(record=True, action="always") as honest_warnings:
        sa.secure_sum([value] * 5, **options)  # The greatest honest total.
    assert not honest_warnings
    honest = ArrayEncoding.encode

    def altered(self, arrays, who, randomness):
        vector = honest(self, arrays, who, randomness)
        if who.id == 0:
            vector[0] *= 3
        return vector

    monkeypatch.setattr(ArrayEncoding, "encode", altered)
    with pytest.warns(RuntimeWarning, match=f"the result is wrong: .* total of {named}"):
        sa.secure_sum([value] * 5, **options)


@pytest.mark.parametrize("kind", ["dok_array", "dok_matrix", "csr_array", "coo_matrix"])
def test_a_scipy_sparse_array_is_refused_by_name(kind):
    sparse, dense = getattr(scipy.sparse, kind)(np.eye(2, dtype=int)), np.eye(2, dtype=int)
    for values in ([sparse] * 3, [dense, sparse, dense], [{"a": [sparse]}] * 3, sparse):
        with pytest.raises(sa.InputError, match=kind):
            sa.secure_sum(values)
    with pytest.raises(sa.InputError, match=kind):
        sa.cast_like(dense, sparse)


@pytest.mark.parametrize("bound", ["float_bound", "l2_bound"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_mean_that_underflows_is_no_error_whatever_numpy_is_told(dtype, bound):
    least = float(np.finfo(dtype).smallest_subnormal)
    values = [np.array([k * least, 0], dtype) for k in (1, 0, 3)]
    with np.errstate(all="raise"), warnings.catch_warnings(action="ignore"):
        mean = sa.secure_mean(values, **{bound: 4 * least}).value
    assert mean.tolist() == [least, 0]
