"""Prio3 against a client that makes its own messages. None changes the sum or ends the round."""

import dataclasses
import os
import random

import numpy as np
import pytest

import secure_agg as sa
from roles import Parties, edited, memory_record, parse
from secure_agg.protocols import AGGREGATOR, Message
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.context import Claim
from secure_agg_crypto.protocols.with_aggregator.reports import reports_for
from secure_agg_crypto.vectors.rings import Segment

# A vote among three, and two scores up to 10. The last client cheats.
CLAIMS = Claim(0, 0, 3, 1, total=1), Claim(0, 3, 2, 10)
INPUTS = [[1, 0, 0, 10, 0], [1, 0, 0, 7, 8], [0, 0, 0, 0, 10], [1, 0, 0, 3, 3], [0, 1, 0, 5, 6]]
CHEAT, FAILED = 4, "its proof failed"
NONCE, PUBLIC, SHARE = range(3)


class Poll(Parties):
    def __init__(self, min_clients=3):
        super().__init__(sa.TwoServer())
        self.protocol, layout = sa.Prio3(min_clients), (Segment(self.ring, 5, 10),)
        self.context = dataclasses.replace(
            self.context, protocol=self.protocol.description, layout=layout, claims=CLAIMS
        )
        self.server = self.protocol.server(self.context, self.keys.keyring(SERVER))
        self.parties = {i: self.holding(i, values) for i, values in enumerate(INPUTS)}
        self.parties[AGGREGATOR] = self.aggregator(memory_record())
        self.reach("upload")

    def holding(self, client, values):
        vector = [self.ring.from_ints([x % self.ring.modulus for x in values])]
        return self.protocol.client(self.context, self.keys.keyring(client), lambda: vector)

    def reports(self, values=INPUTS[CHEAT], ctx=None):
        """For each operator and each claim: the nonce, the public share and the input share."""
        held = [], []
        for claim, vdaf in reports_for(CLAIMS):
            numbers = np.array(values[claim.start :][: claim.length], np.uint64)
            nonce, rand = os.urandom(16), os.urandom(vdaf.RAND_SIZE)
            public, shares = vdaf._shard_unchecked(ctx or self.context.digest, numbers, nonce, rand)
            for own, share in zip(held, shares, strict=True):
                own.append([nonce, public, share])
        return held

    def upload(self, for_leader, for_helper):
        keys, context = self.keys.keyring(CHEAT), digest(Label.SETUP, self.context.digest, b"")
        sealed = (
            keys.box(operator).seal(label, context, b"".join(b"".join(x) for x in reports))
            for operator, label, reports in [
                (SERVER, Label.LEADER_SHARE, for_leader),
                (AGGREGATOR, Label.SUBMISSION, for_helper),
            ]
        )
        return self.write(b"".join(sealed), submission={"client": CHEAT})

    def refusal_of(self, upload):
        """Ends the round, checks the sum, and returns why the upload is not in it, if it is not."""
        self.deliver(0, self.answer(0))
        try:
            self.deliver(CHEAT, upload)
            refusal = self.server.refusals.get(CHEAT)
        except sa.ProtocolError as error:
            refusal = str(error)
        self.reach(None, silent=[("upload", CHEAT)])
        included = range(CHEAT if refusal else CHEAT + 1)
        assert self.server.included == tuple(included)
        expected = [sum(INPUTS[i][j] for i in included) for j in range(5)]
        assert self.ring.to_ints(self.server.total[0]) == expected
        return refusal


def flipped(data, place):
    changed = bytearray(data)
    changed[place] ^= 1
    return bytes(changed)


def test_an_honest_upload_made_by_hand_counts():
    poll = Poll()
    assert poll.refusal_of(poll.upload(*poll.reports())) is None


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([-4, 5, 0, 5, 6], id="a vote that adds up to one"),
        pytest.param([0, 2, 0, 5, 6], id="a double vote"),
        pytest.param([1, 1, 0, 5, 6], id="two votes"),
        pytest.param([0, 1, 0, 11, 6], id="a good vote, and a score that fits the bits"),
        pytest.param([0, 1, 0, 5, 16], id="a score past the bits"),
        pytest.param([0, 1, 0, 5, -1], id="a negative score"),
    ],
)
def test_an_input_outside_the_terms(values):
    poll = Poll()
    poll.parties[CHEAT] = poll.holding(CHEAT, values)
    assert FAILED in poll.refusal_of(poll.answer(CHEAT))


@pytest.mark.parametrize("report", [0, 1])
@pytest.mark.parametrize("change", [1, -4, 2**32])
def test_a_proof_for_another_input(report, change):
    """A multiple of the ring's modulus would vanish from the sum, and is still refused."""
    poll = Poll()
    leader, helper = poll.reports()
    share = leader[report][SHARE]
    first = (int.from_bytes(share[:16], "little") + change) % (2**128 - 7 * 2**66 + 1)
    leader[report][SHARE] = first.to_bytes(16, "little") + share[16:]
    assert FAILED in poll.refusal_of(poll.upload(leader, helper))


@pytest.mark.parametrize("report", [0, 1])
@pytest.mark.parametrize("operator", [0, 1], ids=["leader", "helper"])
@pytest.mark.parametrize(
    ("field", "place"),
    [(NONCE, 0), (PUBLIC, 0), (PUBLIC, 32), (SHARE, 0), (SHARE, -33), (SHARE, -1)],
    ids=["nonce", "leader's part", "helper's part", "input", "proof", "blind"],
)
def test_shares_that_only_one_operator_would_accept(report, operator, field, place):
    poll = Poll()
    held = poll.reports()
    held[operator][report][field] = flipped(held[operator][report][field], place)
    assert FAILED in poll.refusal_of(poll.upload(*held))


