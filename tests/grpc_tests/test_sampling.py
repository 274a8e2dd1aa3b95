"""Rounds over some of a roster's clients, and clients that sit out or come back."""

import collections
import itertools

import federated_language as fl
import numpy as np
import pytest

import released
import secure_agg as sa
from deployment import Deployment

release, release_02 = released.release, released.release_02
VALUES = {"ann": 1, "bob": 2, "cat": 4, "dan": 8, "eve": 16}
NAMES = tuple(VALUES)
TERMS = sa.Terms(0, max_input=16)
RELEASED_MEMBERS = """
import sys
from concurrent.futures import ThreadPoolExecutor
import secure_agg as sa

with ThreadPoolExecutor() as threads:
    aggregator = threads.submit(sa.Aggregator("roster.toml", "agg.key", sys.argv[1]).run)
    outcomes = sa.Client("roster.toml", "ann.key", sys.argv[1]).run(lambda _: 1)
    aggregator.result()
print([outcome.included for outcome in outcomes])
"""


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def total(values):
    return fl.federated_secure_sum(values, 16)


@pytest.fixture
def five(tmp_path):
    with Deployment(tmp_path, NAMES) as made:
        made.calls = collections.Counter()
        yield made


def join(five, names, rests=lambda name, call: False, computing=False):
    """Clients whose calls are counted. Returns each one's outcomes, as a future."""

    def start(name):
        def value(_=None):
            five.calls[name] += 1
            return None if rests(name, five.calls[name]) else VALUES[name]

        client = five.client(name, policy=sa.Policy(terms=[TERMS]))
        if computing:
            return five.threads.submit(client.run_computations, value, sa.computation_digest(total))
        return five.threads.submit(client.run, value)

    return {name: start(name) for name in names}


def members(result):
    assert result.value == sum(VALUES[name] for name in result.report.included)
    return result.report.included


@pytest.mark.parametrize("computing", [False, True], ids=["arrays", "computation"])
@pytest.mark.parametrize("protocol", ["pairwise", "two-server", sa.Paillier(2048)], ids=str)
def test_three_of_five_by_name_and_by_number(five, protocol, computing):
    server = five.server(protocol=protocol)
    five.aggregator()
    runs = join(five, NAMES, computing=computing)
    results = [
        server.run(total, None, clients=x) if computing else server.aggregate(TERMS, clients=x)
        for x in (["eve", "bob", "dan"], 3, None)
    ]
    named, drawn, everyone = cohorts = [members(result) for result in results]
    assert (named, len(drawn), everyone) == (("bob", "dan", "eve"), 3, NAMES)
    assert [result.report.dropped for result in results] == [()] * 3
    assert five.calls == collections.Counter(itertools.chain(*cohorts))
    assert all(sum(f"{name} joined" in line for line in five.log.lines) == 1 for name in NAMES)
    server.close()
    for name, run in runs.items():
        invited = [(number, x) for number, x in enumerate(cohorts, 1) if name in x]
        assert [(outcome.round, outcome.contributors) for outcome in run.result()] == invited


def test_absent_members_outside_the_cohort_are_not_awaited(five):
    server = five.server()  # With no timeout, a wait for ann or cat would never end.
    drawn = five.threads.submit(server.sum, like=0, max_input=16, clients=3)
    five.log.wait_for("waiting for 3 clients to draw from")
    join(five, present := ("bob", "dan", "eve"))
    assert members(drawn.result()) == present
    assert members(server.aggregate(TERMS, clients=iter(present), require_all=True)) == present


def test_draws_reach_every_client(five):
    server = five.server()
    join(five, NAMES)
    five.log.wait_for("joined", 5)
    for _ in range(40):  # A fair draw misses one of five with a chance under 10^-15.
        assert len(members(server.aggregate(TERMS, clients=3))) == 3
        if five.calls.keys() == set(NAMES):
            break
    assert five.calls.keys() == set(NAMES)


def test_a_draw_ends_at_the_deadline_or_when_the_server_closes(five):
    server = five.server(timeout=0.2)
    with server, pytest.raises(sa.TooFewClientsError, match="only 0 of 5 .* to draw from, and 3"):
        server.aggregate(TERMS, clients=3)
    server = five.server()
    drawn = five.threads.submit(server.aggregate, TERMS, clients=4)
    five.log.wait_for("waiting for 4 clients")
    server.close()
    with pytest.raises(sa.ProtocolError, match="cancelled"):
        drawn.result()


