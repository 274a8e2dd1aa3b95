"""All or nothing between machines: samples, budgets, old members, and a server that asks twice."""

import contextlib
import json

import federated_language as fl
import numpy as np
import pytest
from test_lying_server import STEP, Script, opening, play

import released
import secure_agg as sa
from deployment import CLIENTS
from secure_agg._grpc.packets import Packet
from secure_agg_crypto.protocols import envelopes

each_release, release_02 = released.each_release, released.release_02
AON = "all-or-nothing"
VALUES = {"ann": 1, "bob": 2, "cat": 4, "dan": 8}
TERMS = sa.Terms(0, max_input=8)


def test_everyone_and_samples(deployment):
    server = deployment.server(protocol=AON, timeout=60)
    for name, value in VALUES.items():
        deployment.join(name, value)
    assert server.aggregate(TERMS).value == 15
    assert server.aggregate(TERMS, clients=["ann", "cat", "dan"]).value == 13
    drawn = server.aggregate(TERMS, clients=3)
    assert len(drawn.report.included) == 3
    assert drawn.value == sum(VALUES[name] for name in drawn.report.included)


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def in_two_steps(x):
    first = fl.federated_secure_sum(x, 999)
    return fl.federated_secure_sum(x * fl.federated_broadcast(first), 999)


def test_a_computation_in_two_steps(deployment):
    server, digest = (
        deployment.server(protocol=AON, timeout=60),
        sa.computation_digest(in_two_steps),
    )
    for name, value in VALUES.items():
        deployment.threads.submit(deployment.client(name).run_computations, value, digest)
    result = server.run(in_two_steps, None)
    assert (result.value, result.report.protocol_runs) == (225, 2)


def test_a_budget_is_spent_only_by_a_round_that_everyone_is_in(deployment):
    terms = sa.Terms(np.zeros(2000, int), max_input=8, privacy=sa.Privacy(1, 1e-6, sensitivity=1))
    policy = sa.Policy(terms=[terms], epsilon=1.2, delta=1e-6)
    server = deployment.server(protocol=AON, timeout=60)
    for name, value in VALUES.items():
        own = np.full(2000, value)
        inputs = iter([None if name == "dan" else own, own, own])
        client = deployment.client(name, policy=policy)
        deployment.threads.submit(client.run, lambda _, inputs=inputs: next(inputs))
    with pytest.raises(sa.TooFewClientsError, match="sat this round out"):
        server.aggregate(terms)
    noisy = server.aggregate(terms).value
    assert abs(noisy.mean() - 15) < 1 < noisy.std()
    with pytest.raises(sa.TooFewClientsError, match="privacy"):
        server.aggregate(terms)


OLD_MEMBER = """
import sys
import secure_agg as sa

def value(_):
    print("asked")
    return 1

sa.Client("roster.toml", "ann.key", sys.argv[1]).run(value)
"""


def test_a_released_member_is_named_and_never_drawn(deployment, each_release, tmp_path):
    (script := tmp_path / "old.py").write_text(OLD_MEMBER)
    server = deployment.server(protocol=AON, timeout=100)
    old = deployment.threads.submit(each_release.run, script, server.address, cwd=tmp_path)
    for name in CLIENTS[1:]:
        deployment.join(name, VALUES[name])
    with pytest.raises(sa.TooFewClientsError, match=f"ann: .* too old for the {AON} protocol"):
        server.aggregate(TERMS)
    assert [server.aggregate(TERMS, clients=3).value for _ in range(6)] == [14] * 6
    server.close()
    assert old.result() == ""


def test_a_client_of_release_0_2_refuses_a_carried_round(deployment, release_02, tmp_path):
    own = {"roster": deployment.roster, "key": deployment.key("hub")}
    request = dict(sa.ServerRound(TERMS, CLIENTS, protocol=AON, **own).requests())["ann"]
    (script := tmp_path / "old.py").write_text(
        "import secure_agg as sa\n"
        "client = sa.ClientRound('ann', print, roster='roster.toml', key='ann.key')\n"
        f"client.answer({request!r})"
    )
    with pytest.raises(AssertionError, match=f"unknown protocol '{AON}'"):
        release_02.run(script, cwd=tmp_path)


OPENING = json.dumps([AON, 1, {"min_clients": 4}])


def collect(script):
    context = script.client._loop._round.side._role._context
    return Packet.of(envelopes.write(context, collect={}).header, b"", request={}, ticket=b"t")


@pytest.mark.parametrize(
    "again",
    [
        [collect],
        [STEP, collect],
        [opening(OPENING), STEP, collect],
        [opening(OPENING, number=2), opening(OPENING), STEP],
    ],
    ids=["the request", "the step", "the round", "after another round"],
)
def test_a_server_that_asks_again_gets_one_upload(deployment, monkeypatch, again):
    uploads = []

    def look(script, request, reply):
        uploads.extend(payload for payload in reply.buffers[1:] if len(payload))

    monkeypatch.setattr(Script, "reply", look)
    with contextlib.suppress(sa.ProtocolError):
        play(deployment, opening(OPENING), STEP, collect, *again)
    assert len(uploads) == 1


def test_a_restarted_client_declines_the_round_of_its_upload(deployment):
    play(deployment, opening(OPENING), STEP, collect)
    (reply,) = play(deployment, opening(OPENING))
    assert reply.frame.declined == "it has already answered this round"
