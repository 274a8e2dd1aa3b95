"""`terms` and `check`."""

from pathlib import Path

import numpy as np
import pytest

import secure_agg as sa

VALUE = {"cases": np.int64([3, 4]), "cost": np.float32([1, -20, 30])}
WRITE = "terms", "--like", "x.npz", "--out", "t.toml", "--float-bound"


@pytest.fixture(autouse=True)
def own_file(cli):
    np.savez("x.npz", **VALUE)


def mark(cli, terms):
    terms.save("other.toml")
    return cli("terms", "--from", "other.toml").out.splitlines()[-1]


def test_the_file_holds_the_options(cli):
    options = "--name", "May", "--mean", "--max-weight", 9, "--whole-weights", "--clip"
    done = cli(*WRITE, 8, *options)
    settings = {"mean": True, "max_weight": 9, "whole_weights": True, "clip": True}
    assert sa.Terms.load("t.toml") == sa.Terms(VALUE, name="May", float_bound=8, **settings)
    assert "weighted mean of 5 values in 2 tensors, float_bound=8.0, clip" in done.out
    assert cli("terms", "--from", "t.toml").out == done.out
    assert "not saved" in cli("terms", "--like", "x.npz", "--float-bound", 8).err


def test_equal_terms_have_one_fingerprint(cli):
    first = cli(*WRITE, 8).out.splitlines()[-1]
    head, cases, cost = Path("t.toml").read_text().split("[[tensors]]")
    head = head.replace("float_bound = 8.0", "clip = false # as agreed")
    edited = "[[tensors]]".join([head, f"{cost}float_bound = 8\n", cases])
    Path("t.toml").write_text(edited, encoding="utf-16", newline="\r\n")
    assert cli("terms", "--from", "t.toml").out.splitlines()[-1] == first


def test_every_difference_changes_the_fingerprint(cli):
    changes = [{}, {"name": "a"}, {"clip": True}, {"mean": True}, {"precision_bits": 22}]
    changes += [{"max_input": 5}, {"bitwidth": 5}, {"float_bound": 8.000001}]
    changes += [{"mean": True, "max_weight": 2, "whole_weights": x} for x in (True, False)]
    terms = [sa.Terms(VALUE, **{"float_bound": 8, **change}) for change in changes]
    for extra in ({"cases": np.int32([3, 4])}, {"cases": np.int64([3])}, {"more": np.int64(1)}):
        terms.append(sa.Terms(VALUE | extra, float_bound=8))
    marks = {mark(cli, each) for each in terms}
    text = str(terms[0])
    for labels in ('["a", "b"]', '["b", "a"]'):
        Path("l.toml").write_text(text.replace('"int64"', f'"int64"\nlabels = {labels}'))
        marks.add(mark(cli, sa.Terms.load("l.toml")))
    assert len(marks) == len(terms) + 2


def test_rewriting_loses_nothing(cli):
    cli(*WRITE, 8)
    assert cli(*WRITE, 8).err == ""
    edits = [Path("t.toml").read_text().replace("8.0", bound) for bound in ("9.0", "7 # ours")]
    for edit, backup in zip(edits, ["t.toml.bak", "t.toml.bak2"], strict=True):
        Path("t.toml").write_text(edit)
        assert backup in cli(*WRITE, 8).err
    assert [Path(name).read_text() for name in ("t.toml.bak", "t.toml.bak2")] == edits
    Path("t.toml").write_text("half an edit")
    assert cli(*WRITE, 8).refuses("not overwritten")
    assert Path("t.toml").read_text() == "half an edit"


def test_bad_options(cli):
    assert cli("terms", "--out", "t.toml").refuses("--like")
    assert cli(*WRITE[:-1]).refuses("floats need")
    assert cli(*WRITE, 8, "--name", "a\x1b[2J").refuses("U+001B")
    assert cli(*WRITE, 8, "--whole-weights").refuses("--max-weight")
    assert cli("terms", "--from", "t.toml", "--clip").refuses("only shows")
    assert not Path("t.toml").exists()


def test_check_counts_what_would_be_clipped(cli):
    cli(*WRITE, 8, "--clip")
    done = cli("check", "--terms", "t.toml", "x.npz")
    assert (done.status, "fits the terms; 2 of its 3 floats would" in done.out) == (0, True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cost": np.float32([1, 2, 77])}, "float_bound"),
        ({"cost": np.float32([1, 2, np.nan])}, "['cost']"),
        ({"cost": np.float32([1])}, "shape"),
        ({"cost": np.float64([1, 2, 3])}, "float32"),
        ({"cases": np.int64([1, 77])}, "['cases']"),
        ({"extra": 1}, "'extra' is not expected"),
    ],
)
def test_check_names_a_misfit_and_not_its_value(cli, change, words):
    cli(*WRITE, 32, "--max-input", 5)
    np.savez("y.npz", **VALUE | change)
    done = cli("check", "--terms", "t.toml", "y.npz")
    assert done.refuses("y.npz does not fit", words)
    assert "77" not in done.err


def test_check_tries_the_weight(cli):
    check = "check", "--terms", "t.toml", "x.npz"
    cli(*WRITE, 32)
    assert cli(*check, "--weight", 1).refuses("no weight")
    cli(*WRITE, 32, "--mean", "--max-weight", 9.5, "--whole-weights")
    assert cli(*check, "--weight", 9).status == 0
    assert cli(*check, "--weight", 10).refuses("weight is not within")
    assert cli(*check, "--weight", 1.5).refuses("whole number")
    done = cli(*check)
    assert (done.status, "no weight was checked" in done.err) == (0, True)


def test_sum_takes_whole_weights(cli):
    options = "--mean", "--float-bound", 32, "--max-weight", 9, "--whole-weights", "--weights"
    assert '"cases": [3.0, 4.0]' in cli("sum", *["x.npz"] * 3, *options, "1,2,3").out
    assert cli("sum", *["x.npz"] * 3, *options, "1,2,2.5").refuses("whole number")
