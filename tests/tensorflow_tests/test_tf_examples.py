"""Runs the examples as scripts, and checks what they print."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from matplotlib.image import imread

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        namespace = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return namespace, capsys.readouterr()

    yield run_script
    tf.random.set_seed(None)


def test_integer_sum(run):
    _, output = run("integer_sum.py")
    totals = dict(re.findall(r"^(\S+): (\d+)", output.out, re.MULTILINE))
    assert totals == dict.fromkeys(["pairwise", "two-server", "paillier"], "189")


def test_histogram(run):
    namespace, output = run("histogram.py")
    ages = [r["age"] for site in namespace["make_sites"]() for r in site if r["admitted"]]
    expected, _ = np.histogram(ages, [*range(0, 100, 10), np.inf])
    assert [int(line.split()[1]) for line in output.out.splitlines()] == expected.tolist()


def test_fedavg_keras(run, tmp_path):
    _, output = run("fedavg_keras.py", tmp_path / "accuracy.png")
    secure, plain = map(float, re.findall(r"accuracy: ([\d.]+)%", output.out))
    assert min(secure, plain) > 90
    assert abs(secure - plain) <= 1
    assert "100%" in output.err
    assert imread(tmp_path / "accuracy.png").std() > 0
