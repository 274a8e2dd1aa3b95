"""`--sampling-rate`: plans, terms, and servers whose members give Records from Python."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS
from secure_agg._cli import options
from support import COMMAND

PLAN = "--sampling-rate", 0.25, "--l2-bound", 1, "--epsilon", 2, "--delta", 1e-5, "--rounds", 9
SIMULATE = "simulate", "--clients", 5, "--values", 20
RECORDS = sa.Records(4000, lambda indices: np.outer(np.ones(len(indices)), np.eye(1, 2000) * 3))


def own(name):
    return "--roster", "roster.toml", "--key", f"{name}.key"


def sampled_epsilon(rate, multiplier, rounds, delta):
    """Mironov, Talwar and Zhang's binomial sum."""

    def loss(a):
        terms = [
            math.log(math.comb(a, k) * (1 - rate) ** (a - k) * rate**k)
            + k * (k - 1) / (2 * multiplier**2)
            for k in range(a + 1)
        ]
        divergence = np.logaddexp.reduce(terms) / (a - 1)
        return rounds * divergence + math.log(1 - 1 / a) - math.log(delta * a) / (a - 1)

    return min(map(loss, range(2, 100)))


def check_result(path, report):
    """A quarter of 16,000 records, each scaled down to 1 in its first value."""
    total, report = np.load(path), json.loads(Path(report).read_text())
    assert total[0] == pytest.approx(4000, abs=400)
    assert total[1:].std() == pytest.approx(report["noise_std"], 0.1)
    assert report["noise_stds"] == {"value": report["noise_std"]}
    return report


@pytest.fixture
def terms(cli):
    np.save("own.npy", np.zeros(2000))
    shown = cli("terms", "--like", "own.npy", "--name", "May", *PLAN, "--out", "t.toml").out
    assert "over 9 rounds, sampling_rate=0.25 of records" in shown
    privacy = sa.Privacy(2, 1e-5, rounds=9, sampling_rate=0.25)
    made = sa.Terms(np.zeros(2000), name="May", l2_bound=1, privacy=privacy)
    assert sa.Terms.load("t.toml") == made
    return made


@pytest.mark.parametrize(("more", "included", "honest"), [("", 5, 4), ("--dropout 0.2", 4, 3)])
def test_simulate_shows_a_plan(cli, more, included, honest):
    allowance = ["--max-dropout", 0.2] if more else []
    command = *SIMULATE, *PLAN, "--l2-bound", 3, "--records", 80, *more.split(), *allowance
    found = json.loads(cli(*command, "--json").out)
    multiplier = found["noise_std"] * math.sqrt(honest / included) / 3
    assert found["noise_multiplier"] == pytest.approx(multiplier, 0.01)
    for key, rounds in [("epsilon", 1), ("total_epsilon", 9)]:
        assert found[key] == pytest.approx(sampled_epsilon(0.25, multiplier, rounds, 1e-5), 0.02)
    assert 1.98 < found["total_epsilon"] <= 2
    assert found["expected_batch"] == 20 * included
    assert found["mean_noise_std"] == pytest.approx(found["noise_std"] / (20 * included))
    assert found["max_error"] is found["rms_error"] is None
    shown = cli(*command).out
    assert f"expected batch: {20 * included} records" in shown
    assert f"the noise of {honest} of 5 clients" in shown
    assert "error" not in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--sampling-rate", 0.1], "--sampling-rate needs --epsilon and --delta"),
        (["--sampling-rate", 0.1, "--epsilon", 1, "--delta", 1e-5], "needs --l2-bound"),
        ([*PLAN, "--sampling-rate", 5], "--sampling-rate is a chance"),
        ([*PLAN, "--sampling-rate", 0], "--sampling-rate must"),
        ([*PLAN, "--mean"], "--mean cannot go with --sampling-rate"),
        ([*PLAN, "--bits", 16], "--bits cannot go with --sampling-rate"),
        ([*PLAN, "--sensitivity", 1], "--sampling-rate cannot go with --sensitivity"),
    ],
)
def test_bad_plans(cli, terms, arguments, words):
    assert cli(*SIMULATE, *arguments).refuses(words)
    assert cli("terms", "--like", "own.npy", *arguments).refuses(words)


