"""Samples of a roster and clients that sit out, over a transport that the test carries."""

import dataclasses
import json
import re

import pytest

import secure_agg as sa
from carrier import KINDS, NAMES, TERMS, VALUES, Parties, is_sum_of, make_keys
from deployment import Deployment
from secure_agg_crypto.identity.roster import Roster

WITH_ROSTER = list(KINDS)[1:]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_keys(tmp_path_factory.mktemp("keys"))


def sampled(parties, names, **options):
    options.setdefault("protocol", KINDS[parties.kind])
    return sa.ServerRound(TERMS, names, **parties.identity("hub"), **options)


def set_floors(folder, **floors):
    roster = Roster.load(folder / "roster.toml")
    changed = dataclasses.replace(roster, floors=dataclasses.replace(roster.floors, **floors))
    (folder / "roster.toml").write_text(changed.to_toml())


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("kind", WITH_ROSTER)
def test_a_sample_is_summed_and_the_others_are_asked_nothing(kind, restart, keys):
    parties = Parties(kind, keys, restart=restart)
    result = parties.finish(sampled(parties, ["fay", "bob", "dan"]))
    assert is_sum_of(result, ["bob", "dan", "fay"])
    assert result.report.dropped == ()
    assert parties.asked.keys() - {"agg"} == parties.calls.keys() == {"bob", "dan", "fay"}


def test_a_bad_reply_in_a_sample_is_blamed_on_its_sender(keys):
    parties = Parties("pairwise", keys)
    server = sampled(parties, ["bob", "dan", "eve", "fay"])
    server.receive("dan", parties.answer("dan", dict(server.requests())["dan"])[:-1])
    result = parties.finish(server)
    assert is_sum_of(result, ["bob", "eve", "fay"])
    assert "the box from client dan does not open" in result.report.reasons["dan"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("kind", list(KINDS)[:3])
def test_a_client_sits_out_and_is_in_the_next_round(kind, restart, keys):
    parties = Parties(kind, keys, restart=restart)
    parties.value = lambda name, resting: None if name == resting else VALUES[name]
    result = parties.finish(parties.server(broadcast="cat"))
    assert is_sum_of(result, [name for name in NAMES if name != "cat"])
    assert result.report.reasons == {"cat": "it sat this round out"}
    assert is_sum_of(parties.finish())


@pytest.mark.parametrize(
    ("floors", "names", "message"),
    [
        ({}, NAMES[:2], "of 2 is too small, and 3 would do: in the roster, min_clients is 3 and"),
        ({"min_clients": 5}, NAMES[:4], "and 5 would do: in the roster, min_clients is 5$"),
        ({"threshold": 4}, NAMES[:3], "and 4 would do: in the roster, threshold is 4$"),
        ({"max_corrupt": 0.5}, NAMES[:4], "and 5 would do: .* 3 of its 6 .*max_corrupt=0.333 "),
        (
            {"max_corrupt": 0},
            NAMES[:1],
            "and 3 would do: in the roster, min_clients is 3 and threshold is 2$",
        ),
        ({}, ["ann", "bob", "zoe"], "no client named 'zoe'"),
        ({}, ["ann", "bob", "agg"], "no client named 'agg'"),
        ({}, ["ann", "bob", "bob"], "twice"),
        ({}, "ann", "a list of the clients' names"),
    ],
)
def test_a_bad_cohort_is_refused_with_what_would_do(floors, names, message, tmp_path):
    set_floors(make_keys(tmp_path), **floors)
    identity = {"roster": tmp_path / "roster.toml", "key": tmp_path / "hub.key"}
    with pytest.raises(sa.InputError, match=message) as caught:
        sa.ServerRound(TERMS, names, **identity)
    if size := re.search(r"(\d) would do:", str(caught.value)):
        assert len(dict(sa.ServerRound(TERMS, NAMES[: int(size[1])], **identity).requests())) > 2
    if floors.get("max_corrupt"):
        set_floors(tmp_path, max_corrupt=0.333)
        assert dict(sa.ServerRound(TERMS, names, **identity).requests()).keys() == set(names)


def test_a_large_sample_that_is_mostly_corrupt_gets_settings_that_members_accept(tmp_path):
    names = [f"c{number:03}" for number in range(150)]
    Deployment(tmp_path, names).close()
    set_floors(tmp_path, max_corrupt=0.5)
    roster = tmp_path / "roster.toml"
    server = sa.ServerRound(TERMS, names[-105:], roster=roster, key=tmp_path / "hub.key")
    name, request = next(server.requests())
    client = sa.ClientRound(name, print, roster=roster, key=tmp_path / f"{name}.key")
    server.receive(name, client.answer(request))
    with pytest.raises(sa.TooFewClientsError) as caught:
        server.advance()
    assert (caught.value.remaining, caught.value.required) == (1, 75 + 2)


def lie(cohort=None, **settings):
    """Edits the announcement, or the aggregator's context."""

    def change(message):
        about = json.loads(bytes(message.parts[0]))
        name, version, honest = json.loads(about["protocol"])
        about["protocol"] = json.dumps([name, version, honest | settings])
        about["cohort"] = cohort or about["cohort"]
        message.parts[0] = json.dumps(about).encode()

    return change


@pytest.fixture(scope="module")
def two_corrupt(tmp_path_factory):
    folder = make_keys(tmp_path_factory.mktemp("keys"))
    set_floors(folder, max_corrupt=0.34)
    return folder


@pytest.mark.parametrize(
    ("kind", "victim"),
    [("pairwise", "bob"), ("two-server", "bob"), ("two-server", "agg"), ("paillier", "agg")],
)
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lie(["bob", "cat", "dan"]), "a cohort of 3 is too small, and 4 would do"),
        (lie(min_clients=3), "min_clients is 3, below the floor of 4"),
        (lie(["bob", "cat", "dan", "dan"]), "twice"),
        (lie(["bob", "cat", "dan", "zoe"]), "no client named 'zoe'"),
    ],
)
def test_members_refuse_a_sample_with_one_honest_input(kind, victim, change, reason, two_corrupt):
    parties = Parties(kind, two_corrupt)
    server = sampled(parties, NAMES[1:])
    if victim not in dict(server.requests()):
        parties.stage(server)
    forged = parties.forged(victim, dict(server.requests())[victim], change)
    with pytest.raises(sa.ProtocolError, match=reason):
        parties.members[victim].answer(forged)
    assert not parties.calls


