"""A client that stops between messages, and what an old snapshot can be made to do."""

import json
import pickle
import shutil

import numpy as np
import pytest

import secure_agg as sa
from carrier import (
    KINDS,
    NAMES,
    PAIRWISE,
    TERMS,
    VALUES,
    Parties,
    damaged,
    is_sum_of,
    make_keys,
    without_the_last_survivor,
)
from support import python


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return make_keys(tmp_path_factory.mktemp("keys"))


def with_folder(kind, keys, tmp_path):
    """With a key, the folder is the default one."""
    return Parties(kind, keys, tmp_path if kind == "no roster" else None, restart=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_client_for_every_message_and_a_dropout(kind, keys):
    parties = Parties(kind, keys, restart=True)
    server = parties.reach(2 if kind in PAIRWISE else 1)
    parties.stage(server, silent=["ann"])
    assert is_sum_of(parties.finish(server), NAMES[1:])
    assert parties.calls == dict.fromkeys(NAMES[1:], 1)
    assert is_sum_of(parties.finish())


def test_a_client_saved_without_its_reply_goes_on_and_repeats_nothing(keys):
    parties = Parties("no roster", keys)
    server, ann = parties.reach(3), parties.members["ann"]
    saved = ann.save(with_reply=False)
    assert parties.replied["ann"][-1] in ann.save()
    assert parties.replied["ann"][-1] not in saved
    parties.members["ann"] = parties.client("ann", saved=saved)
    with pytest.raises(sa.ProtocolError, match="out of turn"):
        parties.members["ann"].answer(parties.asked["ann"][-1])
    assert is_sum_of(parties.finish(server))
    assert len(parties.replied["ann"]) == 4


def test_another_process_resumes(keys, tmp_path):
    parties = Parties("no roster", keys, restart=True)
    server = parties.reach(2)
    (tmp_path / "request").write_bytes(dict(server.requests())["ann"])
    (tmp_path / "saved").write_bytes(parties.saved["ann"][-1])
    script = f"""
from pathlib import Path
import numpy as np, secure_agg as sa
value = np.array({VALUES["ann"].tolist()})
client = sa.ClientRound("ann", lambda _: value, saved=Path("saved").read_bytes())
Path("reply").write_bytes(client.answer(Path("request").read_bytes()))
Path("saved").write_bytes(client.save())
"""
    python("-c", script, cwd=tmp_path)
    server.receive("ann", (tmp_path / "reply").read_bytes())
    parties.members["ann"] = parties.client("ann", saved=(tmp_path / "saved").read_bytes())
    assert is_sum_of(parties.finish(server))
    assert not parties.calls["ann"]


@pytest.mark.parametrize("kind", KINDS)
def test_saved_bytes_and_the_folder_hold_no_input(kind, keys, tmp_path):
    parties = Parties(kind, keys, tmp_path, restart=True)
    parties.finish()
    stored = b"".join([*parties.saved["ann"], *(x.read_bytes() for x in tmp_path.glob("ann/*"))])
    assert b"SQLite" in stored
    bits = np.unpackbits(np.frombuffer(stored, np.uint8), bitorder="little")
    views = [np.packbits(bits[shift:], bitorder="little").tobytes() for shift in range(8)]

    def found(number):
        raw = number.to_bytes(4, "little")
        forms = raw, raw[::-1], raw.hex().encode(), str(number).encode()
        return any(form in view for form in forms for view in views)

    assert sum(map(found, VALUES["ann"].tolist())) < 4  # Of 40. One may turn up by chance.


@pytest.mark.parametrize("kind", KINDS)
def test_saved_bytes_are_a_version_json_and_the_last_reply(kind, keys):
    parties = Parties(kind, keys, restart=True)
    parties.finish()
    for saved, reply in zip(parties.saved["ann"], parties.replied["ann"], strict=True):
        end = 9 + int.from_bytes(saved[5:9])
        size, _ = json.loads(saved[9:end])["sizes"]
        assert saved[:5] == b"SAS-1"
        assert json.loads(saved[end : end + size])["protocol"]
        assert saved[end + size : -32] == reply


@pytest.mark.parametrize("kind", PAIRWISE)
def test_secrets_leave_the_saved_bytes_with_the_upload(kind, keys):
    parties = Parties(kind, keys, restart=True)
    parties.reach(3)

    def role(saved):
        header = json.loads(saved[9 : 9 + int.from_bytes(saved[5:9])])
        return json.loads(bytes.fromhex(header["side"]["role"]))

    _, before, after = map(role, parties.saved["ann"])
    assert len(set(before["secrets"])) == 3
    assert not any(secret in json.dumps(after) for secret in before["secrets"])


def test_damaged_newer_and_foreign_saved_bytes_are_refused(keys):
    loose, pinned = (Parties(kind, keys, restart=True) for kind in PAIRWISE)
    loose.reach(2)
    pinned.reach(2)
    saved = loose.saved["ann"][-1]
    for bad in damaged(saved):
        with pytest.raises(sa.InputError, match="the saved state"):
            loose.client("ann", saved=bad)
    for bad, words in [
        (saved[:4] + b"2" + saved[5:], "newer format; upgrade"),
        (loose.saved["bob"][-1], "another client"),
        (pinned.saved["ann"][-1], "another roster"),
        (loose.replied["ann"][-1], "another kind"),
        (pickle.dumps({"member": "ann"}), "not from secure-agg"),
        (saved.hex(), "takes the bytes"),
    ]:
        with pytest.raises(sa.InputError, match=words):
            loose.client("ann", saved=bad)


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_client_repeats_its_last_answer(kind, keys):
    parties = Parties(kind, keys, restart=True)
    parties.finish()
    turns = zip(parties.saved["ann"], parties.asked["ann"], parties.replied["ann"], strict=True)
    for saved, request, reply in turns:
        assert parties.client("ann", saved=saved).answer(request) == reply
    assert parties.calls["ann"] == 1


@pytest.mark.parametrize("kind", KINDS)
def test_an_old_snapshot_repeats_each_answer_whatever_its_callback_gives(kind, keys, tmp_path):
    parties, calls = with_folder(kind, keys, tmp_path), []
    parties.finish()
    requests, replies = parties.asked["ann"], parties.replied["ann"]
    for turn, saved in enumerate([None, *parties.saved["ann"][:-1]]):
        client = parties.client("ann", lambda _: calls.append(1) or VALUES["bob"], saved=saved)
        end = None if saved else 1
        assert [client.answer(x) for x in requests[turn:end]] == replies[turn:end]
    assert not calls


@pytest.mark.parametrize("kind", KINDS)
def test_with_a_folder_the_newest_snapshot_repeats_every_answer(kind, keys, tmp_path):
    parties = with_folder(kind, keys, tmp_path)
    parties.finish()
    client = parties.client("ann", saved=parties.members["ann"].save(with_reply=False))
    assert [client.answer(x) for x in parties.asked["ann"]] == parties.replied["ann"]
    assert client.terms == TERMS


def test_a_snapshot_after_a_repeated_upload_cannot_give_that_uploads_randomness(keys, tmp_path):
    parties = with_folder("no roster", keys, tmp_path)
    parties.reach(3)

    def ratchet():
        client = parties.client("ann", saved=parties.saved["ann"][1])
        client.answer(parties.asked["ann"][2])
        saved = client.save()
        return json.loads(saved[9 : 9 + int.from_bytes(saved[5:9])])["random"]

    assert ratchet() != ratchet()  # So it does not follow from the state before the upload.


@pytest.mark.parametrize("kind", PAIRWISE)
def test_a_round_goes_on_after_a_crash_between_the_upload_and_the_save(kind, keys, tmp_path):
    parties = with_folder(kind, keys, tmp_path)
    server = parties.reach(2)
    parties.members["ann"].answer(dict(server.requests())["ann"])
    old = parties.saved["ann"][-1]
    parties.members["ann"] = parties.client("ann", lambda _: VALUES["bob"], saved=old)
    assert is_sum_of(parties.finish(server))


def two_survivor_lists(parties):
    """The snapshot after the upload, and a second list. The first list has been answered."""
    request = dict(parties.reach(3).requests())["ann"]
    snapshot = parties.saved["ann"][-1]
    parties.answer("ann", request)
    return snapshot, parties.forged("ann", request, without_the_last_survivor)


def test_without_a_folder_an_old_snapshot_answers_a_second_survivor_list(keys):
    parties = Parties("no roster", keys, restart=True)
    snapshot, second = two_survivor_lists(parties)
    assert parties.client("ann", saved=snapshot).answer(second) not in parties.replied["ann"]
    with pytest.raises(sa.ProtocolError, match="out of turn"):
        parties.answer("ann", second)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({}, "already answered this stage differently"),
        ({"turn": 2}, "out of turn"),
        ({"turn": 4}, "out of turn"),
        ({"attempt": "00"}, "a round that this client is not in"),
        ({"padding": 1}, "already answered this stage differently"),
    ],
)
@pytest.mark.parametrize("kind", PAIRWISE)
def test_with_a_folder_it_refuses_a_second_survivor_list(kind, header, words, keys, tmp_path):
    parties = with_folder(kind, keys, tmp_path)
    snapshot, second = two_survivor_lists(parties)
    second = parties.forged("ann", second, lambda message: message.header.update(header))
    with pytest.raises(sa.ProtocolError, match=words):
        parties.client("ann", saved=snapshot).answer(second)


