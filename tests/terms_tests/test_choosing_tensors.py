"""A server chooses `exclude` and what is outside the norm. Neither gets it past a member."""

import collections

import numpy as np
import pytest

import secure_agg as sa
from secure_agg_crypto.structure import number_lists

NAMES = ["ann", "bob", "cat"]


def refuses(deployment, terms, value):
    """Whether a member with no policy does, beside three that approved the terms."""
    server = deployment.server(timeout=60)
    clients = [deployment.client(name, policy=sa.Policy(terms=[terms])) for name in NAMES]
    for client in [*clients, deployment.client("dan")]:
        run = deployment.threads.submit(client.run, lambda _: value, rounds=1)
    dropped = server.aggregate(terms).report.dropped
    assert bool(dropped) == ("more than half" in str(run.exception()))
    return bool(dropped)


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize(("scaled", "refused"), [(76, True), (75, False), (1, False)])
def test_scaling_is_judged_against_the_whole_input(deployment, scaled, refused, clip):
    value = {"in": np.ones(scaled), "out": np.ones(150 - scaled)}
    terms = sa.Terms(value, l2_bound=0.1, float_bound={"out": 2}, clip=clip)
    assert refuses(deployment, terms, value) == refused


@pytest.mark.parametrize(("clipped", "l2_bound"), [(99, 100), (30, 0.1)])
def test_clipping_outside_the_norm_counts_too(deployment, clipped, l2_bound):
    value = {"in": np.ones(51), "out": np.where(np.arange(99) < clipped, 1.0, 0.0)}
    terms = sa.Terms(value, l2_bound=l2_bound, float_bound={"out": 0.1}, clip=True)
    assert refuses(deployment, terms, value)


def test_a_server_cannot_search_a_members_keys_with_patterns(deployment):
    server, value = deployment.server(), {"n": 1, "has_flu": 1}
    for name in NAMES:
        deployment.join(name, {"n": 1}, rounds=3)
    member = deployment.client("dan", max_bound_sets=2)
    run = deployment.threads.submit(member.run, lambda _: value, rounds=3)
    totals = [server.sum({"n": 0}, exclude=[x]).value["n"] for x in ("h*", "ha*", "has*")]
    assert totals == [4, 4, 3]
    assert "sets of bounds" in str(run.exception())


@pytest.mark.parametrize("keys", [range(101), [10**5000]], ids=["many", "unprintable"])
def test_under_privacy_exclude_makes_no_tally_unfit(keys, monkeypatch):
    monkeypatch.setattr(number_lists, "MAX_TENSORS", 100)
    tallies = [collections.Counter(own) for own in (["a"], keys, [], ["a"], ["x"])]
    options = {"privacy": sa.Privacy(1, 1e-6, sensitivity=1), "exclude": ["x"]}
    assert len(sa.secure_sum(tallies, like={"a": 0}, **options).report.included) == 5
