"""Epsilon holds against a member that takes its own noise off, and against those who collude."""

import contextlib
import json
import math

import federated_language as fl
import numpy as np
import privacy_either_party as party
import pytest

import released
import secure_agg as sa
from deployment import Deployment
from noise_checks import assert_normal, gaussian_sigma
from private_rounds import carry
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.protocols.pairwise.protocol import Pairwise

release_02 = released.release_02
THREE = ("ann", "bob", "cat")
TEN = [f"site{i}" for i in range(10)]
WORDS = "noise that holds against a member"
each_kind = pytest.mark.parametrize("kind", ["arrays", "computation"])


def computed_mean(rows, **options):
    tensor = fl.FederatedType(fl.TensorType(np.float64, rows.shape[1:]), fl.CLIENTS)
    mean = fl.federated_computation(lambda x: sa.federated_secure_mean(x, **options), tensor)
    with sa.context() as context:
        return sa.Result(mean(list(rows)), context.last_report)


def carried_mean(rows, protocol="pairwise", **options):
    terms = sa.Terms(rows[0], mean=True, **options)
    policy = sa.Policy(terms=[terms])
    server = sa.ServerRound(terms, TEN[: len(rows)], protocol=protocol)
    return carry(server, lambda name: sa.ClientRound(name, lambda _: rows[0], policy=policy))


each_route = pytest.mark.parametrize("mean", [sa.secure_mean, computed_mean, carried_mean])


@each_route
@pytest.mark.parametrize(
    ("clients", "share", "honest"),
    [(3, 0.2, 2), (4, 0.2, 3), (6, 1e-12, 5), (3, 0, 3), (5, 0.2, 4)],
)
def test_the_other_members_noise_is_enough(mean, clients, share, honest):
    privacy = sa.Privacy(8, 1e-5, max_corrupt=share)
    result = mean(np.zeros((clients, 8192)), l2_bound=1, privacy=privacy)
    assert_normal(result.value, result.report.noise_std)
    left = result.report.noise_std * clients * math.sqrt(honest / clients)
    assert 1.03 < left / gaussian_sigma(8, 1e-5) < 1.1  # Rényi accounting costs 6%.
    assert 7.99 < result.report.epsilon_after(1) <= 8


def test_the_other_members_noise_is_enough_for_counts():
    privacy = sa.Privacy(1, 1e-5, sensitivity=50)
    result = sa.secure_sum(np.zeros((3, 8192), np.int64), privacy=privacy)
    assert_normal(result.value, result.report.noise_std)
    assert 1 < result.report.noise_std * math.sqrt(2 / 3) / (50 * gaussian_sigma(1, 1e-5)) < 1.1


def test_a_budget_counts_one_member_whatever_the_server_says(tmp_path):
    request = dict(sa.ServerRound(party.terms(0), THREE).requests())["ann"]
    policy = sa.Policy(epsilon=1e4, delta=1e-5)
    with pytest.raises(sa.ProtocolError, match="too little noise.* 2 honest"):
        sa.ClientRound("ann", pytest.fail, policy=policy, state=tmp_path).answer(request)


def test_a_budget_counts_one_member_of_a_sample(tmp_path):
    with Deployment(tmp_path) as four:
        files = {"roster": four.roster, "key": four.key("hub")}
        request = dict(sa.ServerRound(party.terms(0), THREE, **files).requests())["ann"]
        files["key"], policy = four.key("ann"), sa.Policy(epsilon=1e4, delta=1e-5)
        with pytest.raises(sa.ProtocolError, match="too little noise.* 2 honest"):
            sa.ClientRound("ann", pytest.fail, policy=policy, **files).answer(request)


def test_on_its_own_transport_release_02_is_too_old_only_for_other_noise(release_02, tmp_path):
    for share in (0, 0.2):
        server = sa.ServerRound(party.terms(share), THREE)
        (tmp_path / f"new {share}").write_bytes(dict(server.requests())["ann"])
    same, other = json.loads(release_02.run(party.__file__, "carrier", tmp_path))
    assert same is True
    assert f"too old for the option '{WORDS}" in other
    assert party.carried("ann").answer((tmp_path / "old 0").read_bytes())
    with pytest.raises(sa.ProtocolError, match=f"server's secure-agg is too old for {WORDS}"):
        party.carried("ann").answer((tmp_path / "old 0.2").read_bytes())


