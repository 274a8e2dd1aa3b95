"""A sensitivity for each tensor, on the command line."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import secure_agg as sa
from deployment import CLIENTS

VALUE = {"count": np.array([250]), "cents": np.full(2000, 90_000_000)}
NOISE = "--epsilon", 1, "--delta", 1e-6
OWN = "--max-input", 10**9, *NOISE, "--sensitivity", 1, "--sensitivity", "cent*=5e6"


def own(name):
    return "--roster", "roster.toml", "--key", f"{name}.key"


def check_total(total, shown):
    lines = dict(line.strip().split(": ") for line in shown.splitlines() if "  value[" in line)
    count, cents = (float(lines[f"value[{name!r}]"]) for name in VALUE)
    assert count < 10
    assert abs(total["count"][0] - 1000) < 7 * count
    assert np.sqrt(np.mean((np.array(total["cents"]) - 3.6e8) ** 2)) == pytest.approx(cents, 0.1)
    assert cents / count == pytest.approx(5e6, 0.1)


@pytest.fixture(autouse=True)
def files(cli):
    np.savez("own.npz", **VALUE)
    Path("model").mkdir()
    safetensors.numpy.save_file(VALUE, "model/model.safetensors")


@pytest.mark.parametrize("source", ["own.npz", "model"])
def test_a_count_keeps_its_own_noise_beside_cents(cli, source):
    done = cli("sum", *[source] * 4, *OWN)
    check_total(json.loads(done.out), done.err)


def test_terms_hold_and_show_each_sensitivity(cli):
    make = "terms", "--like", "own.npz", "--out", "t.toml"
    shown = cli(*make, *OWN).out
    assert "sensitivity from 1.0 to 5000000.0 for each tensor" in shown
    assert "value['count']: int64 [1], max_input=1000000000, sensitivity=1.0\n" in shown
    assert cli("terms", "--from", "t.toml").out == shown
    assert cli("check", "--terms", "t.toml", "model").status == 0
    for flags, sensitivity in [
        (["1", "cent*=5e6"], {"count": 1, "cents": 5e6}),
        (["count=2", "*=3"], {"count": 2, "cents": 3}),
        (["*=3"], {"count": 3, "cents": 3}),
        (["2", "3"], 3),
    ]:
        cli(*make, *NOISE, *(f"--sensitivity={flag}" for flag in flags))
        privacy = sa.Privacy(1, 1e-6, sensitivity=sensitivity)
        assert sa.Terms.load("t.toml") == sa.Terms(VALUE, privacy=privacy)
    assert "version = 1" in Path("t.toml").read_text()


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("count=1", "value['cents']: give this tensor a --sensitivity"),
        ("cost=1", "'cost' matches no integer tensor"),
        ("*=0.5", "--sensitivity must be at least 1"),
        ("*=nan", "--sensitivity must"),
        ("one", "--sensitivity takes a number or PATTERN=NUMBER"),
    ],
)
def test_bad_sensitivities(cli, flag, words):
    assert cli("terms", "--like", "own.npz", *NOISE, "--sensitivity", flag).refuses(words)
    assert cli("sum", *["own.npz"] * 3, *NOISE, "--sensitivity", flag).refuses(words)


def test_names_stay_text_and_many_are_cut_short(cli):
    np.savez("odd.npz", **{f"\x1b[2J[red]\n{i}": np.array(1) for i in range(23)})
    flags = *NOISE, "--max-input", 5, "--sensitivity", 1, "--sensitivity", "*0=9"
    shown = cli("sum", *["odd.npz"] * 3, *flags).err
    assert "  and 3 more\n" in shown
    assert "\x1b[2J" not in shown + cli("terms", "--like", "odd.npz", *flags).out


@pytest.mark.parametrize("sensitivity", [1, 5e6, 1e11])
def test_simulate_shows_the_noise_at_any_width(cli, sensitivity):
    command = "simulate", "--clients", 5, "--values", 4000, *NOISE, "--json"
    found = json.loads(cli(*command, "--sensitivity", sensitivity).out)
    assert found["rms_error"] == pytest.approx(found["noise_std"], 0.07)
    counted = found["noise_std"] * math.sqrt(4 / 5)
    assert found["noise_multiplier"] == pytest.approx(counted / sensitivity)
    assert 4.4 < found["noise_multiplier"] < 4.8


def test_a_live_round_reports_each_noise(cli, deployment):
    cli("terms", "--like", "own.npz", *OWN, "--out", "t.toml")
    files = "--terms", "t.toml", "--out", "s.npz", "--report", "r.json"
    server = deployment.command("serve", "hub", *files)
    for name in CLIENTS[1:]:
        deployment.join(name, VALUE)
    done = cli("join", *own("ann"), "--connect", deployment.address, "--terms", "t.toml", "model")
    assert done.status == 0, done.err
    shown = server.communicate(timeout=120)[1]
    check_total(np.load("s.npz"), shown)
    report = json.loads(Path("r.json").read_text())
    assert report["noise_stds"]["value['cents']"] == report["noise_std"]
    assert report["noise_stds"]["value['count']"] < 10
    log = cli("log", "--state", "ann.key.state").out
    assert "for each tensor" in log
    assert log.endswith("over 1 upload with noise\n")


def test_a_collection_of_a_table_reports_each_columns_noise(cli, deployment):
    table = pd.DataFrame({"count": 250, "cents": VALUE["cents"]})
    privacy = sa.Privacy(1, 1e-6, sensitivity={"count": 1, "cents": 5e6})
    terms = sa.Terms(table, name="May", max_input=10**9, privacy=privacy)
    terms.save("t.toml")
    assert "sensitivity=5000000.0" in cli("terms", "--from", "t.toml").out
    np.save("own.npy", table.to_numpy())
    alone = "--terms", "t.toml", "--protocol", "all-or-nothing"
    for name in CLIENTS:
        done = cli("submit", *own(name), *alone, "own.npy", "--out", f"{name}.sub")
        assert done.status == 0, done.err
    done = cli("collect", *own("hub"), *alone, "--out", "s.npz", *(f"{x}.sub" for x in CLIENTS))
    check_total(dict(zip(table, np.load("s.npz")["value"].T, strict=True)), done.err)
