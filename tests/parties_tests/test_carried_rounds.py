"""`ServerRound`, `ClientRound` and `AggregatorRound` over transports of differing manners."""

import contextlib
import json
import random
import shutil
import sys
from importlib import metadata

import numpy as np
import pytest

import secure_agg as sa
from carrier import (
    KINDS,
    NAMES,
    PAIRWISE,
    TERMS,
    VALUES,
    WITH_AGGREGATOR,
    Parties,
    damaged,
    is_sum_of,
    make_keys,
)
from secure_agg_crypto.protocols.interface import protocol_class
from support import ROOT


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_keys(tmp_path_factory.mktemp("keys"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_plain_loop_sums_exactly_round_after_round(kind, keys):
    parties = Parties(kind, keys)
    for rounds in (1, 2):
        assert is_sum_of(parties.finish())
        assert parties.calls == dict.fromkeys(NAMES, rounds)


@pytest.mark.parametrize("silent", [(), ("cat",)])
@pytest.mark.parametrize("kind", KINDS)
def test_requests_may_all_leave_before_replies_come_in_any_order(kind, silent, keys):
    parties, order = Parties(kind, keys), random.Random(2)
    server = parties.server()
    for _ in range(12):
        batch = [request for request in server.requests() if request[0] not in silent]
        order.shuffle(batch)
        for name, reply in [(name, parties.answer(name, request)) for name, request in batch]:
            server.receive(name, reply)
        server.advance()
    assert is_sum_of(server.result, [name for name in NAMES if name not in silent])


@pytest.mark.parametrize(
    ("kind", "answers", "included"),
    [
        *[("no roster", answers, answers > 2) for answers in range(4)],
        *[("pairwise", answers, answers > 2) for answers in range(5)],
        *[(kind, 0, False) for kind in WITH_AGGREGATOR],
    ],
)
def test_a_client_may_drop_at_any_stage(kind, answers, included, keys):
    parties = Parties(kind, keys)
    server = parties.server()
    while server.result is None:
        parties.stage(server, silent=["bob"] * (len(parties.asked["bob"]) == answers))
    assert len(parties.asked["bob"]) == answers
    assert is_sum_of(server.result, [name for name in NAMES if included or name != "bob"])
    assert list(server.result.report.reasons) == ["bob"] * (not included)


@pytest.mark.parametrize("kind", KINDS)
def test_too_few_clients_end_the_round_for_good(kind, keys):
    parties = Parties(kind, keys)
    server = parties.reach(1)
    with pytest.raises(sa.TooFewClientsError):
        parties.stage(server, silent=NAMES[2:])
    with pytest.raises(sa.ProtocolError, match="has ended"):
        server.advance()
    assert server.result is None


@pytest.mark.parametrize("stages", range(3))
def test_a_silent_aggregator_ends_the_round(stages, keys):
    parties = Parties("two-server", keys)
    server = parties.reach(stages)
    with pytest.raises(sa.ProtocolError, match="the aggregator did not answer"):
        parties.stage(server, silent=["agg"])


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("kind", [x for x in KINDS if x != "prio3"])
def test_weighted_mean_of_what_callbacks_make_of_the_broadcast(kind, whole, keys):
    model = {"w": np.float32([[0.5, -1.25]]), "b": [np.float64(0.125)]}
    factors = {name: n + (1 if whole else 0.5) for n, name in enumerate(NAMES)}
    parties = Parties(kind, keys, restart=True)
    parties.value = lambda name, got: sa.Weighted(
        {"w": got["w"] * factors[name], "b": [got["b"][0] + factors[name]]}, factors[name]
    )
    terms = sa.Terms(model, mean=True, float_bound=8, max_weight=10, whole_weights=whole)
    mean = parties.finish(parties.server(terms, broadcast=model)).value
    factor = np.average([*factors.values()], weights=[*factors.values()])
    np.testing.assert_allclose(mean["w"], model["w"] * factor, atol=1e-5)
    np.testing.assert_allclose(mean["b"], [0.125 + factor], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_late_and_repeated_messages_change_nothing(kind, keys, tmp_path):
    parties = Parties(kind, keys, tmp_path)
    parties.finish()
    server = parties.server()
    while server.result is None:
        for name, request in server.requests():
            for old in parties.replied[name]:
                server.receive(name, old)
            for old in parties.asked[name]:
                with contextlib.suppress(sa.ProtocolError):
                    assert parties.members[name].answer(old) in parties.replied[name]
            reply = parties.answer(name, request)
            assert parties.members[name].answer(request) == reply
            server.receive(name, reply)
            server.receive(name, reply)
        server.advance()
    assert is_sum_of(server.result)
    assert parties.calls == dict.fromkeys(NAMES, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_an_upload_after_its_stage_is_not_summed(kind, keys):
    parties = Parties(kind, keys)
    server = parties.reach(2 if kind in PAIRWISE else 1)
    late = parties.answer("ann", dict(server.requests())["ann"])
    parties.stage(server, silent=["ann"])
    server.receive("ann", late)
    assert parties.calls["ann"] == 1
    assert is_sum_of(parties.finish(server), NAMES[1:])


@pytest.mark.parametrize("kind", KINDS)
def test_a_lost_reply_is_asked_for_again(kind, keys):
    parties = Parties(kind, keys)
    server = parties.server()
    while server.result is None:
        lost = {name: parties.answer(name, request) for name, request in server.requests()}
        again = {name: parties.answer(name, request) for name, request in server.requests()}
        assert again == lost
        for name, reply in again.items():
            server.receive(name, reply)
        assert set(dict(server.requests())) <= {"agg"}
        parties.stage(server)
    assert is_sum_of(server.result)


@pytest.mark.parametrize("kind", ["no roster", "pairwise", "two-server"])
def test_damaged_and_misdelivered_requests_are_refused_and_change_nothing(kind, keys):
    parties = Parties(kind, keys)
    server = parties.server()
    while server.result is None:
        for name, request in server.requests():
            for bad in [*damaged(request), *parties.replied[name][:1]]:
                with pytest.raises(sa.ProtocolError):
                    parties.members[name].answer(bad)
            for other in parties.members.keys() - {name}:
                with pytest.raises(sa.ProtocolError):
                    parties.members[other].answer(request)
            server.receive(name, parties.answer(name, request))
        server.advance()
    assert is_sum_of(server.result)


@pytest.mark.parametrize("fault", ["damaged", "empty", "another's", "reflected"])
@pytest.mark.parametrize("kind", ["no roster", "pairwise", "two-server"])
def test_a_bad_upload_drops_only_its_client(kind, fault, keys):
    parties = Parties(kind, keys)
    server = parties.reach(2 if kind in PAIRWISE else 1)
    requests = dict(server.requests())
    reply = parties.answer("ann", requests["ann"])
    bad = {
        "damaged": reply[:-40] + bytes([reply[-40] ^ 1]) + reply[-39:],
        "empty": b"",
        "another's": parties.answer("bob", requests["bob"]),
        "reflected": requests["ann"],
    }
    server.receive("ann", bad[fault])
    result = parties.finish(server)
    assert is_sum_of(result, NAMES[1:])
    assert "bad message" in result.report.reasons["ann"]


def test_the_reason_for_a_drop_names_the_member_and_not_its_number(keys):
    parties = Parties("pairwise", keys)
    server = parties.server()
    server.receive("bob", parties.answer("bob", dict(server.requests())["bob"])[:-1])
    assert "the box from client bob does not open" in parties.finish(server).report.reasons["bob"]


def test_a_damaged_reply_of_the_aggregator_can_be_sent_again(keys):
    parties = Parties("two-server", keys)
    server = parties.reach(2)
    reply = parties.answer("agg", dict(server.requests())["agg"])
    with pytest.raises(sa.ProtocolError, match="the aggregator sent a bad message"):
        server.receive("agg", reply[:-1])
    assert is_sum_of(parties.finish(server))


def test_a_new_aggregator_repeats_a_release(keys):
    parties = Parties("two-server", keys)
    server = parties.reach(2)
    parties.answer("agg", dict(server.requests())["agg"])
    parties.members["agg"] = sa.AggregatorRound(**parties.identity("agg"))
    assert is_sum_of(parties.finish(server))


ODD = [None, True, -1, 1.5, 2**70, "", "zz", "\ud800", "00" * 99, [], ["00"], ["", 2**64], {"": 1}]


@pytest.mark.parametrize("field", ["member", "attempt", "turn", "opens", "broadcast_hash"])
def test_odd_fields_in_a_request_give_a_protocol_error(field, keys):
    parties = Parties("no roster", keys)
    request = dict(parties.server().requests())["ann"]
    for odd in ODD:
        bad = parties.forged("ann", request, lambda x, odd=odd: x.header.update({field: odd}))
        with pytest.raises(sa.ProtocolError):
            parties.client("ann").answer(bad)


@pytest.mark.parametrize("field", ["protocol", "arrays", "cohort"])
def test_odd_fields_in_an_announcement_give_a_protocol_error(field, keys):
    parties = Parties("no roster", keys)
    request = dict(parties.server().requests())["ann"]
    for odd in [*ODD, '["pairwise", 1, []]', "[[], 1, {}]", ["ann", "ann"], ["bob", "cat", "dan"]]:

        def change(message, odd=odd):
            message.parts[0] = json.dumps(
                json.loads(bytes(message.parts[0])) | {field: odd}
            ).encode()

        with pytest.raises(sa.ProtocolError):
            parties.client("ann").answer(parties.forged("ann", request, change))


def proposing(protocol=None, **settings):
    def change(message):
        announced = json.loads(bytes(message.parts[0]))
        name, version, own = json.loads(protocol.description if protocol else announced["protocol"])
        announced["protocol"] = json.dumps([name, version, own | settings])
        message.parts[0] = json.dumps(announced).encode()

    return change


@pytest.mark.parametrize(
    ("kind", "name", "change", "words"),
    [
        ("pairwise", "ann", proposing(min_clients=2), "below the floor"),
        ("pairwise", "ann", proposing(threshold=2), "below the floor"),
        ("pairwise", "ann", proposing(neighbours=2), "too few"),
        ("pairwise", "ann", proposing(active=False), "demand the active mode"),
        ("two-server", "ann", proposing(min_clients=2), "below the floor"),
        ("two-server", "agg", proposing(min_clients=2), "below the floor"),
        ("no roster", "ann", proposing(min_clients=2), "below the floor"),
        ("no roster", "ann", proposing(active=True), "no roster"),
        ("no roster", "ann", proposing(sa.TwoServer()), "no roster"),
        ("no roster", "ann", proposing(sa.Paillier()), "no roster"),
    ],
)
def test_members_refuse_settings_below_their_floors(kind, name, change, words, keys):
    parties = Parties(kind, keys)
    server = parties.reach(1 if (kind, name) == ("two-server", "ann") else 0)
    with pytest.raises(sa.ProtocolError, match=words):
        parties.answer(name, parties.forged(name, dict(server.requests())[name], change))
    assert not parties.calls


@pytest.mark.parametrize("protocol", ["two-server", "paillier", sa.Pairwise(active=True)])
def test_without_a_roster_the_server_has_only_plain_pairwise_masking(protocol):
    with pytest.raises(sa.InputError, match="no roster"):
        sa.ServerRound(TERMS, NAMES, protocol=protocol)


def test_a_client_with_a_roster_refuses_a_server_without_and_the_reverse(keys):
    pinned, loose = Parties("pairwise", keys), Parties("no roster", keys)
    for asking, asked in [(pinned, loose), (loose, pinned)]:
        with pytest.raises(sa.ProtocolError, match="only one side of this round has a roster"):
            asked.answer(*next(asking.server().requests()))


def test_a_client_refuses_another_broadcast_than_was_announced(keys):
    parties = Parties("no roster", keys)
    server = parties.server(broadcast=np.uint8(1))
    parties.stage(server)
    parties.stage(server)
    name, request = next(server.requests())
    with pytest.raises(sa.ProtocolError, match="not the one that the server announced"):
        parties.answer(name, parties.forged(name, request, lambda x: x.parts.__setitem__(1, b"\2")))
    assert not parties.calls


def test_wrong_arguments_are_named(keys):
    roster, server = keys / "roster.toml", sa.ServerRound(TERMS, NAMES)
    hub = {"roster": roster, "key": keys / "hub.key"}
    for words, call in {
        "twice": lambda: sa.ServerRound(TERMS, [*NAMES, "ann"]),
        "list of the clients": lambda: sa.ServerRound(TERMS, "abc"),
        "at least 3": lambda: sa.ServerRound(TERMS, NAMES[:2]),
        "expected Terms": lambda: sa.ServerRound(VALUES["ann"], NAMES),
        "no client named 'zed'": lambda: sa.ServerRound(TERMS, [*NAMES, "zed"], **hub),
        "cohort of 2 is too small": lambda: sa.ServerRound(TERMS, NAMES[:2], **hub),
        "give both": lambda: sa.ServerRound(TERMS, NAMES, roster=roster),
        "not clients": lambda: sa.ClientRound("hub", print, **hub),
        "not to 'bob'": lambda: sa.ClientRound("bob", print, roster=roster, key=keys / "ann.key"),
        "callback": lambda: sa.ClientRound("ann", 5),
        "not in this round": lambda: server.receive("zed", b""),
        "is bytes": lambda: server.receive("ann", "text"),
    }.items():
        with pytest.raises(sa.InputError, match=words):
            call()


@pytest.fixture
def chain(keys, tmp_path, monkeypatch):
    """Parties whose roster allows the example plugin, which is installed for the test."""
    info = tmp_path / "chain_protocol-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: chain-protocol\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[secure_agg.protocols]\nchain = chain_protocol:Chain\n")
    shutil.copy(ROOT / "examples/chain_protocol/chain_protocol.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert "chain" in metadata.entry_points(group="secure_agg.protocols").names
    roster = shutil.copytree(keys, tmp_path / "keys") / "roster.toml"
    roster.write_text(roster.read_text().replace('"paillier"', '"chain"'))
    yield Parties("pairwise", roster.parent)
    protocol_class.cache_clear()
    sys.modules.pop("chain_protocol", None)


def test_a_released_plugin_runs_but_cannot_save(chain):
    server = chain.server(protocol="chain")
    chain.stage(server)
    with pytest.raises(sa.InputError, match="the chain protocol cannot save its state"):
        chain.members["ann"].save()
    assert is_sum_of(chain.finish(server))