def test_a_bad_cohort_is_refused_before_anyone_is_awaited(five):
    server = five.server(protocol=sa.Pairwise(min_clients=4))
    for clients, message in [
        (2, "a cohort of 2 is too small, and 3 would do.*min_clients is 3"),
        (["ann", "bob"], "a cohort of 2 is too small, and 3 would do"),
        (3, r"at least 4 clients \(min_clients\), found 3"),
        (NAMES[:3], r"at least 4 clients \(min_clients\), found 3"),
        ([], "a cohort of 0 is too small"),
        (6, "from 1 to 5, found 6"),
        (0.6, "whole number"),
        (True, "whole number"),
        ("ann", "a list of the clients' names"),
        ([0, 1, 2], "name"),
        (["ann", "bob", "zoe"], "no client named 'zoe'"),
    ]:
        with pytest.raises(sa.InputError, match=message):
            server.aggregate(TERMS, clients=clients)


@pytest.mark.parametrize("computing", [False, True], ids=["callback", "loader"])
@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
def test_none_sits_one_round_out(five, protocol, computing):
    server = five.server(protocol=protocol)
    five.aggregator()
    runs = join(five, NAMES, lambda name, call: name == "cat" and call < 3, computing)
    ask = server.run if computing else server.aggregate
    what = total if computing else TERMS
    partial = ask(what, None, clients=NAMES[1:])
    assert members(partial) == ("bob", "dan", "eve")
    assert "it sat this round out" in partial.report.reasons["cat"]
    with pytest.raises(sa.TooFewClientsError, match="only 4 of 5"):
        ask(what, None, require_all=True)
    assert members(ask(what, None)) == NAMES
    server.close()
    assert [outcome.included for outcome in runs["cat"].result()] == [False, False, True]


def refuse_as_ann(five):
    client = five.client("ann", policy=sa.Policy(terms=[]))
    with pytest.raises(sa.ProtocolError, match="not approved"):
        client.run(lambda _: 1)


def test_a_member_that_declined_is_heard_while_others_are_awaited(five):
    result = five.threads.submit(five.server().aggregate, TERMS, clients=NAMES[:4])
    refuse_as_ann(five)
    five.log.wait_for("going on without ann unless it returns: it declined")
    join(five, NAMES[:3])
    five.log.wait_for("taking part", 3)
    join(five, ["dan"])
    assert members(result.result()) == NAMES[:4]


def test_a_member_that_declined_is_not_awaited(five):
    result = five.threads.submit(five.server(timeout=3600).aggregate, TERMS, clients=NAMES[:4])
    refuse_as_ann(five)
    join(five, NAMES[1:4])
    assert members(result.result()) == NAMES[1:4]
    assert "not approved" in result.result().report.reasons["ann"]


def test_members_of_02_take_part_in_a_sample(five, release_02):
    (five.folder / "old.py").write_text(RELEASED_MEMBERS)
    with five.server(protocol="two-server") as server:
        old = five.threads.submit(release_02.run, "old.py", five.address, cwd=five.folder)
        join(five, NAMES[1:4])
        assert members(server.aggregate(TERMS, clients=NAMES[:3])) == NAMES[:3]
    assert old.result() == "[True]\n"


def test_released_members_are_too_old_for_a_sample_and_stay(five, release):
    (five.folder / "old.py").write_text(RELEASED_MEMBERS)
    server = five.server(protocol="two-server")
    old = five.enter_context(release.start("old.py", five.address, cwd=five.folder))
    five.callback(old.kill)
    join(five, NAMES[1:4])
    five.log.wait_for("joined", 5)
    with pytest.raises(sa.TooFewClientsError) as caught:
        server.aggregate(TERMS, clients=NAMES[:3])
    assert "ann: its secure-agg is too old for a sampled cohort" in caught.value.__notes__[0]
    with pytest.raises(sa.ProtocolError, match="aggregator failed.*too old for a sampled cohort"):
        server.aggregate(TERMS, clients=3)
    assert five.calls.keys() == set(NAMES[1:4])
    drawn = five.threads.submit(server.aggregate, TERMS, clients=4)
    five.log.wait_for("3 are here. secure-agg is too old for a sampled cohort at ann")
    join(five, ["eve"])
    with pytest.raises(sa.ProtocolError, match="aggregator failed"):
        drawn.result()
    assert members(server.aggregate(TERMS)) == NAMES
    server.close()
    assert old.communicate(timeout=60)[0] == "[True]\n"
