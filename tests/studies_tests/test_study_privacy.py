"""One row moves each sum by no more than its sensitivity, and the tables state their noise."""

import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from study_files import BOOLEAN, category, make, number, run, values

PRIVACY = {"epsilon": 1, "delta": 1e-6}
SUMMARY = {"kind": "summary", "of": "x", "by": "g"}
QUANTILES = {"kind": "quantiles", "of": "x", "step": 2, "at": [0.2, 0.5], "by": "g"}


@pytest.mark.filterwarnings("ignore:.*under privacy")
@pytest.mark.parametrize("ends", [(0, 1), (-30, 7), (100, 133), (-(10**15), 10**15)])
def test_no_row_passes_a_sensitivity(tmp_path, ends):
    columns = {"x": number(*ends), "g": category("a", "b")}
    quantiles = QUANTILES | {"step": max((ends[1] - ends[0]) // 9, 1)}
    study = make(tmp_path, columns, SUMMARY, quantiles, {"kind": "count"}, privacy=PRIVACY)
    rng, limits = np.random.default_rng(0), list(study.terms.privacy.sensitivity.values())
    worst = np.zeros(len(limits))
    for x in [*ends, sum(ends) // 2, 9 * 10**15, -1e300, "?", None, *rng.integers(*ends, 4)]:
        for g in ["a", "unlisted", None]:
            rows = pd.DataFrame({"x": rng.integers(*ends, 7).astype(object), "g": "a"})
            more = pd.concat([rows, pd.DataFrame({"x": [x], "g": [g]}, dtype=object)])
            pairs = zip(study.reduce(rows).values(), study.reduce(more).values(), strict=True)
            worst = np.maximum(worst, [np.linalg.norm(a - b) for a, b in pairs])
    assert worst.tolist() == limits


def test_the_noise_in_each_table_is_what_it_states(tmp_path):
    """Each of 600 groups has the same rows, so one run gives 600 draws of each number."""
    groups, own = 600, np.random.default_rng(1).beta(2, 5, 2000).round(3) * 100 + 20
    rows = pd.DataFrame({"x": np.tile(own, groups), "g": np.arange(groups).repeat(len(own))})
    columns = {"x": number(20, 120, 1), "g": category(*range(groups))}
    asked = SUMMARY, QUANTILES | {"step": 0.5}, {"kind": "count", "by": "g"}
    tables = run(make(tmp_path, columns, *asked, privacy=PRIVACY | {"epsilon": 4}), rows)
    steps = np.rint(own * 10) // 5 / 2
    cases = [
        (tables["count"], "count", len(own)),
        *((tables["summary"], *x) for x in [("count", len(own)), ("missing", 0)]),
        *((tables["summary"], *x) for x in [("total", own.sum()), ("mean", own.mean())]),
        (tables["summary"], "sd", own.std(ddof=1)),
        *((x, "value", np.quantile(steps, q)) for q, x in tables["quantiles"].groupby("quantile")),
    ]
    for table, column, truth in cases:
        table = table[table.g != "(blank)"]
        measured = np.sqrt(((table[column] - truth) ** 2).mean())
        stated = np.sqrt((table[f"{column}_noise"] ** 2).mean())
        assert measured / stated == pytest.approx(1, abs=0.3 if column == "value" else 0.17), column


def test_every_sum_is_noised_within_epsilon(tmp_path):
    columns = {"x": number(0, 9), "g": category(*range(40))}
    study = make(tmp_path, columns, SUMMARY, QUANTILES, privacy=PRIVACY)
    rows = pd.DataFrame({"x": np.arange(400) % 10, "g": np.arange(400) % 40})
    result, exact = sa.secure_sum(values(study, rows), terms=study.terms), study.reduce(rows)
    assert 0.99 < result.report.epsilon_after(1) <= 1
    assert all(np.abs(result.value[key] - exact[key]).mean() > 3 for key in exact)


def test_a_group_is_hidden_by_its_noisy_count(tmp_path):
    """Were it the true count, which groups show would tell of single rows."""
    asked = {"kind": "count", "by": "g"}
    study = make(tmp_path, {"g": category(*range(200))}, asked, privacy=PRIVACY, min_count=5)
    counts = run(study, pd.DataFrame({"g": np.arange(1000) % 200}))["count"]["count"]
    assert 50 < counts.isna().sum() < 150 and counts.min() >= 5


@pytest.mark.parametrize(
    "asked",
    [
        {"kind": "regression", "of": "x", "on": "b"},
        {"kind": "survival", "time": "x", "event": "b", "step": 1},
    ],
)
def test_refused_by_name(tmp_path, asked):
    with pytest.raises(sa.InputError, match=rf"{asked['kind']} cannot go with \[privacy\]"):
        make(tmp_path, {"x": number(0, 9), "b": BOOLEAN}, asked, privacy=PRIVACY)


def test_a_table_says_when_the_noise_drowns_its_rows(tmp_path):
    columns = {"x": number(0, 600), "g": category("a", "b")}
    study = make(tmp_path, columns, QUANTILES, privacy=PRIVACY)
    rows = pd.DataFrame({"x": 300, "g": ["a"] * 20_000 + ["b"] * 50})
    table = run(study, rows)["quantiles"].dropna()
    assert "too few rows for this much noise" in str(table.attrs["notes"])
    assert (table.value_noise >= 200).tolist() == (table.g != "a").tolist()


def test_the_account_foretells_the_noise(cli, tmp_path):
    study = make(tmp_path, {"x": number(0, 9), "g": category("a")}, SUMMARY, privacy=PRIVACY)
    noise = run(study, pd.DataFrame({"x": range(9), "g": "a"}))["summary"].count_noise[0]
    said = " ".join(cli("study", "--from", "study.toml").out.split())
    assert f"{noise:.3g} with 3 sites" in said
