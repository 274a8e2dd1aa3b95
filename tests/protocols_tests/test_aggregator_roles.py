"""Each check of the aggregator protocols, against the message that it is for."""

import contextlib
import dataclasses
import tracemalloc

import numpy as np
import pytest

import secure_agg as sa
from roles import Parties, edited, memory_record, parse
from secure_agg._records import record as records
from secure_agg._records.record import RoundRecord
from secure_agg.protocols import AGGREGATOR, Message
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.parties import SERVER, ClientSet
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.with_aggregator.sharing import box_digest, submissions_digest
from secure_agg_crypto.vectors.rings import Ring, Segment

PAILLIER = sa.Paillier(2048)
both = pytest.mark.parametrize("protocol", [sa.TwoServer(), PAILLIER], ids=lambda p: p.name)


def boxes_of(run):
    """Every client's box, as the server holds them."""
    run.reach("upload")
    start = 0 if run.protocol.name == "paillier" else 8
    return {client: bytes(run.answer(client).payload[start:]) for client in range(5)}


def refusal(run, aggregator, client, box):
    return parse(aggregator.receive(run.write(box, forward={"client": client}))).verdict.refusal


def release_request(run, boxes):
    named = submissions_digest({client: box_digest(box) for client, box in boxes.items()})
    return run.write(release={"bitmap": ClientSet.of(boxes, 5).bitmap, "submissions": named})


def release(run, record, boxes):
    """Has a fresh aggregator take these boxes, and asks it for their release."""
    aggregator = run.aggregator(record)
    aggregator.receive(run.requests["open", AGGREGATOR])
    assert not any(refusal(run, aggregator, client, box) for client, box in boxes.items())
    return bytes(aggregator.receive(release_request(run, boxes)).payload)


@both
def test_each_box_must_come_from_a_distinct_member(protocol):
    run = Parties(protocol)
    boxes, aggregator = boxes_of(run), run.parties[AGGREGATOR]
    assert not refusal(run, aggregator, 0, boxes[0])
    assert "already submitted" in refusal(run, aggregator, 0, boxes[0])
    assert "does not open" in refusal(run, aggregator, 1, boxes[0])
    assert "not in the aggregator's roster" in refusal(run, aggregator, 5, boxes[0])
    assert "wrong size" in refusal(run, aggregator, 1, boxes[1][:-1])


@both
def test_a_client_with_a_stale_key_is_named_and_left_out(protocol):
    run = Parties(protocol).reach("upload")
    stale = KeyStore()
    stale.learn({AGGREGATOR: run.keys.public(AGGREGATOR)})
    run.parties[4] = run.client(4, keys=stale)
    assert run.finish() == (0, 1, 2, 3)
    assert "client 4" in run.server.refusals[4]
    assert "stale key" in run.server.refusals[4]


@both
def test_a_client_with_another_bitwidth_is_named_and_left_out(protocol):
    run = Parties(protocol).reach("upload")
    layout = (Segment(Ring(2**32), 2, 2**31),)
    with pytest.raises(sa.ProtocolError, match="disagree .* bounds"):
        run.client(4, layout=layout).receive(run.server.request(4))
    # Nor does it get in if the server hides the difference from both sides.
    theirs = dataclasses.replace(run.context, layout=layout).digest
    request = edited(run.server.request(4), lambda e: setattr(e, "context", theirs))
    reply = run.client(4, layout=layout).receive(request)
    run.deliver(4, edited(reply, lambda e: setattr(e, "context", run.context.digest)))
    assert run.finish() == (0, 1, 2, 3)
    assert "another context" in run.server.refusals[4]


@both
def test_the_minimum_holds_after_rejects(protocol):
    run = Parties(protocol)
    boxes, aggregator = boxes_of(run), run.parties[AGGREGATOR]
    verdicts = [refusal(run, aggregator, client, boxes[client % 2]) for client in range(5)]
    assert [bool(verdict) for verdict in verdicts] == [False, False, True, True, True]
    with pytest.raises(sa.ProtocolError, match="2 accepted submissions are fewer"):
        aggregator.receive(release_request(run, {0: boxes[0], 1: boxes[1]}))


@both
@pytest.mark.parametrize("claim", ["fewer", "another box"])
def test_both_servers_must_agree_on_the_exact_set(protocol, claim):
    run = Parties(protocol)
    boxes, aggregator = boxes_of(run), run.parties[AGGREGATOR]
    assert not any(refusal(run, aggregator, client, box) for client, box in boxes.items())
    claimed = dict(list(boxes.items())[:4]) if claim == "fewer" else {**boxes, 4: boxes[3]}
    with pytest.raises(sa.ProtocolError, match="not the one that the aggregator accepted"):
        aggregator.receive(release_request(run, claimed))


