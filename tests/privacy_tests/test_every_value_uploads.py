"""Under privacy every value of the right structure uploads, by whichever route it comes."""

import collections
import decimal
import fractions
import logging
import math
import warnings

import federated_language as fl
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import secure_agg as sa
from private_rounds import NAMES, carry

LABELS = ["flu", "hiv", "tb"]
INTEGERS = [bool, np.uint8, np.int8, np.int32, np.int64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
EDGES = [256, -1, 65520.0, 2**63, -(2**63) - 1, 10**400, 1e308, 5e-324, 0.5, math.nan, math.inf]
NUMBERS = st.sampled_from(EDGES) | st.integers(-300, 300) | st.floats() | st.booleans()
ODD = [
    None,
    pd.NA,
    "n/a",
    decimal.Decimal("2.5"),
    decimal.Decimal("sNaN"),
    fractions.Fraction(1, 3),
]
CELLS = NUMBERS | st.sampled_from(ODD)
KEYS = st.sampled_from([*LABELS, "other", 7, None, math.nan, pd.Timestamp("2026-01-01")])


def floats(cells):
    return [float(x) if isinstance(x, int | float) and abs(x) < 10**400 else np.nan for x in cells]


def series(cells, keys):
    huge = any(type(x) is int and abs(x) == 10**400 for x in cells)
    return pd.Series(cells[: len(keys)], keys, dtype=object if huge else None)


def objects(*labels):
    return pd.Index(labels, dtype=object)


def as_dtype(dtype):
    def route(cells, keys):
        with np.errstate(all="ignore"):
            return np.array(floats(cells)).astype(dtype)

    return route


def array_of(dtype):
    return np.zeros(3, dtype)


def column_of(dtype):
    return pd.Series(np.zeros(3, np.float32 if dtype is ml_dtypes.bfloat16 else dtype), LABELS)


def dict_of(dtype):
    return dict(zip(LABELS, np.zeros(3, dtype), strict=True))


ROUTES = {
    "list as an array": (array_of, lambda cells, _: cells),
    **{np.dtype(x).name: (array_of, as_dtype(x)) for x in [*FLOATS, np.int64, np.uint64]},
    "masked": (array_of, lambda cells, _: np.ma.masked_invalid(floats(cells))),
    "arrow": (array_of, lambda cells, _: pa.array(floats(cells), from_pandas=True)),
    "series by position": (array_of, series),
    "numbers": (dict_of, lambda cells, _: dict(zip(LABELS, cells, strict=True))),
    "counter": (dict_of, lambda c, keys: collections.Counter(dict(zip(keys, c, strict=False)))),
    "long list": (lambda dtype: list(np.zeros(258, dtype)), lambda cells, _: cells * 86),
    "series": (column_of, series),
    "list as a column": (column_of, lambda cells, _: cells),
    "frame": (
        lambda dtype: column_of(dtype).to_frame("flu"),
        lambda cells, keys: series(cells, keys).to_frame(keys[0] if keys else "flu"),
    ),
    "array as a table": (
        lambda dtype: column_of(dtype).to_frame("n"),
        lambda cells, _: [[cell] for cell in cells],
    ),
}


def private_terms(like, dtype, updates):
    if dtype in FLOATS:
        options = {"l2_bound": 1, "mean": updates, "updates": updates}
        return sa.Terms(like, privacy=sa.Privacy(10**4, 1e-5), **options)
    return sa.Terms(like, max_input=100, privacy=sa.Privacy(10**4, 1e-5, sensitivity=1))


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=8, phases=[Phase.generate])
@given(
    st.sampled_from(INTEGERS + FLOATS),
    st.booleans(),
    st.lists(
        st.tuples(st.lists(CELLS, min_size=3, max_size=3), st.lists(KEYS, max_size=3)),
        min_size=5,
        max_size=5,
    ),
)
def test_no_value_is_refused(route, dtype, updates, drawn):
    like_of, value_of = ROUTES[route]
    like = like_of(dtype)
    values = {name: value_of(*own) for name, own in zip(NAMES, drawn, strict=True)}
    terms = private_terms(like, dtype, updates)
    server = sa.ServerRound(terms, NAMES, broadcast=like if terms.updates else None)
    policy = sa.Policy(terms=[terms])
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        result = carry(server, lambda x: sa.ClientRound(x, lambda _: values[x], policy=policy))
    assert result.report.included == NAMES


