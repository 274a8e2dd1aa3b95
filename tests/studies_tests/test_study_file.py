"""The study file: its fixture, its faults, its limits, its draft and its account."""

import json
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import secure_agg as sa
from secure_agg.studies import Study
from study_files import BOOLEAN, category, make, number

FIXTURES = Path(__file__).parents[1] / "fixtures" / "study-v1"
TEXT = (FIXTURES / "study.toml").read_text()
ROWS = {
    "study": {
        "age": [17, 65, 120, None],
        "sex": ["f", "male", None, "m"],
        "cost": [0.01, 49999.99, None, 7],
        "days": [0, 365, 13, 14],
        "readmitted": [True, False, True, None],
    },
    "private": {"Größe": [-1.5, 0.33, 2.5, None], "ward": [1, 1, 7, 2]},
}


def load(folder, text):
    (folder / "study.toml").write_text(text, encoding="utf-8")
    return Study.load(folder / "study.toml")


@pytest.mark.parametrize("name", ROWS)
def test_version_1_keeps_its_terms_and_its_sums(name):
    """Sites of different releases must compile a study alike."""
    study = Study.load(FIXTURES / f"{name}.toml")
    assert study.terms == sa.Terms.load(FIXTURES / f"{name}.terms.toml")
    value = {key: x.tolist() for key, x in study.reduce(pd.DataFrame(ROWS[name])).items()}
    assert value == json.loads((FIXTURES / f"{name}.sums.json").read_text())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("min_count = 5", "min_count = 4"),
        ("[0, 18, 65, 120]", "[0, 21, 65, 120]"),
        ('["female", "male"]', '["male", "female"]'),
        ('f = "female", m = "male"', 'f = "male", m = "female"'),
        ("[0, 50000]", "[1, 50001]"),
        ("0.75", "0.8"),
        ('"Alter"', '"Years"'),
        ("Admissions, May", "Admissions, June"),
    ],
)
def test_studies_that_differ_have_unequal_terms(tmp_path, old, new):
    assert load(tmp_path, TEXT.replace(old, new)).terms != load(tmp_path, TEXT).terms


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("min_count = 5", "# as by default"),
        ("\n", "\r\n"),
        ("format", "\ufeffformat"),
        ("[0, 120]", "[0.0, 1.2e2]"),
        ('by = ["sex"]', 'by = " Sex"'),
        ('"count"', '"Count"'),
        ('f = "female", m = "male"', 'm = "Male", f = "female"'),
    ],
)
def test_the_same_study_typed_otherwise_has_equal_terms(tmp_path, old, new):
    assert load(tmp_path, TEXT.replace(old, new)).terms == load(tmp_path, TEXT).terms


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "upgrade"),
        ("min_count = 5", "mincount = 5", "unknown field 'mincount'"),
        ("min_count = 5", "min_count = -1", "`min_count` must be a whole number"),
        ('"count"', "count", r"line 31: not valid TOML: invalid value, in `kind = count`"),
        ('"count"', '"mean"', r"line 29, `kind` must be one of"),
        ('"count"', '"count"\nof = "age"', "unknown field 'of'"),
        ("[0, 50000]", "[0, 50,500]", "no separator of thousands"),
        ("[0, 50000]", "[0, inf]", "finite"),
        ("[0, 50000]", "[0, 1e14]", "over 15 digits"),
        ("[0, 50000]", '["0", "9"]', "without quotes"),
        ("[0, 365]", "[0, 36.5]", "raise its `decimals`"),
        ("[0, 365]", "[-1, 365]", "must not start below 0"),
        ("[0, 18, 65, 120]", "[18, 65]", "both ends"),
        ("[0, 18, 65, 120]", "[0, 65, 18, 120]", "rising"),
        ("bins = [0, 18, 65, 120]", "", "give that column `bins`"),
        ('"Alter"', '"COST"', "two columns would be read from the header"),
        ('["female", "male"]', '["female", "male", "Male"]', "twice"),
        ('["female", "male"]', '["female", "male", "(blank)"]', "empty cells"),
        ('m = "male"', 'm = "man"', "not in 'female, male'"),
        ('m = "male"', 'male = "female"', "would mean both"),
        ('of = "cost"', 'of = "costs"', "not among the columns"),
        ('of = "cost"', 'of = "sex"', "needs a number or boolean, and 'sex' is a category"),
        ("step = 7", "step = 0", "above 0"),
        ("0.75", "75", "0.5 for the median"),
        ('on = ["age", "sex"]', 'on = ["cost"]', "without itself"),
        ('"patients"', '"Cost by Age"', "two statistics"),
        ('"patients"', '"../patients"', "cannot be a file's"),
        ('"patients"', '"NUL"', "cannot be a file's"),
        ('"patients"', '"a\\u001b[2J"', "U\\+001B"),
        ("sex", "count", "two columns 'count'"),
        ("min_count = 5", "privacy = { epsilon = 0, delta = 1e-6 }", r"\[privacy\], epsilon"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, message):
    with pytest.raises(sa.InputError, match=message) as caught:
        load(tmp_path, TEXT.replace(old, new))
    assert str(caught.value).startswith(str(tmp_path))


def test_limits(tmp_path):
    wide = {f"c{n}": category(*range(300)) for n in range(8)} | {"x": number(0, 10**15)}
    for asked, message in [
        ({"kind": "count", "by": list(wide)[:8]}, "limit is 1,000,000"),
        ({"kind": "quantiles", "of": "x", "step": 1, "at": 0.5}, "widen its step"),
        ({"kind": "regression", "of": "x", "on": "c0"}, "100 terms"),
    ]:
        with pytest.raises(sa.InputError, match=message):
            make(tmp_path, wide, asked)
    aliases = {f"code {n}": "a" for n in range(1000)}
    assert make(tmp_path, {"k": category("a", aliases=aliases), "b": BOOLEAN}, {"kind": "count"})


def test_a_draft_holds_the_header_and_nothing_of_the_rows(cli, tmp_path):
    rows, draft = tmp_path / "rows.csv", tmp_path / "draft.toml"
    rows.write_text('Größe,"a ""b"" \\ c"\n7319,Okonkwo\n7321,Okonkwo\n', encoding="utf-8")
    assert cli("study", "--like", rows, "--out", draft).status == 0
    text = draft.read_text(encoding="utf-8")
    assert list(tomllib.loads(text)["columns"]) == ["Größe", 'a "b" \\ c']
    assert "7319" not in text and "Okonkwo" not in text
    with pytest.raises(sa.InputError, match="still a draft"):
        Study.load(draft)
    assert load(tmp_path, text.replace('type = ""', 'type = "boolean"')).terms.name == "My study"


def test_the_account_lists_every_sum_and_what_min_count_leaves_open(cli):
    said = " ".join(cli("study", "--from", FIXTURES / "study.toml").out.split())
    assert "The server still sees every sum" in said and "can often be worked out" in said
    assert "patients (12 numbers, by sex and age): the number of rows." in said
    assert "the sums of age, sex=male, cost, and of the product of each pair" in said
    said = " ".join(cli("study", "--from", FIXTURES / "private.toml").out.split())
    assert "epsilon 1 and delta 1e-06" in said
