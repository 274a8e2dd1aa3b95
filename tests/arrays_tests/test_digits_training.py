"""Training in few bits, as the example does it, beside averaging in the clear."""

import runpy

import pytest

from support import ROOT


def test_twelve_and_eight_bits_are_within_one_and_two_points_of_plain_averaging(capsys):
    runpy.run_path(str(ROOT / "examples/few_bits.py"), run_name="__main__")
    lines = [line.split(": ") for line in capsys.readouterr().out.splitlines()]
    percent = {label.strip(): float(text.split("%")[0]) for label, text in lines}

    assert percent["plain averaging"] > 90
    assert percent["12 bits a value"] == pytest.approx(percent["plain averaging"], abs=1)
    assert percent["8 bits a value"] == pytest.approx(percent["plain averaging"], abs=2)
