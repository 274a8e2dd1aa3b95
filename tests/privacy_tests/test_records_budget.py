"""A member's own account of sampled rounds, and the files that hold them."""

import contextlib
import json
import math
import shutil
import sqlite3

import numpy as np
import pytest

import secure_agg as sa
from private_rounds import carry
from sampled_rounds import NOBODY, conversion, curator_epsilon, divergence, terms
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.terms.fingerprints import fingerprint
from support import ROOT

THREE = ("ann", "bob", "cat")
LIKE = np.zeros(4)
PAST = "past this member's privacy budget"
STORED = ROOT / "tests/fixtures/sampled"
STORED_TERMS = terms({"w": np.zeros((2, 3), np.float32), "b": 0.0}, 0.05, 2, rounds=2)


def run(plan, folder, epsilon=2, *, approved=None, saved=False, value=NOBODY):
    """Only ann has a budget, and each round starts it anew from its folder."""

    def member(name, **options):
        policy = sa.Policy(terms=[plan])
        if name == "ann":
            policy = sa.Policy(terms=approved, epsilon=epsilon, delta=1e-5)
            options["state"] = folder
        return sa.ClientRound(name, lambda _: value, policy=policy, **options)

    return carry(sa.ServerRound(plan, THREE), member, saved=saved).report


def refuse(words, *arguments, **options):
    with pytest.raises(sa.ProtocolError, match=words):
        run(*arguments, value=sa.Records(10**4, pytest.fail), **options)


def sql(folder, statement, *parameters):
    with contextlib.closing(sqlite3.connect(folder / "rounds.sqlite")) as db, db:
        return db.execute(statement, parameters).fetchall()


def spent(cli, folder):
    return json.loads(cli("log", "--state", folder, "--json").out)[-1]["spent"]


def multiplier(folder):
    """Of the first cost, with two of the three clients honest."""
    cost = json.loads(sql(folder, "SELECT noise FROM spending")[0][0])
    return math.sqrt(2 * cost["variance"] - 9) / cost["l2"]


@pytest.mark.parametrize("saved", [False, True], ids=["running", "saved"])
def test_the_budget_lasts_for_its_steps_across_restarts(saved, tmp_path, cli):
    plan = terms(LIKE, 0.3, 2, rounds=3)
    for steps in (1, 2, 3):
        report = run(plan, tmp_path, saved=saved)
        assert spent(cli, tmp_path)["epsilon"] == pytest.approx(report.epsilon_after(steps))
    refuse(PAST, plan, tmp_path)
    assert 1.97 < curator_epsilon(0.3, report.noise_std * math.sqrt(2 / 3), 3) <= 2


def test_a_long_plan_is_refused_at_the_right_step(tmp_path, cli):
    plan = terms(LIKE, 0.01, curator_epsilon(0.01, 1, 1000), rounds=1000)
    run(plan, tmp_path, 3)
    steps = int((3 - conversion(7)) / divergence(0.01, multiplier(tmp_path), 7))
    assert int((3 - conversion(7)) / divergence(0.01, 1, 7)) == 2185 <= steps < 2190
    assert spent(cli, tmp_path)["budget_order"] == 7
    numbers = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    sql(tmp_path, f"{numbers} INSERT INTO spending SELECT entry, noise FROM spending, n", steps - 2)
    run(plan, tmp_path, 3)
    refuse(PAST, plan, tmp_path, 3)


def test_sampled_and_skellam_rounds_add_up(tmp_path, cli):
    sampled = terms(LIKE, 0.3, 2, rounds=4)
    whole = sa.Terms(LIKE, l2_bound=1, privacy=sa.Privacy(2, 1e-5, rounds=2))
    run(sampled, tmp_path)
    variance = run(whole, tmp_path, value=LIKE).noise_std ** 2 * 2 / 3
    shown = spent(cli, tmp_path)
    order = shown["budget_order"]
    step, other = divergence(0.3, multiplier(tmp_path), order), order / (2 * variance)
    assert shown["budget_epsilon"] == pytest.approx(step + other + conversion(order), 1e-3)
    for _ in range(int((2 - shown["budget_epsilon"]) / step)):
        run(sampled, tmp_path)
    refuse(PAST, sampled, tmp_path)
    refuse(PAST, whole, tmp_path)


def test_a_server_cannot_change_an_approved_rate(tmp_path):
    approved = [terms(LIKE, 0.3, 2)]
    for rate in (0.03, 1, None):
        refuse("not approved.*sampling_rate", terms(LIKE, rate, 2), tmp_path, approved=approved)
    assert run(approved[0], tmp_path, approved=approved).included == THREE


def test_a_server_that_understates_the_rate_gets_the_smaller_sample(tmp_path):
    def values(indices):
        taken.extend(indices)
        return np.zeros((len(indices), 4))

    taken = []
    run(terms(LIKE, 0.001, 2), tmp_path, value=sa.Records(10**5, values))
    assert 190 < len(taken) < 420  # Three clients take 100 each, on average.
    ((cost,),) = sql(tmp_path, "SELECT noise FROM spending")
    assert json.loads(cost)["sampling_rate"] == 0.001


def test_a_member_counts_one_corrupt_client_whatever_the_server_says(tmp_path):
    refuse("too little noise.* 2 honest", terms(LIKE, 0.3, 2, max_corrupt=0), tmp_path)


@pytest.fixture
def stored(tmp_path):
    """One of the two steps of `STORED_TERMS`, under a budget of 2."""
    return shutil.copytree(STORED, tmp_path / "stored")


def test_a_stored_cost_still_counts(stored, cli):
    expected = curator_epsilon(0.05, multiplier(stored), 1)
    assert spent(cli, stored)["epsilon"] == pytest.approx(expected)
    run(sa.Terms.load(stored / "gradients.toml"), stored)
    refuse(PAST, STORED_TERMS, stored)


def test_stored_terms_keep_their_file_fingerprint_and_encoding(tmp_path):
    loaded = sa.Terms.load(STORED / "gradients.toml")
    assert loaded == STORED_TERMS != terms(loaded.like, 0.06, 2, rounds=2)
    STORED_TERMS.save(tmp_path / "anew.toml")
    assert (tmp_path / "anew.toml").read_text() == (STORED / "gradients.toml").read_text()
    assert fingerprint(loaded) == "b35a 834b 2e6f 604e 4ee1 b3ee 4dcb d5d4 3846 cc64"
    assert ArrayEncoding(loaded, 3).digest.hex() == (
        "e744ed04941d13d25969a335ef7915d000ac4a93613f1edc8fb262cddbf7b9ad"
    )


DAMAGE = [{"sampling_rate": x} for x in (0, -0.05, 1.5, None, "0.05", True, math.nan, math.inf)]
DAMAGE += [{"variance": 4}, {"l2": 0}, {"mechanism": "skellam"}, {"extra": 1}]


@pytest.mark.parametrize("damage", DAMAGE, ids=str)
def test_a_damaged_cost_is_an_error(damage, stored):
    ((cost,),) = sql(stored, "SELECT noise FROM spending")
    sql(stored, "UPDATE spending SET noise = ?", json.dumps(json.loads(cost) | damage))
    with pytest.raises(sa.InputError, match="round record .* is damaged"):
        run(STORED_TERMS, stored, value=sa.Records(10**4, pytest.fail))
