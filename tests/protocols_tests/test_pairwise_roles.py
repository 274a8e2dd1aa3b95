"""Each check of pairwise masking, against the message that it is for."""

import itertools

import pytest

import secure_agg as sa
from roles import ACTIVE, Parties, edited, parse
from secure_agg.protocols import Message
from secure_agg_crypto.parties import ClientSet

STAGES = ["keys", "shares", "upload", "confirm", "unmask"]


def keep(field, count):
    del field[count:]


def set_survivors(*members):
    return lambda e: setattr(e.survivors, "bitmap", ClientSet.of(members, 5).bitmap)


def flip(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def drop_mail(envelope):
    keep(envelope.delivery.senders, 1)
    keep(envelope.delivery.boxes, 1)


def spoil_boxes(envelope):
    envelope.delivery.boxes[:] = map(flip, envelope.delivery.boxes)


def repeat_mail(envelope):
    envelope.delivery.senders.append(envelope.delivery.senders[0])
    envelope.delivery.boxes.append(envelope.delivery.boxes[0])


def copy_key(envelope):
    envelope.key_list.keys[2].mask_key = envelope.key_list.keys[1].share_key


CLIENT_CHECKS = [
    ("keys", lambda e: setattr(e, "context", bytes(32)), "another context"),
    ("shares", lambda e: e.key_list.keys.pop(0), "own keys exactly once"),
    ("shares", lambda e: e.key_list.keys.append(e.key_list.keys[0]), "own keys exactly once"),
    ("shares", lambda e: setattr(e.key_list.keys[0], "mask_key", b"\t" * 32), "own keys"),
    ("shares", lambda e: setattr(e.key_list.keys[2], "client", 1), "twice"),
    ("shares", lambda e: setattr(e.key_list.keys[2], "client", 9), "no neighbour"),
    ("shares", copy_key, "not all distinct"),
    ("shares", lambda e: setattr(e.key_list.keys[2], "share_key", bytes(32)), "low order"),
    ("shares", lambda e: keep(e.key_list.keys, 2), "threshold is 3, but only 2"),
    ("upload", drop_mail, "threshold is 3, but only 2"),
    ("upload", spoil_boxes, "only 1 .* does not open"),
    ("upload", lambda e: e.delivery.boxes.reverse(), "only 1 .* does not open"),
    ("upload", repeat_mail, "one box for each sender"),
    ("upload", lambda e: e.delivery.senders.__setitem__(0, 0), "outside the key list"),
    ("unmask", set_survivors(1, 2, 3, 4), "listed as dropped"),
    ("unmask", set_survivors(0, 1), "threshold is 3, but only 2"),
    ("unmask", lambda e: setattr(e.survivors, "bitmap", b"\xff"), "does not fit"),
]


@pytest.mark.parametrize(("stage", "change", "reason"), CLIENT_CHECKS)
def test_a_client_rejects_a_bad_request_and_then_answers_nothing(stage, change, reason):
    run = Parties(sa.Pairwise()).reach(stage)
    honest = run.server.request(0)
    with pytest.raises(sa.ProtocolError, match=reason):
        run.parties[0].receive(edited(honest, change))
    with pytest.raises(sa.ProtocolError, match="aborted"):
        run.parties[0].receive(honest)


def test_a_client_rejects_a_member_that_is_not_its_neighbour():
    run = Parties(sa.Pairwise(neighbours=4), 12).reach("shares")
    near = {keys.client for keys in parse(run.server.request(0)).key_list.keys}
    far = parse(run.replies["keys", min(set(range(12)) - near)]).keys
    with pytest.raises(sa.ProtocolError, match="no neighbour"):
        run.parties[0].receive(edited(run.server.request(0), lambda e: e.key_list.keys.append(far)))


def test_a_client_rejects_a_survivor_whose_shares_never_came():
    run = Parties(sa.Pairwise()).reach("unmask", silent={("shares", 4)})
    with pytest.raises(sa.ProtocolError, match="never arrived"):
        run.parties[0].receive(edited(run.server.request(0), set_survivors(0, 1, 2, 3, 4)))


def test_a_client_holds_its_own_floor_for_the_cohort():
    run = Parties(sa.Pairwise(min_clients=5)).reach("unmask")
    with pytest.raises(sa.ProtocolError, match="fewer than min_clients"):
        run.parties[0].receive(edited(run.server.request(0), set_survivors(0, 1, 2, 3)))


@pytest.mark.parametrize(("state", "sent"), list(itertools.permutations([*STAGES, None], 2)))
def test_every_message_is_refused_in_every_other_state(state, sent):
    other = Parties(ACTIVE)
    other.finish()
    run = Parties(ACTIVE).reach(state)

    def adopted(message):
        return edited(message, lambda e: setattr(e, "context", run.context.digest))

    with pytest.raises(sa.ProtocolError, match=r"expected .* message"):
        run.parties[0].receive(adopted(other.requests[sent, 0]) if sent else run.write())
    with pytest.raises(sa.ProtocolError, match=r"expected .* message|has ended"):
        run.server.receive(1, adopted(other.replies[sent, 1]) if sent else run.write())


def test_a_client_reveals_one_share_of_each_neighbour_once():
    run = Parties(sa.Pairwise()).reach("unmask")
    revealed = parse(run.answer(0)).revealed
    assert sorted(revealed.owners) == [0, 1, 2, 3, 4]
    assert {len(share) for share in revealed.shares} == {33}
    with pytest.raises(sa.ProtocolError, match="expected no message"):
        run.parties[0].receive(edited(run.server.request(0), set_survivors(0, 1, 2, 3)))


def header_change(change):
    return lambda run, reply: edited(reply, change)


def stolen_key(run, reply):
    run.deliver(0, run.answer(0))
    taken = parse(run.replies["keys", 0]).keys.mask_key
    return edited(reply, lambda e: setattr(e.keys, "share_key", taken))


SERVER_CHECKS = [
    ("keys", stolen_key, "duplicate"),
    ("keys", header_change(lambda e: setattr(e.keys, "mask_key", bytes(32))), "low order"),
    ("keys", header_change(lambda e: setattr(e.keys, "client", 1)), "another client"),
    ("keys", header_change(lambda e: setattr(e.keys, "signature", bytes(64))), "signature"),
    ("keys", lambda run, reply: Message(reply.header, b"extra"), "no payload"),
    ("shares", header_change(lambda e: e.shares.boxes.pop()), "expected 4 boxes"),
    ("shares", header_change(lambda e: setattr(e.shares, "commitment", b"")), "commitment"),
    ("upload", lambda run, reply: Message(reply.header, reply.payload[:-1]), "8 bytes"),
    ("upload", lambda run, reply: Message(b"\xff\xff", reply.payload), "malformed"),
    ("confirm", header_change(lambda e: setattr(e.confirmation, "signature", b"")), "did not sign"),
    ("unmask", header_change(lambda e: e.revealed.shares.pop()), "one share for each"),
    ("unmask", header_change(lambda e: e.revealed.owners.__setitem__(0, 77)), "no neighbour"),
]


@pytest.mark.parametrize(("stage", "spoil", "reason"), SERVER_CHECKS)
def test_a_bad_reply_drops_its_sender_and_not_the_round(stage, spoil, reason):
    run = Parties(ACTIVE).reach(stage)
    with pytest.raises(sa.ProtocolError, match=reason):
        run.deliver(4, spoil(run, run.answer(4)))
    uploaded = stage in ("confirm", "unmask")
    assert run.finish() == (0, 1, 2, 3, 4)[: 4 + uploaded]


def test_duplicate_and_late_vectors_are_ignored():
    run = Parties(sa.Pairwise()).reach("upload")
    late, twice = run.answer(4), run.answer(0)
    run.deliver(0, twice)
    with pytest.raises(sa.ProtocolError, match="repeated"):
        run.deliver(0, twice)
    run.reach("unmask", silent={("upload", 4)})
    with pytest.raises(sa.ProtocolError, match="late"):
        run.deliver(4, late)
    assert run.finish() == (0, 1, 2, 3)


def test_one_unreadable_box_does_not_end_the_round():
    run = Parties(sa.Pairwise()).reach("shares")
    spoil = lambda e: e.shares.boxes.__setitem__(0, flip(e.shares.boxes[0]))  # noqa: E731
    run.deliver(4, edited(run.answer(4), spoil))
    assert run.finish() == (0, 1, 2, 3, 4)


def test_a_member_whose_boxes_all_fail_is_named():
    def spoil(envelope):
        envelope.shares.boxes[:] = map(flip, envelope.shares.boxes)

    run = Parties(sa.Pairwise()).reach("shares")
    run.deliver(4, edited(run.answer(4), spoil))
    with pytest.raises(sa.ProtocolError, match="boxes of client 4"):
        run.finish()


def false_shares(envelope):
    envelope.revealed.shares[:] = [bytes(16) + s[16:] for s in envelope.revealed.shares]


@pytest.mark.parametrize("silent", [set(), {("upload", 4)}])
def test_false_shares_are_passed_over_if_there_is_one_to_spare(silent):
    run = Parties(sa.Pairwise()).reach("unmask", silent)
    run.deliver(0, edited(run.answer(0), false_shares))
    assert len(run.finish()) == 5 - len(silent)


def test_false_shares_never_give_a_sum():
    run = Parties(sa.Pairwise()).reach("unmask")
    run.deliver(0, edited(run.answer(0), false_shares))
    with pytest.raises(sa.ProtocolError, match="false shares"):
        run.finish(silent={("unmask", 3), ("unmask", 4)})
    assert run.server.total is None


def test_dropouts_that_split_a_sparse_graph_end_the_round():
    run = Parties(sa.Pairwise(neighbours=2, threshold=2), 12).reach("shares")
    near = {c: {k.client for k in parse(run.server.request(c)).key_list.keys} for c in range(12)}
    within_two = {far for peer in near[0] for far in near[peer]}
    opposite = next(client for client in range(12) if not near[client] & within_two)
    with pytest.raises(sa.TooFewClientsError, match="split"):
        run.finish(silent={("upload", 0), ("upload", opposite)})