def test_a_need_of_a_later_release_is_named(monkeypatch):
    monkeypatch.setattr("secure_agg_crypto.rounds.arrays.ArrayProgram.needs", {"a novelty": 99})
    request = dict(sa.ServerRound(party.terms(0), THREE).requests())["ann"]
    with pytest.raises(sa.ProtocolError, match="this member is too old for a novelty"):
        party.carried("ann").answer(request)


@each_kind
def test_a_member_of_release_02_is_too_old_only_for_other_noise(kind, release_02, tmp_path):
    with Deployment(tmp_path) as four:
        server = four.server(timeout=60)
        for name in THREE:
            four.threads.submit(party.take_part, four.client(name), kind)
        where = kind, four.roster, four.key("dan"), four.address
        old = four.threads.submit(release_02.run, party.__file__, "member", *where)
        assert party.serve(server, kind, 0) == pytest.approx(party.VALUE, abs=0.05)
        refusal = party.attempt(party.serve, server, kind, 0.2)
        assert f"dan: its secure-agg is too old for {WORDS}; upgrade" in refusal
        for _ in range(3):  # A sample is drawn from the others.
            assert party.serve(server, kind, 0.2, clients=3) == pytest.approx(party.VALUE, abs=0.05)
        server.close()
        assert json.loads(old.result()) == [True]


@each_kind
def test_a_server_of_release_02_is_too_old_only_for_other_noise(kind, release_02, tmp_path):
    with Deployment(tmp_path, THREE) as three:
        runs = [
            three.threads.submit(party.take_part, three.client(name, timeout=120), kind)
            for name in THREE
        ]
        where = kind, three.roster, three.key("hub"), three.address
        same, other = json.loads(release_02.run(party.__file__, "server", *where))
        assert same == pytest.approx(party.VALUE, abs=0.05)
        assert f"server's secure-agg is too old for {WORDS}" in other
        assert any(WORDS in str(run.exception()) for run in runs)


@each_route
@pytest.mark.parametrize(("share", "threshold"), [(0.2, 6), (0.6, 8), (0.8, 10), (0.9, 10)])
def test_the_threshold_is_above_those_who_may_collude(mean, share, threshold, monkeypatch):
    thresholds, server = [], Pairwise.server
    monkeypatch.setattr(
        Pairwise, "server", lambda own, *x: thresholds.append(own.threshold) or server(own, *x)
    )
    privacy = sa.Privacy(8, 1e-5, max_dropout=0.05, max_corrupt=share)
    assert len(mean(np.zeros((10, 2)), l2_bound=1, privacy=privacy).report.included) == 10
    assert thresholds == [threshold]


def test_a_threshold_that_those_who_collude_can_reach_is_refused():
    options = {"l2_bound": 1, "privacy": sa.Privacy(8, 1e-5, max_corrupt=0.6)}
    with pytest.raises(sa.InputError, match="6 of 10 clients.* threshold of 6"):
        sa.secure_mean(np.zeros((10, 2)), protocol=sa.Pairwise(threshold=6), **options)


def test_between_machines_the_server_raises_its_allowance_and_a_budget_insists(
    tmp_path, monkeypatch
):
    names, terms = [*THREE, "dan", "eve"], party.terms(0.6)
    with Deployment(tmp_path, names) as five:
        server, policy = five.server(timeout=60), sa.Policy(epsilon=1e5, delta=1e-5)
        for name in names:
            five.threads.submit(five.client(name, policy=policy).run, lambda _: party.VALUE)
        assert len(server.aggregate(terms).report.included) == 5
        with contextlib.closing(RoundRecord(tmp_path / "hub.key.state")) as record:
            settings = Entries(record).entries()[0].protocol[2]
        assert (settings["max_corrupt"], settings["threshold"]) == (0.6, 5)
        monkeypatch.setattr(Pairwise, "withstanding", lambda own, *_: own)
        assert "does not withstand the 3 corrupt" in party.attempt(server.aggregate, terms)
