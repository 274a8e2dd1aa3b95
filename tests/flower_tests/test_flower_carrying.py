"""How a round's messages travel in Flower's, also to and from release 0.2."""

import contextlib
import json
import socket
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import pytest
from flwr.app import Array
from flwr.common import serde
from flwr.proto import recorddict_pb2
from flwr.server.superlink.linkstate import utils as superlink
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from small_app import (
    LARGE,
    LIMITS,
    MODEL,
    NODES,
    ask,
    ask_securely,
    assert_mean,
    grid_of,
    record,
    secured,
)
from wire_grid import answer_over, send_over

import released
import secure_agg as sa
from deployment import CLIENTS
from secure_agg.flower import SecureGrid, SecureMod, _letters

release_02 = released.release_02
SIZE = LARGE["w"].nbytes
SIX = range(2, 8)


@pytest.fixture
def keys(request):
    """The options of the grid and the nodes' configs, for a protocol with a roster or for None."""
    if request.param is None:
        return {}, {}
    files = request.getfixturevalue("deployment")
    options = {"roster": str(files.roster), "key": str(files.key("hub"))}
    options |= {"protocol": request.param} if request.param != "active" else {}
    return options, {
        node: {"secure-agg-roster": str(files.roster), "secure-agg-key": str(files.key(name))}
        for node, name in zip(NODES, CLIENTS, strict=True)
    }


def watched(grid):
    """The lists of all that is sent, and of all that comes back."""
    sent, answered, send = [], [], grid.send_and_receive

    def watching(messages, timeout=None):
        sent.extend(messages)
        answered.extend(replies := send(messages))
        return replies

    grid.send_and_receive = watching
    return sent, answered


def stored(messages):
    """The bytes that a SuperLink keeps of these messages, by the ID of each object."""
    objects = {key: x for one in messages for key, x in get_all_nested_objects(one).items()}
    return {key: x.deflate() for key, x in objects.items()}


@pytest.mark.parametrize("options", [{}, {"updates": True}])
@pytest.mark.parametrize("keys", [None, "active", "all-or-nothing"], indirect=True)
def test_the_superlink_gets_one_model_and_only_arrays_are_large(keys, options):
    sent, answered = watched(grid := secured(configs=keys[1]))
    assert_mean(ask_securely(grid, model=LARGE, **keys[0], **options)[0], NODES, LARGE)
    kept = stored(sent).values()
    assert SIZE < sum(map(len, kept)) < 1.5 * SIZE
    assert not any(LARGE["w"][:8].tobytes() in x for x in kept)
    large = [x for x in stored(sent + answered).values() if len(x) > 2**16]
    assert [x.split()[0] for x in large] == [b"ArrayChunk"] * (1 + len(NODES))


def test_the_records_of_revision_2_are_still_read():
    data = (Path(__file__).parents[1] / "fixtures/flower_arrays_revision_2.bin").read_bytes()
    content = serde.recorddict_from_proto(recorddict_pb2.RecordDict.FromString(data))
    fields = _letters.read(content)
    assert _letters.reads_arrays(fields)
    assert _letters.broadcast_in(content, fields["letter"]) == b"the model"


@pytest.mark.parametrize("keys", ["all-or-nothing"], indirect=True)
def test_each_rounds_one_upload_is_on_record_before_it_leaves(keys):
    grid = secured(configs=keys[1])
    grid.forgets = lambda *_: True
    (sent, answered), secure = watched(grid), SecureGrid(grid, **LIMITS, **keys[0])
    for _ in range(3):
        assert_mean(ask(secure, model=LARGE)[0], NODES, LARGE)
    assert grid.exchanges == 1 + 3
    requests, uploads = sent[len(NODES) :], answered[len(NODES) :]
    for first, again in zip(uploads, grid.send_and_receive(requests), strict=True):
        assert again.content["secure-agg-letter"] == first.content["secure-agg-letter"]
    assert len(grid.calls) == 3 * len(NODES)


def test_small_messages_have_no_arrays():
    sent, answered = watched(grid := secured())
    assert_mean(ask_securely(grid)[0], NODES)
    assert not any(x.content.array_records for x in sent + answered)


@pytest.mark.parametrize("fault", ["flipped", "cut", "absent", "earlier"])
def test_a_node_trains_on_no_broadcast_but_its_rounds(fault):
    secure, streams = SecureMod(), []

    def mod(message, context, call_next):
        if context.node_id == 2 and (held := message.content.get("secure-agg-broadcast")):
            streams.append(data := held.pop("bytes").data)
            faults = {"flipped": data[:-1] + bytes([data[-1] ^ 1]), "cut": data[:-1]}
            faults |= {"earlier": streams[0]}
            if data := (data if len(streams) == 1 else faults.get(fault)):
                held["bytes"] = Array("uint8", (len(data),), "secure-agg", data)
        return secure(message, context, call_next)

    wrapped = SecureGrid(grid := grid_of(mod, nodes=SIX), **LIMITS)
    assert_mean(ask(wrapped, model=LARGE)[0], SIX, LARGE)
    contents, errors = ask(wrapped, model=LARGE)
    assert_mean(contents, SIX[1:], LARGE)
    assert "broadcast" in errors[2] and grid.calls.count(("train", 2)) == 1


