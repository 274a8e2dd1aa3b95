"""Labels are matched by what they mean, and levels and axes by their names."""

import datetime
import decimal
import itertools
import random
import tomllib

import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from labelled import BY_XY, FROM_02, MIXED, ROWS
from secure_agg_crypto.structure.nodes import Reading

DAYS = pd.date_range("2020-03-28", periods=3)
PARIS = DAYS.tz_localize("Europe/Paris")
BINS = pd.IntervalIndex.from_breaks([0, 18, 65, 120])


def objects(*labels):
    return pd.Index(labels, dtype=object)


@pytest.fixture(params=["as given", "saved"])
def public(request, tmp_path):
    def through_a_file(like):
        terms = sa.Terms(like, float_bound=8)
        terms.save(tmp_path / "terms.toml")
        loaded = sa.Terms.load(tmp_path / "terms.toml")
        assert (loaded, str(loaded)) == (terms, str(terms))
        return loaded.like

    return through_a_file if request.param == "saved" else lambda like: like


SAME = [
    (BINS, BINS.astype("interval[float64, right]")),
    (pd.CategoricalIndex(BINS), objects(*map(str, BINS))),
    (objects(*map(str, BINS)), BINS.astype("interval[float64, right]")),
    (DAYS, objects(*DAYS.date)),
    (objects(*DAYS.date), DAYS.as_unit("s")),
    (PARIS, PARIS.tz_convert("Asia/Tokyo")),
    (pd.interval_range(DAYS[0], periods=3),) * 2,
    (DAYS.to_period("D"), objects(*DAYS.date)),
    (pd.period_range("2020Q1", periods=3, freq="Q-MAR"),) * 2,
    (pd.period_range("2020", periods=3, freq="W"),) * 2,
    (
        pd.to_timedelta([-1, 0, 36], "h"),
        objects(*(datetime.timedelta(hours=h) for h in (-1, 0, 36))),
    ),
    (objects(0.1, 2, np.inf), objects(decimal.Decimal("0.10"), 2.0, np.inf)),
    (objects("a", None, "None"), objects("a", pd.NA, "None")),
    (objects("nan", np.nan, "b"), objects("nan", pd.NaT, "b")),
    (objects(1, "1", True),) * 2,
    (objects(0, 1, "b"), objects(False, True, "b")),
    (pd.Index([*"abc"], name="x"), pd.MultiIndex.from_arrays([[*"abc"]], names=["x"])),
    (
        pd.MultiIndex.from_arrays([BINS, [None, "a", "a"], DAYS], names=["age", None, "day"]),
        pd.MultiIndex.from_arrays([DAYS, BINS, [np.nan, "a", "a"]], names=["day", "age", None]),
    ),
]


@pytest.mark.parametrize(("labels", "own"), SAME)
def test_the_same_label_in_another_form_on_either_axis(labels, own, public):
    series = pd.Series([1, 10, 100], own)
    values = [series.iloc[list(order)] for order in itertools.permutations(range(3))]
    total = sa.secure_sum(values, like=public(pd.Series(0, labels))).labelled
    assert (total.tolist(), total.index.names) == ([6, 60, 600], labels.names)
    assert sa.cast_like(total, series).tolist() == [6, 60, 600]
    like = public(pd.DataFrame(0, ["n"], labels))
    total = sa.secure_sum([x.to_frame("n").T for x in values], like=like).labelled
    assert (total.values.tolist(), total.columns.names) == ([[6, 60, 600]], labels.names)


@pytest.mark.parametrize(
    ("label", "own"),
    [
        (1, "1"),
        ("True", True),
        ("None", None),
        ("nan", np.nan),
        (np.nan, "nan"),
        (BINS[0], pd.Interval(0, 18, "left")),
        (DAYS[0], DAYS[0].tz_localize("UTC")),
        (DAYS[0], DAYS[0] + pd.Timedelta(1)),
        (pd.Period("2020Q1", "Q-MAR"), pd.Period("2020Q1", "Q-DEC")),
    ],
)
def test_another_label_is_refused_and_shown_to_its_owner(label, own, public):
    like = public(pd.Series(0, objects(label)))
    with pytest.raises(sa.InputError, match="1 of its row labels is not among") as caught:
        sa.secure_sum([pd.Series(1, objects(own))] * 3, like=like)
    assert repr(caught.value.unknown_labels) == repr((own,))


def test_one_missing_age_costs_no_site():
    ages = [[5, 30], [70, 30], [5, np.nan]]
    counts = [pd.cut(pd.Series(x), [0, 18, 65, 120]).value_counts() for x in ages]
    assert sa.secure_sum(counts, like=pd.Series(0, BINS)).value.tolist() == [2, 2, 1]


@pytest.mark.parametrize("index", [BINS, DAYS, DAYS.to_period("M")[:1], DAYS - DAYS[0]])
def test_saved_labels_come_back_as_what_they_were(index, public):
    total = sa.secure_sum([pd.Series(1, index)] * 3, like=public(pd.Series(0, index)))
    assert total.labelled.index.tolist() == index.tolist()


