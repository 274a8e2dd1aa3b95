"""Studies at their limits, and totals that no rows can give."""

import numpy as np
import pandas as pd
import pytest

import secure_agg as sa
from secure_agg.studies import _account, _report, _shared
from study_files import BOOLEAN, category, make, number, run, values

COLUMNS = {"x": number(0, 9), "y": number(0, 9), "b": BOOLEAN, "g": category("a", "b", "c")}
KINDS = [
    {"kind": "count"},
    {"kind": "summary", "of": "x"},
    {"kind": "quantiles", "of": "x", "step": 3, "at": [0.1, 0.5]},
    {"kind": "regression", "of": "x", "on": ["y", "b"]},
    {"kind": "survival", "time": "x", "event": "b", "step": 1},
]
each_kind = pytest.mark.parametrize("asked", KINDS, ids=lambda x: x["kind"])
ROW = pd.DataFrame({"x": [1], "y": 1, "b": 1, "g": "a"})


@each_kind
def test_any_totals_give_a_report(tmp_path, asked):
    study, rng = make(tmp_path, COLUMNS, asked | {"by": "g"}), np.random.default_rng(0)
    like = study.reduce(ROW)
    for low, high in [(-3, 9), (0, 9), (0, 2**40)] * 4:
        value = {key: rng.integers(low, high, x.shape) for key, x in like.items()}
        findings = _shared.read(_shared.write(study._findings(value, (), ())), study._design)
        assert b"<table" in _report.files(study, findings)["report.html"]


@pytest.mark.parametrize(("place", "total"), [(0, -1), (1, 10), (2, 82)])
def test_impossible_totals_empty_only_their_table(tmp_path, place, total):
    study = make(tmp_path, COLUMNS, KINDS[1], KINDS[0])
    value = study.reduce(ROW)
    list(value.values())[place][0, 0] = total
    with pytest.warns(RuntimeWarning, match="summary: No rows can give these totals"):
        tables = study.tables(value)
    assert tables["summary"].empty and tables["count"]["count"].tolist() == [1]


def test_estimates_past_any_float_are_a_fault(tmp_path):
    chain = np.eye(26, 24, dtype=np.int64) + np.eye(26, 24, 1, dtype=np.int64) * 10**15
    rows = pd.DataFrame(chain).add_prefix("x").assign(y=np.arange(26) % 3)
    asked = {"kind": "regression", "of": "y", "on": list(rows)[:-1]}
    with pytest.warns(RuntimeWarning, match="too large to write"):
        table = run(make(tmp_path, dict.fromkeys(rows, number(0, 10**15)), asked), rows)
    assert table["regression"].estimate.isna().all()


def test_tables_too_large_to_publish_are_refused_before_any_sum(tmp_path):
    long = category(*(f"{n:0>150}" for n in range(500)))
    with pytest.raises(sa.InputError, match=r"tables could take .* largest is 'count'"):
        make(tmp_path, {"g": long, "h": long}, {"kind": "count", "by": ["g", "h"]})


@each_kind
@pytest.mark.parametrize("min_count", [0, 10**6])
def test_a_table_takes_no_more_than_was_allowed_for(tmp_path, asked, min_count):
    names, rng = [f'{n}"{"語" * 150}' for n in range(60)], np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, [10, 10, 2], (3000, 3)), columns=["x", "y", "b"])
    study = make(
        tmp_path, COLUMNS | {"g": category(*names)}, asked | {"by": "g"}, min_count=min_count
    )
    result = sa.secure_sum(values(study, rows.assign(g=names * 50)), terms=study.terms)
    written = _shared.write(study._findings(result, (), ()))
    assert len(written) <= _shared.most_bytes(study._design.statistics[0], False)


def test_the_limit_on_solving_is_for_all_regressions(tmp_path):
    columns = {f"x{n}": number(0, 9) for n in range(100)}
    asked = {"kind": "regression", "of": "x0", "on": list(columns)[1:]}
    with pytest.raises(sa.InputError, match="over all regressions"):
        make(tmp_path, columns, *(asked | {"name": f"r{n}"} for n in range(5)))


@pytest.mark.parametrize(
    ("more", "claim"),
    [
        ({}, "where the roster has an aggregator, the two conspire"),
        ({}, "can show one person's value, in a group of any size"),
        ({"privacy": {"epsilon": 1, "delta": 1e-6, "max_corrupt": 0.196}}, "19.6% of them"),
    ],
)
def test_the_account_does_not_overstate(tmp_path, more, claim):
    lines = _account.account(make(tmp_path, COLUMNS, KINDS[2], **more))
    assert claim in " ".join(" ".join(lines).split())
