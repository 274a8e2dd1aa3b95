"""No record moves the sum by more than is accounted for, whatever it holds."""

import collections
import dataclasses

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from sampled_rounds import NOBODY, privacy, terms
from secure_agg_crypto.privacy import calibration, gaussian

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


@pytest.fixture
def exact(monkeypatch):
    """Sums one client's records with the noise taken away."""

    def total(count, values, like, bound=1):
        clients = [sa.Records(count, values), NOBODY, NOBODY]
        options = {"l2_bound": bound, "privacy": privacy(), "protocol": "two-server"}
        return sa.secure_sum(clients, like=like, **options).value

    monkeypatch.setattr(gaussian, "sample", lambda _, count, __: np.zeros(count, np.int64))
    return total


def listed(rows):
    return len(rows), lambda indices: [rows[index] for index in indices]


ODD = {
    "huge": ([1.7e308, -1.7e308, 1.7e308, 1.7e308], [0.5, -0.5, 0.5, 0.5]),
    "past a square": ([3e200, 0, 4e200, 0], [0.6, 0, 0.8, 0]),
    "just long": ([1 + 1e-15, 0, 0, 0], [1, 0, 0, 0]),
    "denormal": ([5e-324, -5e-324, 0, 1e-310], [0] * 4),
    "nan": ([np.nan, 1, 1, 1], [0] * 4),
    "infinite": ([np.inf, -np.inf, 1, 1], [0] * 4),
    "a gap": ([None, 0.5, 0, 0], [0] * 4),
    "text": (["n/a", 0.5, 0, 0], [0] * 4),
    "complex": ([1j, 0.5, 0, 0], [0] * 4),
    "a long integer": ([10**400, 0, 0, 0], [1, 0, 0, 0]),
    "none": (None, [0] * 4),
}


@pytest.mark.parametrize(("record", "expected"), ODD.values(), ids=ODD)
def test_one_odd_record_moves_the_integer_sum_by_no_more_than_its_norm(record, expected, exact):
    rows = (np.random.default_rng(0).normal(size=(300, 4)) + 0.3).tolist()
    without, with_it = (exact(*listed(x), np.zeros(4)) for x in (rows, [record, *rows]))
    steps = (with_it - without) * calibration.steps_to_bound(4)
    assert (steps == steps.round()).all()
    assert sum(int(x) ** 2 for x in steps) <= calibration.for_records(3, 4, privacy()).l2 ** 2
    assert with_it - without == pytest.approx(expected, abs=1 / 500)