def test_levels_are_matched_by_name(public):
    counts = [ROWS[list(order)].value_counts() for order in ("xy", "xy", "yx")]
    assert sa.secure_sum(counts, like=public(BY_XY)).value.tolist() == [0, 9, 0, 3]
    assert sa.cast_like(counts[2], counts[0]).to_dict() == {(0, 1): 3, (1, 1): 1}
    half_named = [
        x.rename_axis([name if name == "x" else None for name in x.index.names]) for x in counts
    ]
    assert sa.secure_sum(half_named, like=public(BY_XY)).value.tolist() == [0, 9, 0, 3]


def test_a_transposed_frame_is_turned_back(public):
    like = BY_XY.unstack()
    tables = [pd.crosstab(ROWS[a], ROWS[b]) for a, b in ("xy", "xy", "yx")]
    assert sa.secure_sum(tables, like=public(like)).value.tolist() == [[0, 9], [0, 3]]
    assert sa.secure_sum(tables).value.tolist() == [[9], [3]]
    assert sa.cast_like(tables[2], tables[0]).equals(tables[0])


@pytest.mark.parametrize(
    ("like", "own"),
    [
        (BY_XY, BY_XY.rename_axis([None, None])),
        (BY_XY, BY_XY.rename_axis(["a", "b"])),
        (BY_XY.unstack(), pd.DataFrame([[0, 1], [2, 3]])),
        (BY_XY.unstack(), BY_XY.to_frame()),
    ],
)
def test_what_names_leave_open_is_refused(like, own):
    with pytest.raises(sa.InputError, match="names do not say which"):
        sa.secure_sum([own] * 3, like=like)


def test_names_that_cannot_be_checked_are_warned_of():
    with pytest.warns(RuntimeWarning, match="names do not say which"):
        sa.secure_sum([BY_XY] * 3, like=BY_XY.rename_axis([None, None]))
    with pytest.warns(RuntimeWarning, match=r"not named \['x'\]"):
        sa.secure_sum([ROWS["y"].value_counts()] * 3, like=ROWS["x"].value_counts())


def test_terms_differ_in_names_only_where_both_have_them():
    swapped, frame = BY_XY.rename_axis(["y", "x"]), BY_XY.to_frame().T
    assert sa.Terms(BY_XY.rename_axis([None, None])) == sa.Terms(BY_XY) != sa.Terms(swapped)
    assert sa.Terms(frame.iloc[:, ::-1]) == sa.Terms(frame) != sa.Terms(swapped.to_frame().T)
    assert sa.Terms(pd.Series(0, objects(1, True))) != sa.Terms(pd.Series(0, objects(True, 1)))


def test_columns_of_several_levels_keep_their_bounds_in_a_file(tmp_path):
    table = ROWS.assign(y=ROWS["y"] / 2).groupby("x").agg({"y": ["sum", "count"]})
    terms = sa.Terms(table, float_bound={("y", "sum"): 4}, max_input={("y", "count"): 9})
    terms.save(tmp_path / "t.toml")
    loaded = sa.Terms.load(tmp_path / "t.toml")
    assert loaded == terms
    total = sa.secure_sum([table] * 3, like=loaded.like, float_bound=4).labelled
    pd.testing.assert_frame_equal(total, table * 3)
    by_day = sa.Terms(
        pd.DataFrame(0.0, ["a"], DAYS[:2]), float_bound=pd.Series([2, 1], DAYS[1::-1])
    )
    assert [x["float_bound"] for x in tomllib.loads(str(by_day))["tensors"]] == [1, 2]


