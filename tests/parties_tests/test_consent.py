"""Policies, names and `require_all` in rounds that the test carries by hand."""

import contextlib
import dataclasses
from unittest import mock

import numpy as np
import pytest

import secure_agg as sa
from carrier import KINDS, NAMES, TERMS, VALUES, Parties, is_sum_of, make_keys
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord

NAMED = dataclasses.replace(TERMS, name="census")
OPTIONS = {"like": {"x": np.float32([0]), "n": 0}, "mean": True, "float_bound": 8, "clip": True}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_keys(tmp_path_factory.mktemp("keys"))


def entries(folder):
    with contextlib.closing(RoundRecord(folder)) as record:
        return Entries(record).entries()


def carry(terms, values, policy):
    server = sa.ServerRound(terms, values)
    clients = {n: sa.ClientRound(n, lambda _, x=x: x, policy=policy) for n, x in values.items()}
    while server.result is None:
        for name, request in server.requests():
            server.receive(name, clients[name].answer(request))
        server.advance()
    return server.result


def opening(terms):
    return dict(sa.ServerRound(terms, NAMES).requests())["ann"]


def test_clipping_needs_a_policy():
    terms, values = sa.Terms(0.0, float_bound=8, clip=True), {"a": 1.0, "b": 2.0, "c": 99.0}
    with pytest.raises(sa.ProtocolError, match="no policy allows the server's clipping at 8"):
        sa.ClientRound("ann", pytest.fail).answer(opening(terms))
    for policy in (sa.Policy(terms=[terms]), sa.Policy(min_bound=8)):
        assert carry(terms, values, policy).value == 11


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"mean": False},
        {"float_bound": 8.000001},
        {"clip": False},
        {"precision_bits": 2},
        {"precision_bits": 22},
        {"max_input": 5},
        {"max_weight": 5},
        {"like": {"x": np.float16([0]), "n": 0}},
        {"like": {"x": np.float32([0, 0]), "n": 0}},
        {"like": {"x": np.float32([0])}},
    ],
    ids=str,
)
def test_any_change_to_approved_terms_is_refused(change):
    client = sa.ClientRound("ann", pytest.fail, policy=sa.Policy(terms=[sa.Terms(**OPTIONS)]))
    assert client.answer(opening(sa.Terms(**OPTIONS)))
    with pytest.raises(sa.ProtocolError, match="not approved"):
        client.answer(opening(sa.Terms(**OPTIONS | change)))


def test_min_bound_holds_for_each_tensor():
    terms = sa.Terms({"x": 0.0, "y": 0.0}, float_bound={"x": 8, "y": 1e-9}, clip=True)
    with pytest.raises(sa.ProtocolError, match="clipping at 1e-09, below"):
        sa.ClientRound("ann", pytest.fail, policy=sa.Policy(min_bound=8)).answer(opening(terms))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_min_bound_leaves_the_rounding_to_the_server_as_the_security_page_says():
    values = {"a": 52310.0, "b": 87125.0, "c": 140900.0}
    terms = sa.Terms(0.0, float_bound=4 * 70000, precision_bits=2)
    result = carry(terms, values, sa.Policy(min_bound=200000))
    assert result.value / 140000 == sum(value > 70000 for value in values.values())


@pytest.mark.parametrize("kind", KINDS)
def test_require_all_unmasks_nothing_without_everyone(kind, keys, tmp_path):
    parties = Parties(kind, keys)
    if "agg" in parties.members:
        parties.members["agg"] = sa.AggregatorRound(**parties.identity("agg"), state=tmp_path)
    server, late = parties.server(require_all=True), {}
    with pytest.raises(sa.TooFewClientsError, match="only 5 of 6"):
        while server.result is None:
            for name, request in server.requests():
                if parties.calls[name]:
                    late[name] = request
                reply = parties.answer(name, request)
                if not (name == "fay" and parties.calls[name]):  # Its upload is lost.
                    server.receive(name, reply)
            server.advance()
    assert (dict(parties.calls), late, server.result) == (dict.fromkeys(NAMES, 1), {}, None)
    assert "released" not in [entry.outcome for entry in entries(tmp_path)]
    assert is_sum_of(parties.finish(parties.server(require_all=True)))
    assert ("released" in [x.outcome for x in entries(tmp_path)]) == ("agg" in parties.members)