def test_halves_of_two_valid_reports():
    poll = Poll()
    assert FAILED in poll.refusal_of(poll.upload(poll.reports()[0], poll.reports()[1]))


def test_a_share_that_is_no_field_element():
    poll = Poll()
    leader, helper = poll.reports()
    leader[1][SHARE] = b"\xff" * 16 + leader[1][SHARE][16:]
    assert FAILED in poll.refusal_of(poll.upload(leader, helper))


def test_the_reports_of_another_round_in_new_boxes():
    poll = Poll()
    assert FAILED in poll.refusal_of(poll.upload(*poll.reports(ctx=Poll().context.digest)))


def test_a_copy_of_another_clients_upload():
    poll = Poll()
    theirs = poll.holding(1, INPUTS[1]).receive(poll.server.request(1))
    copy = edited(theirs, lambda envelope: setattr(envelope.submission, "client", CHEAT))
    assert "does not open" in poll.refusal_of(copy)


def test_a_replayed_upload_counts_once():
    poll = Poll()
    upload = poll.upload(*poll.reports())
    forwarded = poll.server.receive(CHEAT, upload)
    poll.server.receive(AGGREGATOR, poll.parties[AGGREGATOR].receive(forwarded))
    assert "already submitted" in parse(poll.parties[AGGREGATOR].receive(forwarded)).verdict.refusal
    with pytest.raises(sa.ProtocolError):
        poll.server.receive(CHEAT, upload)
    poll.reach(None)
    assert poll.ring.to_ints(poll.server.total[0]) == [3, 1, 0, 25, 27]


@pytest.mark.parametrize("seed", range(40))
def test_an_upload_damaged_inside_or_outside_its_boxes(seed):
    poll, draw = Poll(), random.Random(seed)

    def damaged(data):
        place = draw.randrange(len(data))
        return draw.choice([flipped(data, place), data[:place], data + data[place:]])

    held = poll.reports()
    if seed % 2:
        own, field = draw.choice(draw.choice(held)), draw.randrange(3)
        own[field] = damaged(own[field])
    upload = poll.upload(*held)
    assert poll.refusal_of(upload if seed % 2 else Message(upload.header, damaged(upload.payload)))


def test_the_floor_counts_only_what_was_proved():
    poll = Poll(min_clients=5)
    poll.parties[CHEAT] = poll.holding(CHEAT, [1, 1, 0, 0, 0])
    with pytest.raises(sa.TooFewClientsError):
        poll.reach(None)
    assert poll.server.total is None


def test_a_server_cannot_try_a_second_note_on_one_report():
    poll = Poll()
    forwarded, aggregator = poll.server.receive(0, poll.answer(0)), poll.parties[AGGREGATOR]
    false = Message(forwarded.header, flipped(forwarded.payload, -40))
    assert FAILED in parse(aggregator.receive(false)).verdict.refusal
    assert "verified once" in parse(aggregator.receive(forwarded)).verdict.refusal


def test_only_the_operators_hold_the_verification_key(monkeypatch):
    """It is new for each context, is no key that a client can derive, and is in no message."""
    vdaf, used = type(reports_for(CLAIMS)[0].vdaf), []
    verify_init = vdaf.verify_init
    monkeypatch.setattr(vdaf, "verify_init", lambda *x: used.append(x[1]) or verify_init(*x))
    poll = Poll().reach(None)
    (key,) = set(used)
    client = poll.keys.keyring(CHEAT)
    for other in (SERVER, AGGREGATOR):
        assert key != client.shared_key(other, Label.VERIFY_KEY, poll.context.digest)
    for message in (*poll.requests.values(), *poll.replies.values()):
        assert key not in message.header + bytes(message.payload)
    poll.context = dataclasses.replace(poll.context, round=1 + poll.context.round)
    poll.server = poll.protocol.server(poll.context, poll.keys.keyring(SERVER))
    poll.parties = {0: poll.holding(0, INPUTS[0]), AGGREGATOR: poll.aggregator(memory_record())}
    poll.reach("upload").deliver(0, poll.answer(0))
    assert len(set(used)) == 2


def test_neither_operators_view_repeats_for_one_input():
    poll = Poll()
    views = []
    for _ in range(2):
        upload = poll.holding(0, INPUTS[0]).receive(poll.server.request(0))
        size = poll.server._sharing.open_size
        context = digest(Label.SETUP, poll.context.digest, b"")
        box = poll.keys.keyring(SERVER).box(0)
        leader = box.open(Label.LEADER_SHARE, context, bytes(upload.payload[:size]))
        with pytest.raises(sa.ProtocolError, match="does not open"):
            box.open(Label.SUBMISSION, context, bytes(upload.payload[size:]))
        box = poll.keys.keyring(AGGREGATOR).box(0)
        with pytest.raises(sa.ProtocolError, match="does not open"):
            box.open(Label.LEADER_SHARE, context, bytes(upload.payload[:size]))
        views.append(leader + box.open(Label.SUBMISSION, context, bytes(upload.payload[size:])))
    first, second = (np.frombuffer(view, np.uint64) for view in views)
    assert not (first == second).any()
