"""A scripted in-memory server against the whole `Client`, and fuzzing of what members decode."""

import contextlib
import json
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import secure_agg as sa
from deployment import Deployment
from roles import ACTIVE, Parties, edited, parse
from secure_agg._grpc.packets import Assembly, Packet, read_frame
from secure_agg.protocols import AGGREGATOR, Floors, Message
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.rounds.messages import ProtocolRun
from secure_agg_crypto.rounds.plan import describe_run, read_run

SETTLED = sa.Pairwise().settle(4, Floors())
ARRAYS = {
    "like": ["dict", ["x"], [["array", "int64", [], False]]],
    "options": {"bounds": [["max_input", 255]], "mean": False, "precision_bits": 22},
    "broadcast": ["array", "uint8", [], False],
}


def opening(protocol=SETTLED.description, arrays=ARRAYS, model=b"\1", number=1):
    announcement = json.dumps({"protocol": protocol, "arrays": arrays}).encode()
    names = {"task": b"task", "round": number, "attempt": b"attempt"}
    return Packet.of(announcement, b"", model, opening=names, ticket=b"t")


STEP = Packet.of(b"", b"", step=0, ticket=b"t")


class Script:
    """Stands in for a client's link. A callable packet is made when its turn comes."""

    def __init__(self, packets):
        self.packets, self.replies = list(packets), []

    def running(self):
        return contextlib.nullcontext()

    def receive(self):
        packet = self.packets.pop(0) if self.packets else None
        return packet(self) if callable(packet) else packet

    def reply(self, request, reply):
        self.replies.append(reply)

    def close(self):
        self.packets.clear()


def play(deployment, *packets, name="ann", **options):
    client = sa.Client(deployment.roster, deployment.key(name), deployment.address, **options)
    script = client._dialer = Script(packets)
    script.client = client
    client.run(lambda model: {"x": model})
    return script.replies


def start(script):
    """The first request of pairwise masking, with whatever context the client has derived."""
    run = Parties(ACTIVE, 4).reach("keys")
    context = script.client._loop._round.side._role._context.digest
    header = edited(run.server.request(0), lambda e: setattr(e, "context", context)).header
    return Packet.of(header, b"", request={}, ticket=b"t")


def described_run(protocol):
    return describe_run(ProtocolRun(protocol, Parties(protocol, 4).context))


def lowered(**changes):
    return json.dumps(["pairwise", 1, {**SETTLED.settings, **changes}])


@pytest.mark.parametrize(
    ("protocol", "reason"),
    [
        (lowered(threshold=2), "threshold is 2, below the floor of 3"),
        (lowered(min_clients=2), "below the floor of 3"),
        (lowered(active=False), "demand the active mode"),
        (lowered(neighbours=2), "complete graph"),
        (lowered(threshold=None), "settle"),
        (sa.TwoServer(min_clients=2).description, "below the floor of 3"),
        ('["paillier", 1, {"key_bits": 1024}]', "key_bits"),
        ('["plain", 1, {}]', "does not allow"),
        ('["pairwise", 2, {}]', "another version"),
    ],
)
def test_a_server_cannot_lower_a_members_floors(deployment, protocol, reason):
    with pytest.raises(sa.ProtocolError, match=reason):
        play(deployment, opening(protocol))
    described = json.loads(described_run(ACTIVE)) | {"protocol": protocol}
    with pytest.raises(sa.ProtocolError, match=reason):
        read_run(json.dumps(described).encode(), Roster.load(deployment.roster))


def test_differing_models_give_differing_contexts(deployment):
    def context(name, model):
        reply = play(deployment, opening(model=model), STEP, start, name=name)[-1]
        return parse(Message(reply.buffers[0])).context

    assert context("ann", b"\1") == context("bob", b"\1") != context("cat", b"\2")


def test_a_round_is_on_record_before_it_is_answered(deployment, monkeypatch):
    recorded = []

    def look(script, request, reply):
        path = f"{deployment.key('ann')}.state/rounds.sqlite"
        with contextlib.closing(sqlite3.connect(path)) as record:
            recorded.append(record.execute("SELECT * FROM answered").fetchall())

    monkeypatch.setattr(Script, "reply", look)
    play(deployment, opening(), STEP, start)
    assert recorded == [[], [], [(b"task".hex() + "/1",)]]


def test_replies_before_a_round_is_on_record_are_empty(deployment):
    for model in (b"\1", b"\2"):
        replies = play(deployment, opening(model=model), STEP)
        assert [(reply.kind, reply.size) for reply in replies] == [("reply", 0)] * 2


def test_of_two_processes_in_one_round_only_one_sends_a_message(deployment):
    def overtaken(script):
        assert play(deployment, opening(), STEP, start)[-1].size
        scripts.append(script)
        return start(script)

    scripts = []
    with pytest.raises(sa.ProtocolError, match="another process has answered"):
        play(deployment, opening(), STEP, overtaken)
    assert [reply.size for reply in scripts[0].replies] == [0, 0, 0]


