import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

FILES = ["a.npz"] * 3


@pytest.fixture(autouse=True)
def files(cli):
    floats = {name: np.float32([64]) for name in ["x.bias", "y.bias", "w[0]", "w0", "k=v"]}
    np.savez("a.npz", **floats, count=np.int8([100]), flag=np.int8([1]))
    for number in (1, 2, 4):
        np.save(f"{number}.npy", np.float32(number))


def test_a_name_beats_a_pattern_and_a_pattern_the_plain_number(cli):
    bounds = ["x.bias=16", "*=1", "*.bias=8", "w[0]=4", "k=v=32", "2"]
    done = cli("sum", *FILES, "--mean", "--clip", *(f"--float-bound={x}" for x in bounds))
    found = {name: values[0] for name, values in json.loads(done.out).items()}
    assert found == {
        "x.bias": 16,
        "y.bias": 8,
        "w[0]": 4,
        "w0": 1,
        "k=v": 32,
        "count": 100,
        "flag": 1,
    }


def test_the_plain_number_covers_the_rest(cli):
    options = "--float-bound", 64, "--max-input", 1, "--max-input"
    assert json.loads(cli("sum", *FILES, *options, "c*=100").out)["count"] == [300]
    assert cli("sum", *FILES, *options, "f*=100").refuses("['count']")


def test_a_lone_array_is_named_value(cli):
    assert cli("sum", "1.npy", "2.npy", "4.npy", "--float-bound", "value=4").out == "7.0\n"


def test_precision_bits(cli):
    np.save("x.npy", np.float32(0.3))
    with pytest.warns(RuntimeWarning, match="precision_bits"):
        done = cli("sum", *["x.npy"] * 3, "--float-bound", 1, "--precision-bits", 3)
    assert json.loads(done.out) == 0.75


@pytest.mark.parametrize("weights", ["10,10,20", "0.25, 0.25, 0.5"])
def test_weights(cli, weights):
    options = "--mean", "--float-bound", 4, "--max-weight", 20, "--weights", weights
    assert json.loads(cli("sum", "1.npy", "2.npy", "4.npy", *options).out) == 2.75


def test_keep_dtypes_never_wraps(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    done = cli("sum", *FILES, "--float-bound", 64, "--keep-dtypes", "--out", "s.npz")
    assert done.status == 3
    assert all(words in done.err for words in ("['count']", "int8", "is kept as"))
    assert not Path("s.npz").exists()


WEIGHTED = ["--float-bound", 64, "--mean", "--max-weight", 5, "--weights"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--float-bound", 64, "--float-bound", "*.bais=1"], ["'*.bais' matches no float"]),
        (["--float-bound", 64, "--float-bound", "count=1"], ["'count' matches no float"]),
        (["--float-bound", 64, "--max-input", "w0=1"], ["'w0' matches no integer"]),
        (["--float-bound", "*.bias=64"], ["['w[0]']", "floats need"]),
        (["--float-bound", "*=nan"], ["--float-bound"]),
        (["--float-bound", 64, "--max-input", "count=1.5"], ["--max-input", "whole"]),
        (["--float-bound", 64, "--precision-bits", 0], ["--precision-bits"]),
        (["--weights", "1,1,1"], ["--mean"]),
        (["--mean", "--weights", "1,1,1"], ["--max-weight"]),
        (WEIGHTED[:-1], ["--weights"]),
        (["--max-weight", 5, "--weights", "1,1,1"], ["--mean"]),
        ([*WEIGHTED, "1,1"], ["3 clients", "2 weights"]),
        ([*WEIGHTED, "1,,1"], ["--weights"]),
        ([*WEIGHTED, "1,6,1"], ["client 1 (a.npz)", "weight"]),
        ([*WEIGHTED, "1,-1,1"], ["client 1 (a.npz)", "weight"]),
    ],
)
def test_bad_options(cli, arguments, words):
    assert cli("sum", *FILES, *arguments).refuses(*words)