def test_a_file_of_release_02_matches_the_same_tables(tmp_path):
    (tmp_path / "t.toml").write_text(FROM_02)
    terms = sa.Terms.load(tmp_path / "t.toml")
    assert (str(terms), terms) == (FROM_02, sa.Terms(MIXED))
    assert sa.secure_sum([MIXED[::-1]] * 3, like=terms.like).value.tolist() == [3, 6, 9, 12, 15]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('names = ["x", "y"]', 'names = ["x", "y", "z"]', "a text for each level"),
        ('names = ["x", "y"]', "names = 1", "a text for each level"),
        ('names = ["x", "y"]', 'kinds = [["date", ""]]', "has one kind"),
        ('"interval"', '"code"', "has one kind"),
        ('["interval"]', '["", ""]', "one for each label"),
        ("path = [2]", "path = [3]", "must end in 0, 1, 2"),
        ("path = [2]", "path = [2]\nkinds = []", "goes with labels"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(old, new, message, tmp_path):
    text = str(sa.Terms(pd.DataFrame(0, BY_XY.index, BINS)))
    (tmp_path / "t.toml").write_text(text.replace(old, new))
    with pytest.raises(sa.InputError, match=message):
        sa.Terms.load(tmp_path / "t.toml")


@pytest.mark.parametrize(
    "form",
    [lambda x: x["w"], lambda x: x, lambda x: {"nested": [x]}],
    ids=["series", "frame", "in"],
)
def test_updates_go_by_the_labels_of_the_broadcast(form):
    start = pd.DataFrame({"w": [100.0, 0], "v": [-50.0, 7]}, ["a", "b"])
    options = {"float_bound": 0.7, "clip": True, "updates": True}
    values = [form(start + 0.1)] * 3
    found = sa.secure_mean(values, broadcast=form(start.iloc[::-1, ::-1]), **options).labelled
    np.testing.assert_allclose(
        *(x["nested"][0] if isinstance(x, dict) else x for x in (found, values[0]))
    )
    with pytest.raises(sa.InputError, match="the broadcast, .* must be those of like"):
        sa.secure_mean(values, broadcast=form(start.rename({"a": "c"})), **options)


def leniently(like, value):
    reading = Reading(lenient=True, any_float=True)
    return [
        x.tolist() for x in sa.Terms(like, float_bound=1).like.flatten(value, reading)
    ], reading.notes


def test_under_privacy_a_table_is_made_to_fit_and_its_owner_told(caplog):
    own = pd.Series([200, 100, 7, None, "x", 2.6], ["flu", "flu", "hiv", "tb", "tb", "tb"])
    like = pd.Series(np.uint8(0), ["flu", "tb"])
    arrays, notes = leniently(like, own)
    assert arrays == [[255, 3]]
    for words in ("['hiv']", "added together", "counts as zero", "rounded", "clamped"):
        assert words in str(notes)
    privacy = sa.Privacy(epsilon=1, delta=1e-6, sensitivity=1)
    assert len(sa.secure_sum([own] * 3, like=like, privacy=privacy).report.included) == 3
    assert "['hiv']" in caplog.text


def test_under_privacy_no_table_is_refused_and_each_cell_counts_alone():
    rng = random.Random(20)
    labels = ["a", "b", "c", 1, True, None, np.nan, DAYS[0], BINS[0], ("a", "b"), b"a", 10**5000]
    cells = [0, 1, 5, 2.0, None, np.nan, pd.NA, "x", DAYS[0], [1]]
    like = pd.DataFrame(0, pd.Index(["a", "b"], name="x"), pd.Index(["a", "b"], name="y"))
    for _ in range(150):
        rows, columns = (rng.choices(labels, [9, 9, *[1] * 10], k=rng.randrange(4)) for _ in "rc")
        grid = np.empty((len(rows), len(columns)), object)
        expected = [[0, 0], [0, 0]]
        for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
            grid[i, j] = cell = rng.choice(cells[: rng.choice([4, 7, 10])])
            if (
                type(row) is type(column) is str
                and "c" not in (row, column)
                and type(cell) in (int, float)
            ):
                expected["ab".index(column)]["ab".index(row)] += np.nan_to_num(cell)
        axes = (pd.Index(x, dtype=object, tupleize_cols=False) for x in (rows, columns))
        frame = pd.DataFrame(grid, *axes, dtype=object)
        assert leniently(like, frame)[0] == leniently(like, frame.infer_objects())[0] == expected


@pytest.mark.parametrize(
    "dtype", ["Int64", "Float32", "category", "Sparse[float64]", "int64[pyarrow]"]
)
def test_under_privacy_a_gap_of_any_dtype_is_zero(dtype):
    if "pyarrow" in dtype:
        pytest.importorskip("pyarrow")
    own = pd.Series([None, 3.0], ["b", "a"]).astype(dtype)
    assert leniently(pd.Series(0, ["a", "b"]), own)[0] == [[3, 0]]
    for empty in (own[:0], own.reset_index(drop=True), own.set_axis(DAYS[:2]), own.to_frame()[:0]):
        assert leniently(BY_XY, empty)[0] == [[0] * 4]
        assert leniently(BY_XY.unstack(), empty)[0] == [[0, 0]] * 2


@pytest.mark.parametrize(
    "start", [pd.Series({"a": 100.0, "b": 0}), BY_XY.add([1.0, 2, 3, 4]).unstack()]
)
def test_over_an_own_transport_the_broadcast_arrives_in_the_order_of_the_terms(start):
    terms = sa.Terms(start, mean=True, updates=True, float_bound=0.7)
    server = sa.ServerRound(terms, [*"xyz"], broadcast=start[::-1].T)
    clients = {name: sa.ClientRound(name, lambda model: model + 0.1) for name in "xyz"}
    while server.result is None:
        for name, request in server.requests():
            server.receive(name, clients[name].answer(request))
        server.advance()
    np.testing.assert_allclose(server.result.labelled, start + 0.1)


def test_a_policy_does_not_approve_other_labels_of_the_same_text():
    approved, offered = (sa.Terms(pd.DataFrame([[1, 2]], columns=x)) for x in ([1, 2], [True, 2]))
    names = "ann", "bob", "cat"
    _, request = next(sa.ServerRound(offered, names).requests())
    client = sa.ClientRound("ann", lambda _: [[1, 2]], policy=sa.Policy(terms=[approved]))
    with pytest.raises(sa.ProtocolError, match="not approved"):
        client.answer(request)


def test_the_summary_of_terms_shows_the_order_of_rows(cli):
    sa.Terms(pd.Series({"tb": 0, "flu": 0})).save("t.toml")
    assert "rows of value: 'tb', 'flu'" in cli("terms", "--from", "t.toml").out