@pytest.mark.parametrize("holder", [list, pd.DataFrame])
@pytest.mark.parametrize("gap", [None, "n/a"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_gap_in_one_record_does_not_change_how_the_others_are_read(dtype, gap, holder, exact):
    def total(rows):
        return exact(len(rows), lambda x: holder([rows[i] for i in x]), np.zeros(2, dtype))

    rows = [[3e40, 4e40], [np.nan, 1], [np.inf, 0]] * 10
    without, with_it = total(rows), total([[gap, 0], *rows])
    assert without.astype(float) == pytest.approx([6, 8], abs=0.04)
    assert with_it.tolist() == without.tolist()


def test_a_table_that_lacks_a_row_does_not_wipe_out_its_chunk(exact):
    table = pd.DataFrame({"a": [np.nan, *[0.6] * 9], "b": 0.8})
    assert exact(10, lambda x: table.iloc[x], np.zeros(2)) == pytest.approx([5.4, 7.2], abs=0.01)
    with pytest.raises(sa.InputError, match="expected the shape"):
        exact(10, lambda x: table.iloc[x].dropna(), np.zeros(2))


def test_a_small_record_is_not_lost_beside_many(exact):
    rows = np.float32([[1.0]] * 3000 + [[2**-12]] * 1024)
    assert exact(len(rows), rows.__getitem__, np.zeros(1)) == pytest.approx([3000.25], abs=0.1)


def test_only_the_owner_is_warned_and_learns_no_number(exact, caplog):
    assert exact(*listed([[np.nan], [0.5], [np.inf]]), np.zeros(1)) == pytest.approx([0.5])
    assert caplog.messages == [
        "client 0: some records hold NaN, infinity or no number, which count as zeros"
    ]


@pytest.mark.parametrize("given", [*DTYPES, np.int8])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_result_has_the_dtype_of_like(dtype, given, exact):
    total = exact(10, lambda x: np.tile([96, -128], (len(x), 1)).astype(given), np.zeros(2, dtype))
    assert total.dtype == dtype
    assert total.astype(float) == pytest.approx([6, -8], abs=0.04)


@pytest.mark.parametrize("bound", [1e-30, 1e30])
def test_an_extreme_bound(bound, exact):
    total = exact(*listed([[3e35, 4e35], [0, bound / 2]]), np.zeros(2), bound)
    assert total / bound == pytest.approx([0.6, 1.3], abs=0.01)


def test_a_sum_past_its_dtype_is_named(exact):
    with pytest.raises(sa.InputError, match="does not fit float16"):
        exact(*listed([[6e4]] * 2), np.zeros(1, np.float16), 6e4)


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: float


Pair = collections.namedtuple("Pair", "first second")
SHAPES = {
    "nested": (lambda a, b: {"x": [a, (b,)], "y": {}}, lambda x: (x["x"][0], x["x"][1][0])),
    "numbers": (lambda a, b: [a, b], tuple),
    "dataclass": (Layer, lambda x: (x.weight, x.bias)),
    "named tuple": (Pair, tuple),
}


@pytest.mark.parametrize(("build", "parts"), SHAPES.values(), ids=SHAPES)
def test_a_record_is_clipped_across_its_whole_structure(build, parts, exact):
    total = exact(10, lambda x: build(np.full(len(x), 3.0), np.full(len(x), 4.0)), build(0.0, 0.0))
    assert type(total) is type(build(0.0, 0.0))
    assert parts(total) == pytest.approx((6, 8), abs=0.01)


def test_scalars_matrices_empty_tensors_and_keys_in_another_order(exact):
    def values(indices):
        rows = len(indices)
        return {"none": np.zeros((rows, 0, 3)), "w": np.tile([[0, 3.0], [0, 4.0]], (rows, 1, 1))}

    total = exact(10, values, {"w": np.zeros((2, 2)), "none": np.zeros((0, 3))})
    np.testing.assert_allclose(total["w"], [[0, 6], [0, 8]], atol=0.01)
    assert total["none"].shape == (0, 3)
    assert exact(*listed([0.25, -7, 0.5]), 0.0) == pytest.approx(-0.25, abs=0.01)
    assert exact(3, lambda x: np.zeros((len(x), 0)), np.zeros(0)).shape == (0,)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (lambda x: {"w": np.zeros(2)}, r"value\['w'\]: expected the shape \(2,\) for each index"),
        (lambda x: {"w": np.zeros((2, 5))}, r"another number of rows"),
        (lambda x: {"w": [[0, 0, 0]] * 5}, r"value\['w'\]: .* found rows of the shape \(3,\)"),
        (lambda x: {}, "the key 'w' is missing"),
        (lambda x: {"w": np.zeros((5, 2)), "b": x}, "the key 'b' is not expected"),
        (lambda x: [{"w": np.zeros(2)}] * 5, "expected a dict, found list"),
        (lambda x: None, "expected a dict, found NoneType"),
    ],
)
def test_a_wrong_structure_is_named(values, words):
    clients = [NOBODY, sa.Records(5, values), NOBODY]
    with pytest.raises(sa.InputError, match=f"client 1.*its Records.*{words}") as caught:
        sa.secure_sum(clients, terms=terms({"w": np.zeros(2)}))
    assert caught.value.party == 1