@both
def test_a_round_is_released_for_one_set_also_after_a_restart(protocol, tmp_path):
    run = Parties(protocol)
    boxes = boxes_of(run)
    fewer = dict(list(boxes.items())[:4])
    with contextlib.closing(RoundRecord(tmp_path)) as record:
        first = release(run, record, boxes)
        with pytest.raises(sa.ProtocolError, match="already released"):
            release(run, record, fewer)
    with contextlib.closing(RoundRecord(tmp_path)) as restarted:
        with pytest.raises(sa.ProtocolError, match="already released"):
            release(run, restarted, fewer)
        assert release(run, restarted, boxes) == first
        assert run.aggregator(restarted).receive(release_request(run, boxes)).payload == first


def test_old_answers_are_discarded_but_their_rounds_stay_closed(monkeypatch):
    monkeypatch.setattr(records, "KEPT_ANSWER_BYTES", 10)
    record = memory_record()
    for name in "abc":
        record.release(name, b"set", lambda: b"12345")
    assert record.release("b", b"set", lambda: b"other") == b"12345"
    with pytest.raises(sa.ProtocolError, match="too long ago"):
        record.release("a", b"set", lambda: b"other")


@both
def test_a_client_speaks_once(protocol):
    run = Parties(protocol).reach("upload")
    run.answer(0)
    with pytest.raises(sa.ProtocolError, match="expected no message"):
        run.answer(0)


@both
def test_a_malformed_release_gives_no_sum(protocol):
    run = Parties(protocol).reach("release")
    reply = run.answer(AGGREGATOR)
    with pytest.raises(sa.ProtocolError, match="aggregator sent a bad message"):
        run.deliver(AGGREGATOR, Message(reply.header, reply.payload[:-1]))
    with pytest.raises(sa.ProtocolError, match="has ended"):
        run.server.advance()


def test_the_aggregator_never_sees_a_masked_vector():
    seen = []
    sa.secure_sum([np.zeros(10_000, np.int32)] * 3, protocol="two-server", observer=seen.append)
    assert max(t.message.size for t in seen if t.recipient == "aggregator") < 200


@pytest.mark.parametrize(
    ("ciphertext", "reason"),
    [(lambda n: 0, "out of range"), (lambda n: n * n, "out of range"), (lambda n: n, "coprime")],
)
def test_paillier_ciphertexts_are_checked(ciphertext, reason):
    run = Parties(PAILLIER).reach("upload")
    key = parse(run.server.request(4)).collect.public_key
    bound = digest(Label.SETUP, run.context.digest, key)
    content = ciphertext(int.from_bytes(key[:256])).to_bytes(512)
    box = run.keys.keyring(4).box(AGGREGATOR).seal(Label.SUBMISSION, bound, content)
    run.deliver(4, run.write(box, submission={"client": 4}))
    assert run.finish() == (0, 1, 2, 3)
    assert reason in run.server.refusals[4]


@pytest.mark.parametrize(
    "weaken", [lambda key: bytes(128) + key[128:], lambda key: key[:256] + (1).to_bytes(512)]
)
def test_a_client_refuses_a_weak_paillier_key(weaken):
    run = Parties(PAILLIER).reach("upload")
    key = weaken(parse(run.server.request(0)).collect.public_key)
    with pytest.raises(sa.ProtocolError, match="Paillier key"):
        run.parties[0].receive(run.write(collect={"public_key": key}))


def test_the_servers_memory_does_not_grow_with_rejected_or_accepted_clients():
    def peak(clients):
        run = Parties(sa.TwoServer(), clients)
        layout = (Segment(run.ring, 250_000, 1),)
        context = dataclasses.replace(run.context, layout=layout)
        run.server = run.protocol.server(context, run.keys.keyring(SERVER))
        run.parties[AGGREGATOR] = run.aggregator(memory_record(), layout=layout)
        run.reach("upload")
        tracemalloc.start()
        for client in range(clients):
            keys = (run.keys if client % 2 else KeyStore()).keyring(client)
            role = run.protocol.client(context, keys, lambda: [run.ring.zeros(250_000)])
            run.deliver(client, role.receive(run.server.request(client)))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert len(run.server.refusals) == clients // 2
        return used

    assert peak(60) < peak(6) + 1_000_000  # One vector.