@pytest.mark.parametrize("restart", [False, True])
def test_rounds_that_overlap_cannot_share_a_name(restart, tmp_path):
    first, second = (Parties("no roster", None, tmp_path, restart) for _ in range(2))
    servers = first.server(NAMED), second.server(NAMED)
    second.stage(servers[1])
    assert is_sum_of(first.finish(servers[0]))
    with pytest.raises(sa.ProtocolError, match="already uploaded to a round named 'census'"):
        second.finish(servers[1])
    assert [entry.uploaded for entry in entries(tmp_path / "ann")] == [False, True]


def test_an_old_snapshot_of_a_client_that_sat_out_records_no_upload(tmp_path):
    parties = Parties("no roster", None, tmp_path, restart=True)
    parties.value = lambda name, _: None if name == "ann" else np.ones(40, np.int64)
    assert parties.finish(parties.server(NAMED)).report.dropped == ("ann",)
    old = parties.client("ann", saved=parties.saved["ann"][-2])
    assert old.answer(parties.asked["ann"][-1]) == parties.replied["ann"][-1]
    (entry,) = entries(tmp_path / "ann")
    assert (entry.uploaded, entry.outcome) == (False, "not included: it sat this round out")


def skipping(kind, keys, folder, names=NAMES, restart=False):
    parties = Parties(kind, keys, folder, restart)
    plain = parties.client
    parties.client = lambda name, **options: plain(
        name, policy=sa.Policy(skip_unchanged=name in names), **options
    )
    parties.members |= {name: parties.client(name) for name in NAMES}
    return parties


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("kind", ["no roster", "pairwise", "two-server"])
def test_a_correction_cannot_be_had_from_members_that_skip(kind, restart, keys, tmp_path):
    parties = skipping(kind, keys, tmp_path, restart=restart)
    assert is_sum_of(parties.finish())
    parties.value = lambda name, _: VALUES[name] // (2 if name == "fay" else 1)
    with pytest.raises(sa.TooFewClientsError, match="only 1 of 6"):
        parties.finish()
    assert entries(tmp_path / "ann")[-1].outcome == "not included: it sat this round out"
    parties.value = lambda name, _: VALUES[name] // 3
    assert parties.finish().value.tolist() == sum(x // 3 for x in VALUES.values()).tolist()


def test_one_member_that_skips_alone_is_exposed_as_the_manual_says(tmp_path, caplog):
    parties = skipping("no roster", None, tmp_path, ["ann"])
    assert (parties.finish().value - parties.finish().value).tolist() == VALUES["ann"].tolist()
    assert caplog.text.count("goes out again") == 5
    with pytest.raises(sa.TooFewClientsError, match="only 5 of 6"):
        parties.finish(parties.server(protocol=sa.Pairwise(min_clients=6)))


def test_skipping_is_refused_with_privacy_and_without_a_record(tmp_path):
    noisy = sa.Terms(np.zeros(4), l2_bound=1, privacy=sa.Privacy(epsilon=1, delta=1e-6))
    for options in ({"terms": [noisy]}, {"epsilon": 1, "delta": 1e-6}):
        with pytest.raises(sa.InputError, match="skip_unchanged .* does not go with privacy"):
            sa.Policy(skip_unchanged=True, **options)
    policy = sa.Policy(min_bound=1, skip_unchanged=True)
    with pytest.raises(sa.ProtocolError, match="skip_unchanged .* does not go with privacy"):
        sa.ClientRound("ann", pytest.fail, policy=policy, state=tmp_path).answer(opening(noisy))
    with pytest.raises(sa.InputError, match="skip_unchanged .* give state="):
        sa.ClientRound("ann", pytest.fail, policy=policy)
    with pytest.raises(sa.InputError, match="skip_unchanged"):
        sa.Policy(skip_unchanged="no")


@pytest.mark.parametrize("damage", [b"", b"k" * 31, b"k" * 33, bytes(32), "folder", "link", "mode"])
def test_a_damaged_input_key_is_named_and_left_as_it_is(damage, tmp_path, monkeypatch):
    path = tmp_path / "input.key"
    if damage == "folder":
        path.mkdir()
    elif damage == "link":
        path.symlink_to("missing")
    elif damage == "mode":
        path.write_bytes(b"k" * 32)
        # A file's mode would not stop root.
        monkeypatch.setattr(type(path), "read_bytes", mock.Mock(side_effect=PermissionError))
    else:
        path.write_bytes(damage)
    before = path.lstat().st_ino
    with pytest.raises(sa.InputError, match=r"cannot use .*input\.key: .*restore it"):
        sa.ClientRound("ann", pytest.fail, state=tmp_path).answer(opening(TERMS))
    assert path.lstat().st_ino == before
