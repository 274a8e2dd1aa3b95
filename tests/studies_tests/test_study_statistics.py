"""Each statistic against statsmodels, lifelines, pandas or fractions, on the pooled rows."""

import re
import statistics
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import KaplanMeierFitter
from lifelines.datasets import load_rossi
from lifelines.statistics import multivariate_logrank_test
from statsmodels.stats.weightstats import DescrStatsW

import secure_agg as sa
from secure_agg.studies._statistics import survival
from study_files import BOOLEAN, category, make, number, run, values

ROSSI = {
    "week": number(0, 52),
    "arrest": BOOLEAN,
    "fin": BOOLEAN,
    "age": number(15, 50, bins=[15, 21, 30, 50]),
    "race": category(0, 1),
    "prio": number(0, 20),
}
AGES = ["15 to under 21", "21 to under 30", "30 to 50"]


def close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=tolerance)


@pytest.fixture(scope="module")
def rossi():
    """Rossi, Berk and Lenihan's 432 released prisoners, as lifelines ships them."""
    rows = load_rossi()
    return rows.assign(band=pd.cut(rows.age, [15, 21, 30, 51], right=False, labels=AGES))


def test_cross_table(tmp_path, rossi):
    table = run(make(tmp_path, ROSSI, {"kind": "count", "by": ["age", "fin"]}), rossi)["count"]
    assert list(table.columns) == ["age", "fin", "count"]
    assert table.age.tolist()[::2] == AGES and table.fin.tolist()[:2] == ["no", "yes"]
    assert table["count"].tolist() == pd.crosstab(rossi.band, rossi.fin).to_numpy().ravel().tolist()


@pytest.mark.parametrize("of", ["prio", "arrest"])
def test_summary(tmp_path, rossi, of):
    table = run(make(tmp_path, ROSSI, {"kind": "summary", "of": of, "by": "age"}), rossi)["summary"]
    assert list(table.columns) == ["age", "count", "missing", "total", "mean", "sd"]
    for row, band in zip(table.to_numpy(), AGES, strict=True):
        theirs = DescrStatsW(rossi[rossi.band == band][of], ddof=1)
        close(row[1:], [theirs.nobs, 0, theirs.sum, theirs.mean, theirs.std])