def test_a_model_that_is_forged_with_the_shared_key_is_refused(monkeypatch):
    monkeypatch.setattr(
        "secure_agg.flower._letters.broadcast_in", lambda _, held: held and bytes(SIZE)
    )
    contents, errors = ask_securely(grid := secured(), model=LARGE)
    assert not contents and not grid.calls
    assert "not the one that the server announced" in errors[2]


@pytest.mark.parametrize("gone", ["node", "message"])
def test_the_superlinks_own_error_is_the_nodes_reason(gone):
    grid, said = secured(nodes=SIX), []
    send = grid.send_and_receive

    def failing(messages, timeout=None):
        for message in messages:
            message.metadata.__dict__["_message_id"] = message.object_id
        replies = send([x for x in messages if x.metadata.dst_node_id != 4])
        for about in (x.metadata for x in messages if x.metadata.dst_node_id == 4):
            said.append(
                superlink.create_message_error_unavailable_res_message(about, "node_unavail")
                if gone == "node"
                else superlink.create_message_error_unavailable_ins_message(about.message_id, 1)
            )
        return [*said, *replies]  # In later exchanges it is stale.

    grid.send_and_receive = failing
    contents, errors = ask_securely(grid)
    assert_mean(contents, [2, 3, 5, 6, 7])
    assert errors == {4: said[0].error.reason}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"float_bound": 1, "clip": True}, "floats are clipped"),
        ({"l2_bound": 1}, "input is scaled down to l2_bound"),
    ],
)
def test_a_nodes_log_has_flowers_round_and_tells_scaling_from_clipping(options, words, caplog):
    grid = secured(sa.Policy(min_bound=1), train=lambda _, x: {k: v + 9 for k, v in x.items()})
    secure = SecureGrid(grid, max_weight=100, **options)
    FedAvg().start(secure, record(MODEL), num_rounds=2)
    lines = [x for x in caplog.messages if "this member's" in x]
    assert [x.partition(":")[0] for x in lines] == ["round 1"] * 4 + ["round 2"] * 4
    assert all(x.endswith(words) for x in lines)


@contextlib.contextmanager
def released_party(release, role, options):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/link")
        listener.listen()
        listener.settimeout(60)
        script = Path(__file__).with_name("released_party.py")
        with release.start(script, role, address, json.dumps(options)) as process:
            try:
                with Connection(listener.accept()[0].detach()) as link:
                    yield link
                out, err = process.communicate(timeout=60)
            finally:
                process.kill()
    assert process.returncode == 0, out + err


def with_old_node(grid, link, old):
    send = grid.send_and_receive

    def mixed(messages, timeout=None):
        theirs = [x for x in messages if x.metadata.dst_node_id == old]
        return send([x for x in messages if x not in theirs]) + send_over(link, theirs)

    grid.send_and_receive = mixed
    return grid


@pytest.mark.parametrize("keys", [None, "active"], indirect=True)
def test_a_node_of_release_0_2_takes_part_beside_new_ones(keys, release_02):
    with released_party(release_02, "node", keys[1]) as link:
        sent, _ = watched(grid := with_old_node(secured(configs=keys[1]), link, 3))
        secure = SecureGrid(grid, **LIMITS, **keys[0])
        for _ in range(2):
            assert_mean(ask(secure, model=LARGE)[0], NODES, LARGE)
    assert {x.metadata.dst_node_id for x in sent if x.content.array_records} == {2, 4, 5}


@pytest.mark.parametrize("keys", [None, "active"], indirect=True)
def test_a_server_of_release_0_2_gets_the_mean_of_new_nodes(keys, release_02):
    grid = secured(configs=keys[1])
    with released_party(release_02, "server", keys[0]) as link:
        answer_over(link, grid)
    assert grid.calls == [("train", node) for node in NODES]


def test_excluding_the_others_metrics_does_not_expose_an_old_nodes(release_02, monkeypatch):
    with released_party(release_02, "node", {}) as link:
        grid = with_old_node(secured(), link, 3)
        contents, errors = ask_securely(grid, exclude=["debug"])
        assert_mean(contents, [2, 4, 5])
        assert errors == {3: "its secure-agg is too old for exclude; upgrade it"}

        monkeypatch.setattr(SecureGrid, "_too_old", lambda *_: [])
        _, answered = watched(grid)
        ask_securely(grid, "evaluate", exclude=["*"])
    own = [x for x in answered if x.metadata.src_node_id == 3]
    assert own[-1].has_error() and not any("layout" in x.content["secure-agg"] for x in own[:-1])