@pytest.mark.parametrize(
    ("like", "value", "sent", "warning"),
    [
        (np.zeros(3, np.uint8), [256, -1, 7], [255, 0, 7], "uint8 cannot hold is clamped"),
        (np.zeros(3, np.int64), [None, 2.6, 7], [0, 3, 7], "counts as zero"),
        (np.zeros(3, np.int32), [10**400, 1, 2], [2**31 - 1, 1, 2], "clamped"),
        (np.zeros(3, np.int32), np.ma.array([5, 6, 7], mask=[0, 1, 0]), [5, 0, 7], "missing"),
        (np.zeros(2, int), [np.ma.masked, 2], [0, 2], "missing"),
        (np.zeros(2, int), [pa.scalar(None, pa.int64()), pa.scalar(2)], [0, 2], "missing"),
        (np.zeros(2, int), [(-1) ** 0.5, 2], [0, 2], "no number"),
        (column_of(np.uint8), pd.Series({"tb": 256, "flu": 1}), [1, 0, 255], "clamped"),
        (column_of(np.int64), pd.Series({"tb": np.nan, "flu": 4}), [4, 0, 0], "zero"),
        (column_of(np.int64).drop("hiv"), pd.Series({"hiv": 9, "tb": 2}), [0, 2], "dropped"),
        (column_of(np.int64), pd.Series([4, 2], objects(ODD[4], "tb")), [0, 0, 2], "dropped"),
        ({"flu": 0}, collections.Counter(["hiv", "flu"]), [1], "dropped"),
    ],
)
def test_what_is_sent_and_what_its_owner_is_told(like, value, sent, warning, caplog):
    privacy = sa.Privacy(10**6, 1e-5, sensitivity=1)  # The noise is all but surely zero.
    with caplog.at_level(logging.WARNING):
        total = sa.secure_sum([value, *[like] * 4], like=like, privacy=privacy).value
    assert list(total.values() if isinstance(total, dict) else total) == sent
    assert "client 0, under privacy" in caplog.text
    assert warning in caplog.text


def test_a_private_computation_refuses_no_number(caplog):
    @fl.federated_computation(fl.FederatedType(fl.TensorType(np.float32, [2]), fl.CLIENTS))
    def mean(value):
        return sa.federated_secure_mean(value, l2_bound=1, privacy=sa.Privacy(10**4, 1e-5))

    masked = np.ma.array([5.0, 0], mask=[1, 0])
    with sa.context():
        found = mean([[1e300, 0], [None, 0], [10**400, 0], masked, [0, 0]])
    assert np.abs(found - [0.4, 0]).max() < 0.03
    assert "float32 cannot hold is clamped" in caplog.text


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_private_computation_keeps_what_is_not_finite_in_any_dtype(dtype, odd):
    @fl.federated_computation(fl.FederatedType(fl.TensorType(np.float32, [2]), fl.CLIENTS))
    def mean(value):
        return sa.federated_secure_mean(value, l2_bound=1, privacy=sa.Privacy(10**4, 1e-5))

    with sa.context(), warnings.catch_warnings(action="ignore"):
        found = mean([np.array([odd, 0.9], dtype)] * 5)
    assert np.abs(found).max() < 0.03


def test_a_tally_may_lack_a_whole_inner_dict():
    like = {"north": {"flu": 0}, "south": {"flu": 0}}
    own = collections.defaultdict(collections.Counter, north=collections.Counter(["flu"]))
    total = sa.secure_sum([own] * 5, like=like, privacy=sa.Privacy(10**6, 1e-5, sensitivity=1))
    assert total.value == {"north": {"flu": 5}, "south": {"flu": 0}}


def test_a_long_list_keeps_its_bounds_between_machines():
    start = [0.5] * 256
    terms = sa.Terms(start, mean=True, updates=True, float_bound=1)
    policy, server = sa.Policy(terms=[terms]), sa.ServerRound(terms, NAMES, broadcast=start)
    result = carry(server, lambda x: sa.ClientRound(x, lambda _: [0.75] * 256, policy=policy))
    assert result.value == [0.75] * 256


def test_a_wrong_structure_is_still_refused():
    privacy = sa.Privacy(1, 1e-5, sensitivity=1)
    for value, fault in [({"b": [1, 2]}, "'a' is missing"), ({"a": [1]}, "expected the shape")]:
        with pytest.raises(sa.InputError, match=fault):
            sa.secure_sum([value] * 5, like={"a": np.zeros(2, int)}, privacy=privacy)


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (np.array([np.nan, 1], np.float32), ["--l2-bound", 1]),
        (np.array([1e300, 1]), ["--l2-bound", 1]),
        (np.array([256, -1]), ["--max-input", 9, "--sensitivity", 1]),
    ],
)
def test_the_check_before_dialling_refuses_no_value(cli, value, options):
    np.save("like.npy", np.zeros(2, np.float32 if value.dtype.kind == "f" else np.uint8))
    np.save("own.npy", value)
    private = "--epsilon", 1, "--delta", 1e-5
    assert cli("terms", "--like", "like.npy", *options, *private, "--out", "t.toml").status == 0
    assert cli("check", "--terms", "t.toml", "own.npy").status == 0