@pytest.mark.parametrize("kind", PAIRWISE)
def test_no_snapshot_takes_a_second_survivor_list_in_any_turn(kind, keys, tmp_path):
    parties = with_folder(kind, keys, tmp_path)
    _, second = two_survivor_lists(parties)
    for saved in parties.saved["ann"]:
        for turn in range(6):
            request = parties.forged("ann", second, lambda x, n=turn: x.header.update(turn=n))
            with pytest.raises(sa.ProtocolError):
                parties.client("ann", saved=saved).answer(request)


@pytest.mark.parametrize("kind", ["no roster", "pairwise", "two-server"])
def test_a_round_is_not_answered_again_under_another_attempt(kind, keys, tmp_path):
    parties = with_folder(kind, keys, tmp_path)
    parties.finish()
    again = parties.forged("ann", parties.asked["ann"][0], lambda x: x.header.update(attempt="00"))
    with pytest.raises(sa.ProtocolError, match="already answered"):
        parties.client("ann").answer(again)


@pytest.mark.parametrize("kind", PAIRWISE)
def test_a_snapshot_does_not_go_on_without_its_folder(kind, keys, tmp_path):
    parties = Parties(kind, keys, tmp_path, restart=True)
    snapshot, _ = two_survivor_lists(parties)
    shutil.rmtree(tmp_path / "ann")
    for state in (tmp_path / "ann", None):
        with pytest.raises(sa.InputError, match="belongs with a state folder"):
            parties.client("ann", saved=snapshot, state=state)