def test_a_replayed_round_is_declined_also_after_a_restart(deployment):
    replies = play(deployment, opening(), STEP, start, opening(), STEP)
    assert [reply.kind for reply in replies] == ["reply"] * 3 + ["declined"] * 2
    assert "already answered" in play(deployment, opening(model=b"\2"))[0].frame.declined
    assert play(deployment, opening(number=2))[0].kind == "reply"


@pytest.mark.parametrize(
    "packets",
    [
        [STEP, STEP],
        [Packet.of(b"", b"", step=1, ticket=b"t")],
        [Packet.of(b"", b"", request={}, ticket=b"t")],
        [STEP, start, start],
    ],
)
@pytest.mark.parametrize("max_skips", [0, 5])
def test_requests_out_of_turn_end_the_client(deployment, packets, max_skips):
    with pytest.raises(sa.ProtocolError, match=r"out of turn|expected 'key_list'"):
        play(deployment, opening(), *packets, max_skips=max_skips)


def test_a_request_of_an_unopened_round_asks_for_the_opening(deployment):
    declined, *replies = play(deployment, STEP, opening(), STEP, start)
    assert (declined.kind, declined.frame.restarted) == ("declined", True)
    assert [reply.kind for reply in replies] == ["reply"] * 3


def test_a_replayed_opening_gives_one_outcome(deployment):
    closing = Packet.of(closing={"attempt": b"attempt", "included": True})
    client = deployment.client("ann")
    client._dialer = Script([opening(), STEP, opening(), STEP, closing])
    assert [outcome.included for outcome in client.run(lambda x: {"x": x})] == [True]


def test_a_round_starts_over_only_a_few_times(deployment):
    replies = play(deployment, *[opening(), STEP] * 5)
    assert [reply.kind for reply in replies] == ["reply"] * 8 + ["declined"] * 2


@st.composite
def mutations(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 4))] = draw(st.binary(max_size=4))
    return bytes(data)


@pytest.mark.parametrize(
    ("protocol", "stages"),
    [
        (ACTIVE, ["keys", "shares", "upload", "confirm", "unmask"]),
        (sa.TwoServer(), ["open", "upload", "release"]),
        (sa.Paillier(2048), ["upload", "release"]),
    ],
)
@settings(max_examples=150)
@given(data=st.data())
def test_a_mutated_header_never_gives_a_wrong_sum_or_a_stray_error(protocol, stages, data):
    run = Parties(protocol, 4).reach(data.draw(st.sampled_from(stages)))
    party = min(run.server.waiting)
    mutate_request = data.draw(st.booleans())
    message = run.server.request(party) if mutate_request else run.answer(party)
    # Hypothesis must see the same choices each time, so positions are drawn for a fixed length.
    edits = data.draw(st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3)), max_size=2))
    header = message.header
    for where, new in edits:
        cut = int(where * len(header))
        header = header[:cut] + new + header[cut + 1 :]
    try:
        spoilt = Message(header, message.payload)
        run.deliver(party, run.parties[party].receive(spoilt) if mutate_request else spoilt)
    except sa.ProtocolError:
        run.server.waiting -= {party} - {AGGREGATOR}
    with contextlib.suppress(sa.ProtocolError, sa.TooFewClientsError):
        assert len(run.finish()) >= 3


@given(mutations(opening().frame.SerializeToString()), st.lists(st.binary(max_size=40)))
def test_mutated_frames(frame, chunks):
    with (
        contextlib.suppress(sa.ProtocolError),
        contextlib.closing(Assembly(read_frame(frame))) as assembly,
    ):
        for chunk in chunks:
            assembly.add(chunk)
        assert assembly.missing == sum(read_frame(frame).sizes) - sum(map(len, chunks)) >= 0


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "array", "dict"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("x"), inner),
    max_leaves=5,
)


def replace_somewhere(data, tree):
    if not isinstance(tree, dict | list) or not tree or data.draw(st.integers(0, 4)) == 0:
        return data.draw(JSON)
    key = data.draw(st.sampled_from(list(tree) if isinstance(tree, dict) else range(len(tree))))
    copy = tree.copy()
    copy[key] = replace_somewhere(data, tree[key])
    return copy


@pytest.fixture(scope="module")
def lasting(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("fuzz")) as deployment:
        deployment.rounds = iter(range(1, 10**6))
        yield deployment


@settings(max_examples=300)
@given(data=st.data())
def test_mutated_announcements(lasting, data):
    honest = {"protocol": json.loads(SETTLED.description), "arrays": ARRAYS}
    key = data.draw(st.sampled_from(list(honest)))
    changed = honest | {key: replace_somewhere(data, honest[key])}
    packet = opening(
        json.dumps(changed["protocol"]), changed["arrays"], number=next(lasting.rounds)
    )
    with contextlib.suppress(sa.SecureAggError):
        assert [reply.kind for reply in play(lasting, packet, STEP)] == ["reply"] * 2


@settings(max_examples=200)
@given(data=st.data())
def test_mutated_contexts_at_the_aggregator(lasting, data):
    honest = json.loads(described_run(sa.TwoServer()))
    changed = json.dumps(replace_somewhere(data, honest)).encode()
    with contextlib.suppress(sa.ProtocolError):
        assert len(read_run(changed, Roster.load(lasting.roster)).context.digest) == 32