def test_the_active_threshold_of_a_sample_counts_all_the_corrupt(two_corrupt):
    """Three of four would do for the one corrupt member that is the sample's own share."""
    parties = Parties("pairwise", two_corrupt)
    request = dict(sampled(parties, NAMES[1:5]).requests())["bob"]
    forged = parties.forged("bob", request, lie(threshold=3, max_corrupt=0.0))
    with pytest.raises(sa.ProtocolError, match="threshold is 3, below the floor of 4"):
        parties.members["bob"].answer(forged)


@pytest.mark.parametrize("kind", WITH_ROSTER[:2])
def test_dropouts_cannot_bring_a_sample_down_to_one_honest_input(kind, two_corrupt):
    parties = Parties(kind, two_corrupt)
    parties.value = lambda name, _: None if name in ("bob", "cat") else VALUES[name]
    with pytest.raises(sa.TooFewClientsError, match="only 3 of 5 .* 4 are needed"):
        parties.finish(sampled(parties, NAMES[1:]))


def test_a_client_that_is_told_another_cohort_is_in_another_context(keys):
    parties = Parties("pairwise", keys)
    request = dict(sampled(parties, ["bob", "cat", "dan"]).requests())["bob"]
    forged = parties.forged("bob", request, lie(["bob", "cat", "eve"]))
    with pytest.raises(sa.ProtocolError, match="context"):
        parties.members["bob"].answer(forged)
