"""The rules of `Terms` and `Privacy` reach the command line, and speak of its flags."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import secure_agg as sa

FLOATS, INTEGERS = "floats.npy", "integers.npy"
NOISE = "--epsilon 1 --delta 1e-6"
PRIVATE = f"--l2-bound 1 {NOISE}"
RULES = [
    (FLOATS, "", "floats need --float-bound"),
    (FLOATS, "--float-bound 0", "--float-bound must be a positive"),
    (FLOATS, "--max-input 1", "--max-input is for integers, and there are none; floats take --f"),
    (INTEGERS, "--max-input -1", "value: --max-input must be from 0"),
    (FLOATS, "--float-bound 1 --l2-bound 1", "--l2-bound takes the place of --float-bound"),
    (FLOATS, "--float-bound 1 --bits 99", "--bits must be from 2 to 64"),
    (FLOATS, "--float-bound 1 --bits 9 --precision-bits 9", "--precision-bits cannot go with --b"),
    (FLOATS, "--l2-bound 1 --precision-bits 9", "--precision-bits cannot go with --l2-bound"),
    (INTEGERS, "--bits 9", "--bits is for floats"),
    (INTEGERS, "--l2-bound 1", "--l2-bound is for floats"),
    (INTEGERS, "--max-weight 2", "--max-weight is for a mean; give --mean"),
    (INTEGERS, "--mean --whole-weights", "--whole-weights needs --max-weight"),
    (INTEGERS, "--mean --max-weight 2 --max-input 9", "--max-input cannot go with weights"),
    (FLOATS, "--float-bound 1 --updates", "--updates is for a mean; give --mean"),
    (FLOATS, NOISE, "--epsilon needs either --l2-bound, for floats, or --sensitivity"),
    (FLOATS, f"{PRIVATE} --mean --max-weight 2", "--max-weight cannot go with --epsilon"),
    (FLOATS, f"{NOISE} --sensitivity 1", "--sensitivity is for integers"),
    (INTEGERS, PRIVATE, "with --l2-bound, an integer tensor would get no noise"),
    (INTEGERS, f"{NOISE} --sensitivity 0.5", "--sensitivity must be at least 1"),
    (FLOATS, f"{PRIVATE} --delta 2", "--delta must be below 1"),
    (FLOATS, f"{PRIVATE} --rounds 0", "--rounds must be from 1"),
    (FLOATS, f"{PRIVATE} --max-dropout 1", "--max-dropout must be a fraction"),
    (FLOATS, f"{PRIVATE} --max-dropout 0.8", "--max-dropout and --max-corrupt must add up"),
]
SERVE = ["serve", "--roster=roster.toml", "--key=hub.key", "--listen=127.0.0.1:0", "--out=out.npy"]


@pytest.fixture(autouse=True)
def files(cli):
    np.save(FLOATS, np.float32([0.3]))
    np.save(INTEGERS, np.int32([4]))


@pytest.mark.parametrize(("file", "flags", "words"), RULES)
def test_each_rule_names_flags(cli, file, flags, words):
    for command in (["sum", file, file], ["terms", "--like"], [*SERVE, "--like"]):
        done = cli(*command, file, *flags.split())
        assert done.refuses(words), done.err
        assert "_" not in done.err


@pytest.mark.parametrize(
    ("file", "flags", "words"),
    [
        (FLOATS, "--float-bound 0.1", "beyond --float-bound"),
        (FLOATS, f"{PRIVATE} --bits 2", "--bits 2 is too few for 3 clients at this --epsilon"),
        (INTEGERS, "--mean --max-input 3", "raise --max-input"),
        (INTEGERS, "--mean --max-weight 2 --weights 1,3,1", "raise --max-weight"),
        (INTEGERS, "--mean --max-weight 2 --whole-weights --weights 1,1.5,1", "not a whole number"),
    ],
)
def test_faults_that_the_round_finds(cli, file, flags, words):
    done = cli("sum", *[file] * 3, *flags.split())
    assert done.refuses(words), done.err


def test_a_mean_takes_max_input(cli):
    np.save("one.npy", np.int32([1]))
    flags = "--mean", "--max-input", 4
    assert json.loads(cli("sum", INTEGERS, INTEGERS, "one.npy", *flags).out) == [3]
    done = cli("simulate", "--clients", 4, "--values", 9, "--json", *flags)
    assert json.loads(done.out)["max_error"] == 0


def test_a_fault_in_a_terms_file_keeps_its_keyword(cli):
    sa.Terms(np.float32([0]), float_bound=1, precision_bits=9).save("terms.toml")
    path = Path("terms.toml")
    path.write_text(path.read_text().replace("precision_bits = 9", "precision_bits = 99"))
    for command in (["terms", "--from"], [*SERVE, "--terms"], ["check", FLOATS, "--terms"]):
        assert cli(*command, path).refuses("terms.toml", "precision_bits must")
    assert cli("terms", "--like", FLOATS, "--float-bound", 1, "--out", path).refuses(
        "precision_bits must"
    )


def test_a_file_that_no_round_can_hold_keeps_its_keyword(cli):
    sa.Terms(np.float32([0]), float_bound=1, bits=2).save("terms.toml")
    assert cli("terms", "--from", "terms.toml").refuses("error: bits=2 is too few")


def test_a_warning_names_flags():
    command = "sum", *[FLOATS] * 3, "--float-bound", "1", "--precision-bits", "3"
    done = subprocess.run(
        [sys.executable, "-m", "secure_agg", *command], capture_output=True, text=True, check=True
    )
    assert "tighter --float-bound or --l2-bound, or raise --precision-bits or --bits" in done.stderr