@pytest.mark.parametrize("step", [0.01, 0.25, 3])
def test_quantiles_round_down_to_multiples_of_the_step(tmp_path, step):
    cents, at = np.random.default_rng(1).integers(-730, 990, 200), [0, 0.1, 0.33, 0.5, 0.999, 1]
    asked = {"kind": "quantiles", "of": "x", "step": step, "at": at}
    table = run(make(tmp_path, {"x": number(-7.3, 10, 2)}, asked), pd.DataFrame({"x": cents / 100}))
    assert table["quantiles"]["quantile"].tolist() == at
    close(table["quantiles"].value, np.quantile(cents // round(100 * step) * step, at))


def test_regression_with_categories_and_groups(tmp_path):
    rows = sm.datasets.fair.load_pandas().data.round(6).astype({"occupation": int})
    rows["parent"] = rows.children > 0
    columns = {
        "affairs": number(0, 60, 6),
        "age": number(10, 50, 1),
        "occupation": category(3, 1, 2, 4, 5, 6),
        "parent": BOOLEAN,
        "educ": number(0, 20, bins=[0, 13, 20]),
    }
    asked = {"kind": "regression", "of": "affairs", "on": ["occupation", "parent", "age"]}
    table = run(make(tmp_path, columns, asked | {"by": "educ"}), rows)["regression"]
    assert list(table.columns) == ["educ", "term", "estimate", "std_error", "p_value"]
    for label, own in [("0 to under 13", rows.educ < 13), ("13 to 20", rows.educ >= 13)]:
        fit = smf.ols("affairs ~ C(occupation, Treatment(3)) + parent + age", rows[own]).fit()
        ours = table[table.educ == label]
        assert ours.term.tolist()[:2] == ["intercept", "occupation=1"]
        close(ours.iloc[:, 2:], np.transpose([fit.params, fit.bse, fit.pvalues]))


def test_longley_keeps_its_certified_digits(tmp_path):
    """NIST's values for the classic nearly singular regression."""
    rows = sm.datasets.longley.load_pandas().data
    columns = {name: number(0, 10**6, 1) for name in rows}
    asked = {"kind": "regression", "of": "TOTEMP", "on": list(rows.columns[1:])}
    table = run(make(tmp_path, columns, asked), rows)["regression"]
    close(table.estimate[:2], [-3482258.63459582, 15.0618722713733], 1e-14)
    close(table.std_error[:2], [890420.383607373, 84.9149257747669], 1e-14)


def test_a_regression_that_floats_cannot_solve(tmp_path):
    """The two columns agree in fourteen digits, and their products pass 128 bits in all."""
    rng = np.random.default_rng(2)
    a, gap = rng.integers(10**14, 3 * 10**14, 300), rng.integers(0, 2, 300)
    rows = pd.DataFrame({"a": a, "b": a + gap, "y": 7 + 5 * a - 3 * (a + gap)})
    columns = {name: number(-(10**15), 10**15) for name in rows}
    study = make(tmp_path, columns, {"kind": "regression", "of": "y", "on": ["a", "b"]})
    assert run(study, rows)["regression"].estimate.tolist() == [7, 5, -3]


@pytest.mark.parametrize("groups", [1, 4, 400])
def test_sums_are_exact_over_many_rows_and_groups(tmp_path, groups):
    rng = np.random.default_rng(groups)
    rows = pd.DataFrame({"x": rng.integers(10**15 - 1000, 10**15, 120_000)})
    rows["g"] = rng.integers(groups, size=len(rows))
    columns = {"x": number(-(10**15), 10**15), "g": category(*range(groups))}
    table = run(make(tmp_path, columns, {"kind": "summary", "of": "x", "by": "g"}), rows)["summary"]
    for group in {0, groups - 1}:
        own = rows.x[rows.g == group].tolist()
        assert table.total[group] == sum(own)
        assert table["mean"][group] == float(Fraction(sum(own), len(own)))
        close(table.sd[group], statistics.stdev(own), 1e-15)


@pytest.mark.parametrize(
    ("z", "cause"),
    [
        (lambda x: 2 * x + 1, "singular: z follows exactly from x; take z out"),
        (lambda x: 0 * x + 4, "singular: z is the same in every row"),
        (lambda x: x.where(x < 2), "singular: it has fewer rows than its 3 terms"),
    ],
)
def test_a_singular_regression_names_its_cause_and_spares_the_rest(tmp_path, z, cause):
    rows = pd.DataFrame({"x": range(20), "y": np.arange(20) ** 2 % 7})
    asked = {"kind": "regression", "of": "y", "on": ["x", "z"]}
    study = make(tmp_path, dict.fromkeys("xyz", number(0, 99)), asked, {"kind": "count"})
    with pytest.warns(RuntimeWarning, match=cause):
        tables = run(study, rows.assign(z=z(rows.x)))
    assert tables["regression"].estimate.isna().all()
    assert tables["count"]["count"].tolist() == [20]


def test_a_regression_hides_the_term_of_a_rare_value(tmp_path):
    rows = pd.DataFrame({"k": ["a"] * 9 + ["b"] * 9 + ["c"], "y": np.arange(19) ** 2 % 11})
    asked = {"kind": "regression", "of": "y", "on": "k"}
    columns = {"y": number(0, 20), "k": category("a", "b", "c", other="other")}
    with pytest.warns(RuntimeWarning, match="k=c has under 5 rows"):
        table = run(make(tmp_path, columns, asked, min_count=5), rows)["regression"]
    close(table.estimate, [*smf.ols("y ~ k", rows).fit().params[:2], np.nan, np.nan])
    columns["k"] = category("c", "a", "b")
    with pytest.warns(RuntimeWarning, match="a baseline"):
        assert (
            run(make(tmp_path, columns, asked, min_count=5), rows)["regression"]
            .estimate.isna()
            .all()
        )


@pytest.mark.filterwarnings("ignore:::lifelines.statistics")
@pytest.mark.parametrize("step", [1, 5])
def test_survival_and_log_rank(tmp_path, rossi, step, monkeypatch):
    tests, log_rank = [], survival.log_rank
    monkeypatch.setattr(survival, "log_rank", lambda x: tests.append(log_rank(x)) or tests[-1])
    rows = rossi.assign(arrest=rossi.arrest.where(rossi.index % 7 > 0, 0))  # Some leave early.
    rows.loc[(rows.age >= 30) & (rows.week >= 50), "arrest"] = 1  # And one curve ends at zero.
    asked = {"kind": "survival", "time": "week", "event": "arrest", "step": step, "by": "age"}
    table = run(make(tmp_path, ROSSI, asked), rows)["survival"]
    rows["week"] = rows.week // step * step
    for band in AGES:
        own, ours = rows[rows.band == band], table[table.age == band]
        assert ours.time.tolist() == sorted(set(own.week))
        fit = KaplanMeierFitter().fit(own.week, own.arrest)
        parts = fit.event_table[["at_risk", "observed"]], fit.survival_function_
        close(
            ours.iloc[:, 2:], pd.concat([*parts, fit.confidence_interval_], axis=1).loc[ours.time]
        )
    theirs = multivariate_logrank_test(rows.week, rows.band, rows.arrest)
    close(tests[0], [theirs.test_statistic, 2, theirs.p_value])
    said = re.search(r"chi-squared (\S+) on 2 degrees of freedom, p = (\S+)\.", str(table.attrs))
    close(said.groups(), [theirs.test_statistic, theirs.p_value], 1e-3)


def test_a_blank_is_never_a_zero(tmp_path):
    rows = pd.DataFrame({"x": [4, None, 8, None, 3, 1], "k": ["a", "a", "a", "b", None, "a"]})
    study = make(
        *(tmp_path, {"x": number(0, 9), "k": category("a", "b", "c")}),
        {"kind": "summary", "of": "x", "by": "k"},
        {"kind": "quantiles", "of": "x", "step": 1, "at": 0},
    )
    tables = run(study, rows)
    assert tables["summary"].k.tolist() == ["a", "b", "c", "(blank)"]
    expected = [[3, 1, 13, 13 / 3], [0, 1, 0, np.nan], [0, 0, 0, np.nan], [1, 0, 3, 3]]
    close(tables["summary"].iloc[:, 1:5], expected)
    assert tables["quantiles"].value.tolist() == [1]
    assert tables["quantiles"].attrs["notes"] == ["Rows left out for a blank in x: 2."]
    assert run(study, rows.dropna())["summary"].k.tolist() == ["a", "b", "c"]


EVERY_KIND = [
    {"kind": "count"},
    {"kind": "summary", "of": "prio"},
    {"kind": "quantiles", "of": "prio", "step": 1, "at": [0.5]},
    {"kind": "regression", "of": "prio", "on": ["week"]},
    {"kind": "survival", "time": "week", "event": "arrest", "step": 1},
]


def test_min_count_hides_a_small_group_in_every_kind(tmp_path, rossi):
    rows = pd.concat([rossi[rossi.race == 1].head(5), rossi[rossi.race == 0].head(4)])
    study = make(tmp_path, ROSSI, *(x | {"by": "race"} for x in EVERY_KIND), min_count=5)
    for table in run(study, rows).values():
        small, large = table[table.race == "0"], table[table.race == "1"]
        assert len(small) == 1 and small.iloc[0, 1:].isna().all()
        assert large.iloc[:, 1:].notna().all(axis=None)


def test_sites_with_no_rows(tmp_path, rossi):
    with pytest.warns(match="no rows below"), pytest.warns(match="fewer rows"):
        tables = run(make(tmp_path, ROSSI, *EVERY_KIND), rossi.head(0))
    assert tables["count"]["count"].tolist() == [0] and tables["survival"].empty


@pytest.mark.parametrize("protocol", ["pairwise", "two-server", "all-or-nothing"])
def test_each_protocol_gives_the_same_tables(tmp_path, rossi, protocol):
    study = make(tmp_path, ROSSI, *EVERY_KIND)
    alone = study.tables(study.reduce(rossi))
    for name, table in run(study, rossi, protocol=protocol).items():
        pd.testing.assert_frame_equal(table, alone[name], check_exact=True)


def test_the_server_learns_the_totals_and_not_how_sites_share_them(tmp_path):
    study = make(tmp_path, {"x": number(0, 10**15)}, {"kind": "summary", "of": "x"})
    rows = pd.DataFrame({"x": np.random.default_rng(3).integers(0, 10**15, 60)})
    first, second = (
        sa.secure_sum(values(study, x), terms=study.terms).value
        for x in (rows, rows.sort_values("x"))
    )
    assert all(np.array_equal(first[key], second[key]) for key in first)


def test_a_result_of_another_study_is_refused(tmp_path, rossi):
    value = make(tmp_path, ROSSI, {"kind": "count"}).reduce(rossi)
    other = make(tmp_path, ROSSI, {"kind": "count"}, min_count=3)
    with pytest.raises(sa.InputError, match="not a sum of the study"):
        other.tables(value)
    with pytest.raises(sa.InputError):
        sa.secure_sum([value] * 3, terms=other.terms)
