"""Few bits, updates and privacy on the command line."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS

PRIVATE = "--l2-bound", 1, "--epsilon", 2, "--delta", 1e-6
FILES = ["a.npy", "b.npy", "c.npy"]


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def gaussian_epsilon(multiplier, rounds, delta):
    """What Gaussian noise costs, which wide Skellam noise approaches."""
    return min(
        rounds * a / (2 * multiplier**2) + math.log(1 - 1 / a) - math.log(delta * a) / (a - 1)
        for a in range(2, 257)
    )


@pytest.fixture(autouse=True)
def files(cli):
    np.save("base.npy", np.float32([100, -50]))
    for name, step in zip(FILES, ([0.5, 0], [0, -0.5], [3, 4]), strict=True):
        np.save(name, np.float32([100, -50]) + np.float32(step))


def test_sum_bounds_the_norm_of_updates_and_counts_clients(cli):
    done = cli("sum", *FILES, "--mean", "--updates", "--like", "base.npy", "--l2-bound", 1)
    assert json.loads(done.out) == pytest.approx([100 + 1.1 / 3, -50 + 0.3 / 3], abs=1e-4)
    assert "1 of 3 clients clipped" in done.err


def test_sum_adds_the_noise_that_it_reports_to_counts(cli):
    np.save("n.npy", np.full(4000, 5))
    options = "--max-input", 9, "--epsilon", 1, "--delta", 1e-6, "--sensitivity", 2
    done = cli("sum", *["n.npy"] * 3, *options)
    noise = np.array(json.loads(done.out)) - 15
    assert float(done.err.split("deviation of ")[1].split()[0]) == pytest.approx(noise.std(), 0.1)
    others = noise.std() * math.sqrt(2 / 3)  # A member knows its own noise.
    assert gaussian_epsilon(others / 2, 1, 1e-6) == pytest.approx(1, 0.15)
    assert "error at most" not in done.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--epsilon", 1], "--epsilon needs --delta"),
        (["--delta", 0], "--delta needs --epsilon"),
        (["--rounds", 3], "--rounds needs --epsilon and --delta"),
        (["--max-corrupt", 0], "--max-corrupt needs --epsilon and --delta"),
        (["--epsilon", 1, "--delta", 1e-6], "--l2-bound, for floats, or --sensitivity"),
        ([*PRIVATE, "--rounds", 0], "rounds"),
        ([*PRIVATE, "--epsilon", "nan"], "epsilon"),
        ([*PRIVATE, "--mean", "--max-weight", 2], "no weights"),
        (["--l2-bound", 1, "--float-bound", 1], "takes the place of --float-bound"),
        (["--l2-bound", 0], "--l2-bound must"),
        (["--l2-bound", 1, "--bits", 0], "bits"),
        (["--updates", "--float-bound", 1], "--updates is for a mean; give --mean"),
    ],
)
def test_bad_options(cli, arguments, words):
    assert cli("sum", *FILES, *arguments).refuses(words)
    assert cli("terms", "--like", "a.npy", *arguments).refuses(words)
    assert cli("simulate", "--clients", 3, "--values", 2, *arguments).refuses(words)


def test_updates_need_a_sound_starting_model(cli):
    options = "sum", *FILES, "--mean", "--updates", "--l2-bound", 1
    assert cli(*options).refuses("--like", "started from")
    np.save("base.npy", np.float32([np.nan, 0]))
    assert cli(*options, "--like", "base.npy").refuses("base.npy", "NaN")


def test_terms_hold_every_option_in_their_file_and_fingerprint(cli):
    common = "terms", "--like", "a.npy", "--mean", *PRIVATE
    changes = {"bits": 20, "l2-bound": 2, "epsilon": 3, "delta": 1e-7, "rounds": 5}
    changes |= {"max-dropout": 0, "max-corrupt": 0}
    flags = ["--updates", *(f"--{name}={value}" for name, value in changes.items())]
    marks = {cli(*common, flag).out.splitlines()[-1] for flag in ["--rounds=1", *flags]}
    assert len(marks) == len(flags) + 1
    shown = cli(*common, *flags, "--out", "t.toml").out
    assert "noise for epsilon=3.0 and delta=1e-07 over 5 rounds" in shown
    assert cli("terms", "--from", "t.toml").out == shown
    privacy = sa.Privacy(3, 1e-7, rounds=5, max_dropout=0, max_corrupt=0)
    options = {"mean": True, "updates": True, "bits": 20, "l2_bound": 2, "privacy": privacy}
    assert sa.Terms.load("t.toml") == sa.Terms(np.load("a.npy"), **options)


@pytest.mark.parametrize(
    ("bound", "within", "beyond"),
    [
        (PRIVATE, "nothing would be clipped", "would be scaled down"),
        (("--float-bound", 3.5, "--clip"), "0 of its 2 floats", "1 of its 2 floats"),
        (("--float-bound", 3.5), "no values would be clipped", "does not fit"),
    ],
)
def test_check_judges_an_update_only_against_its_start(cli, bound, within, beyond):
    cli("terms", "--like", "a.npy", "--mean", "--updates", *bound, "--out", "t.toml")
    check = "check", "--terms", "t.toml"
    done = cli(*check, "c.npy")
    assert (done.status, "unknown" in done.out, "clipped" in done.out) == (0, True, False)
    assert within in cli(*check, "a.npy", "--like", "base.npy").out
    done = cli(*check, "c.npy", "--like", "base.npy")
    assert beyond in done.out + done.err
    np.save("bad.npy", np.float32([np.inf, 0]))
    done = cli(*check, "bad.npy")
    assert done.status == 0 if bound is PRIVATE else done.refuses("bad.npy")
    np.save("bad.npy", np.float32([0]))
    assert cli(*check, "a.npy", "--like", "bad.npy").refuses("bad.npy")


def test_simulate_shows_bits_error_and_epsilon(cli):
    command = "simulate", "--clients", 4, "--values", 8192, "--bits", 16, *PRIVATE, "--rounds", 3
    found = strict(cli(*command, "--json").out)
    assert 16 < found["bits_per_value"] == found["upload_bytes"] * 8 / 8192 < 19
    assert found["rms_error"] == pytest.approx(found["noise_std"], 0.06)
    others = found["noise_std"] * math.sqrt(3 / 4)
    for key, rounds in [("epsilon", 1), ("total_epsilon", 3)]:
        assert found[key] == pytest.approx(gaussian_epsilon(others, rounds, 1e-6), 0.05)
    assert 1.99 < found["total_epsilon"] <= 2
    assert (found["error_bound"], found["clipped"], "_noises" in found) == (None, None, False)
    shown = cli(*command).out
    assert ("for 3 rounds, at delta 1e-06" in shown, "inf" in shown) == (True, False)


@pytest.mark.parametrize(
    "options",
    [
        "--l2-bound 0.01 --bits 20",
        "--mean --updates --l2-bound 5",
        "--mean --updates --float-bound 0.1 --bits 12",
        "--mean --max-weight 50 --whole-weights",
        "--mean --max-weight 0.5 --l2-bound 1",
        "--max-input 9",
    ],
)
def test_simulated_inputs_fit_their_bounds(cli, options):
    command = "simulate", "--clients", 5, "--values", 200, "--dropout", 0.2, "--json"
    found = strict(cli(*command, *options.split()).out)
    assert found["rms_error"] <= found["max_error"] <= found["error_bound"] < 1e-3
    assert (found["clipped"], found["epsilon"], found["noise_std"]) == (0, None, 0)


def test_a_budget_is_spent_refused_after_a_restart_and_logged(cli, deployment):
    base = np.full(4096, 100, np.float32)
    np.save("base.npy", base)
    np.save("own.npy", base + np.float32(0.01))
    cli("terms", "--like", "base.npy", "--mean", "--updates", *PRIVATE, "--out", "t.toml")
    where = "--roster", "roster.toml", "--key"
    files = "--terms", "t.toml", "--out", "s.npy", "--report", "r.json"
    serve = "serve", *where, "hub.key", "--listen", deployment.address, *files
    assert cli(*serve).refuses("--like", "started from")
    join = "join", *where, "ann.key", "--connect", deployment.address, "own.npy"
    assert cli(*join, "--epsilon", 1).refuses("epsilon and delta")
    budget = "--epsilon", 2.5, "--delta", 1e-6

    server = deployment.command("serve", "hub", *files, "--like", "base.npy")
    for name in CLIENTS[1:]:
        deployment.join(name, lambda model: model + np.float32(0.01), rounds=1)
    done = cli(*join, *budget)
    assert (done.status, "clipped" in done.err) == (0, False), done.err
    assert "epsilon 2 for this round" in server.communicate(timeout=120)[1]
    report, noise = strict(Path("r.json").read_text()), np.load("s.npy") - 100.01
    assert noise.std() == pytest.approx(report["noise_std"], 0.08)
    assert abs(noise.mean()) < 6 * report["noise_std"] / 64
    log = "log", "--state", "ann.key.state"
    assert cli(*log).out.endswith("spent: epsilon 2 at delta 1e-06, over 1 upload with noise\n")

    again = deployment.server(timeout=60)
    for name in CLIENTS[1:]:
        deployment.join(name, base)
    round_ = deployment.threads.submit(again.aggregate, sa.Terms.load("t.toml"), base)
    done = cli(*join, *budget)
    assert (done.status, "past this member's privacy budget" in done.err) == (1, True)
    with pytest.raises(sa.SecureAggError):
        round_.result(60)

    round_ = deployment.threads.submit(again.aggregate, sa.Terms(base, float_bound=200))
    assert cli(*join).status == 0
    round_.result(60)
    assert cli(*log).out.endswith("1 upload had no noise, and so no epsilon\n")
    spent = strict(cli(*log, "--json", "--delta", 1e-3).out)[-1]["spent"]
    expected = gaussian_epsilon(4 * report["noise_std"] * math.sqrt(3 / 4), 1, 1e-3)
    assert spent["epsilon"] == pytest.approx(expected, 0.03)
    assert (spent["uploads_with_noise"], spent["uploads_without_noise"]) == (1, 1)
    assert cli(*log, "--delta", 1).refuses("delta")