def test_an_input_is_not_taken_before_the_upload(keys, tmp_path):
    """Otherwise an old snapshot would hold zeros in its place, and upload those."""
    parties = with_folder("no roster", keys, tmp_path)
    request = dict(parties.reach(1).requests())["ann"]
    early = parties.forged("ann", request, lambda message: message.header.update(computes=True))
    for _ in range(2):
        with pytest.raises(sa.ProtocolError, match="between the parts of an exchange"):
            parties.client("ann", saved=parties.saved["ann"][-1]).answer(early)


def test_an_abort_is_saved_too(keys):
    parties = Parties("no roster", keys)
    parties.value = lambda name, _: -VALUES[name]
    with pytest.raises(sa.InputError) as caught:
        parties.finish()
    assert caught.value.party == "ann"
    for client in (
        parties.members["ann"],
        parties.client("ann", saved=parties.members["ann"].save()),
    ):
        with pytest.raises(sa.ProtocolError, match="has aborted"):
            client.answer(dict(parties.server().requests())["ann"])


def test_a_client_that_lost_its_saved_bytes_is_told_so(keys):
    parties = Parties("no roster", keys)
    request = dict(parties.reach(1).requests())["ann"]
    fresh = parties.client("ann", saved=parties.client("ann").save())
    with pytest.raises(sa.ProtocolError, match="give it the saved="):
        fresh.answer(request)


def header_of(saved):
    return json.loads(saved[9 : 9 + int.from_bytes(saved[5:9])])


def open_with(bound, saved, **options):
    server = sa.ServerRound(sa.Terms(0, max_input=bound), NAMES)
    client = sa.ClientRound("ann", lambda _: 0, saved=saved, **options)
    client.answer(dict(server.requests())["ann"])
    return client.save()


def test_the_limit_on_sets_of_bounds_survives_saving():
    saved = None
    for bound in [*range(1, 17), 1, 16]:
        saved = open_with(bound, saved)
    with pytest.raises(sa.ProtocolError, match="more than 16 sets of bounds"):
        open_with(17, saved)


def test_only_bounds_that_count_are_saved():
    approved = sa.Policy(terms=[sa.Terms(0, max_input=5)])
    assert "bound_sets" not in header_of(open_with(5, None, policy=approved))
    assert len(header_of(open_with(5, None))["bound_sets"]) == 1