def test_records_need_a_rate_and_a_count(cli):
    assert cli(*SIMULATE, "--records", 5).refuses("--records needs --sampling-rate")
    for count in (0, 2**28 + 1):
        assert cli(*SIMULATE, *PLAN, "--records", count).refuses("--records")


def test_a_file_is_refused_before_a_key_or_a_record_is_opened(cli, deployment, terms, monkeypatch):
    monkeypatch.setattr(options, "passphrase_for", lambda _: pytest.fail("a key was opened"))
    assert cli("sum", *["own.npy"] * 3, *PLAN).refuses("--sampling-rate", "sa.Records")
    for command in (
        ["check"],
        ["join", *own("ann"), "--connect", deployment.address],
        ["submit", *own("ann"), "--to", f"http://{deployment.address}"],
        ["submit", *own("ann"), "--out", "ann.sub"],
    ):
        done = cli(*command, "--terms", "t.toml", "own.npy")
        assert done.refuses("t.toml", "sampling_rate", "sa.Records")
    assert not list(Path().glob("ann.*.state")) + list(Path().glob("*.sub"))


def test_join_sends_nothing_to_a_server_that_asks_for_records(cli, deployment, terms):
    server = deployment.server(timeout=60)
    for name in CLIENTS[1:]:
        deployment.join(name, RECORDS)
    round_ = deployment.threads.submit(server.aggregate, terms)
    done = cli("join", *own("ann"), "--connect", deployment.address, "own.npy")
    assert (done.status, "sampling_rate" in done.err, "sa.Records" in done.err) == (2, True, True)
    assert "upload" not in cli("log", "--state", "ann.key.state").out
    deployment.join("ann", RECORDS)
    assert round_.result(60).report.included == tuple(CLIENTS)


def test_serve_sums_records_and_log_counts_them_beside_counts(cli, deployment, terms):
    counts = sa.Terms(0, name="n", max_input=9, privacy=sa.Privacy(1, 1e-5, sensitivity=1))
    files = {"roster": "roster.toml", "key": "ann.key"}
    helper = deployment.command("aggregator", "agg", "--state", "agg.state")
    runs = [deployment.join(name, RECORDS) for name in CLIENTS]
    serve = "serve", *own("hub"), "--listen", deployment.address, "--protocol", "two-server"
    done = cli(*serve, "--like", "own.npy", *PLAN, "--out", "s.npy", "--report", "r.json")
    assert (done.status, helper.wait(60)) == (0, 0), done.err
    assert all(run.result(60)[0].included for run in runs)
    report = check_result("s.npy", "r.json")

    def spent():
        return json.loads(cli("log", "--state", "ann.key.state", "--json").out)[-1]["spent"]

    assert spent()["epsilon"] == pytest.approx(report["epsilon"])
    sa.submit(counts, 3, **files, policy=sa.Policy(terms=[counts]))
    assert max(report["epsilon"], 1) < spent()["epsilon"] < report["epsilon"] + 1
    shown = cli("log", "--state", "ann.key.state").out
    assert ("sampling_rate=0.25" in shown, "sensitivity=1.0" in shown) == (True, True)
    assert shown.endswith("over 2 uploads with noise\n")


def test_a_collection_of_records_is_released_and_fetched(cli, deployment, terms):
    for name in CLIENTS:
        made = sa.submit(terms, RECORDS, roster="roster.toml", key=f"{name}.key")
        Path(f"{name}.sub").write_bytes(made)
    collect = "collect", *own("hub"), "--terms", "t.toml", "--out", "s.npy"
    assert cli(*collect, *(f"{name}.sub" for name in CLIENTS)).status == 4
    release = "release", *own("agg"), "--terms", "t.toml", "--out", "reply", "s.npy.request"
    assert cli(*release).status == 0
    assert "for 9 rounds" in cli(*collect, "reply", "--report", "r.json").err
    check_result("s.npy", "r.json")
    deployment.spawn(*COMMAND, *collect, "--listen", deployment.address, "--share-result")
    fetch = "--terms", "t.toml", "--from", f"http://{deployment.address}", "--out", "mine.npy"
    assert cli("result", *own("ann"), *fetch, "--timeout", 60).status == 0
    assert np.array_equal(np.load("mine.npy"), np.load("s.npy"))
