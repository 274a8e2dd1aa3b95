"""A process fails. The round ends in the right sum over the reported members, or a named error."""

import signal
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS, read_until
from secure_agg._grpc.server_loop import ServerLoop
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord

VALUES = {"ann": 1, "bob": 2, "cat": 4, "dan": 8}
LIKE = np.zeros(600_000, np.int32)
REPLIES = ["join", "compute", "keys", "shares", "upload", "confirm", "unmask"]


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr("secure_agg._grpc.member_link.RECONNECT_SECONDS", 1.0)


def with_faulty_dan(deployment, fault, reply, **options):
    server = deployment.server(**options)
    script = Path(__file__).with_name("faulty_client.py")
    identity = deployment.roster, deployment.key("dan"), deployment.address
    deployment.spawn(sys.executable, script, *identity, 8, fault, reply)
    for name in CLIENTS[:3]:
        deployment.join(name, LIKE + VALUES[name])
    deployment.log.wait_for("joined", 4)
    return server


def checked_round(server):
    result = server.sum(like=LIKE)
    assert (result.value == sum(VALUES[name] for name in result.report.included)).all()
    return result.report


@pytest.mark.parametrize("stage", REPLIES)
def test_a_client_killed_at_each_stage_can_come_back(deployment, stage):
    server = with_faulty_dan(deployment, "kill", REPLIES.index(stage) + 1)
    assert checked_round(server).dropped == (() if stage in ("confirm", "unmask") else ("dan",))
    deployment.join("dan", LIKE + 8)
    deployment.log.wait_for("dan joined", 2)
    assert checked_round(server).included == CLIENTS


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("half", "connection was lost"),
        ("bad header", "malformed"),
        ("bad frame", "malformed"),
        ("oversized", "larger than this stage allows"),
        ("huge chunk", "connection was lost"),
    ],
)
@pytest.mark.parametrize(("protocol", "upload"), [("pairwise", 5), ("two-server", 3)])
def test_a_broken_upload_drops_only_its_sender(deployment, protocol, upload, fault, reason):
    server = with_faulty_dan(deployment, fault, upload, protocol=protocol)
    deployment.aggregator()
    report = checked_round(server)
    assert report.dropped == ("dan",)
    assert reason in report.reasons["dan"]


def test_a_stalled_client_misses_the_deadline(deployment):
    report = checked_round(with_faulty_dan(deployment, "stall", 5, timeout=3))
    assert report.reasons == {"dan": "it missed the deadline (upload stage)"}


def test_a_late_upload_does_not_spoil_the_next_round(deployment):
    server = with_faulty_dan(deployment, "late", 5, timeout=3)
    assert checked_round(server).dropped == ("dan",)
    assert checked_round(server).included == CLIENTS


@pytest.mark.parametrize(
    ("fault", "reply"), [("duplicate", 5), ("reconnect", 1), ("reconnect", 5), ("reconnect", 7 + 5)]
)
def test_a_duplicate_or_a_reconnect_loses_nobody(deployment, fault, reply):
    server = with_faulty_dan(deployment, fault, reply, timeout=60)
    assert [checked_round(server).included for _ in range(2)] == [CLIENTS] * 2


@pytest.mark.parametrize("protocol", ["two-server", sa.Paillier(2048)])
def test_an_aggregator_restart(deployment, protocol, monkeypatch):
    monkeypatch.setattr("secure_agg._grpc.member_link.RECONNECT_SECONDS", 60)
    processes, exchange = [], ServerLoop._exchange

    def restart():
        for old in processes:
            old.kill()
            old.wait()
        processes.append(deployment.command("aggregator", "agg", "--state", "state"))

    def restart_before_the_uploads(loop, parties):
        if loop._side.stage == "upload" and len(parties) > 1:
            restart()
        exchange(loop, parties)

    server = deployment.server(protocol=protocol)
    for name in CLIENTS:
        deployment.join(name, VALUES[name])
    for _ in range(2):
        restart()
        assert server.sum(like=0).value == 15
    with monkeypatch.context() as mid_round:
        mid_round.setattr(ServerLoop, "_exchange", restart_before_the_uploads)
        with pytest.raises(sa.ProtocolError, match="the aggregator failed in the upload stage"):
            server.sum(like=0)
    assert server.sum(like=0).value == 15


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_server_stopped_mid_round_leaves_no_file_and_no_waiting_client(deployment, how):
    np.save(deployment.folder / "x.npy", [1])
    before, record = set(deployment.folder.iterdir()), deployment.folder / "hub.key.state"
    server = deployment.command("serve", "hub", "--like", "x.npy", "--out", "sum.npy")
    read_until(server, "listening")
    client = deployment.command("join", "ann", "x.npy", "--timeout", 3)
    read_until(client, "taking part")
    server.send_signal(how)
    errors = client.communicate(timeout=60)[1]
    assert (server.wait(60), client.returncode) == (-9 if how == signal.SIGKILL else 130, 1)
    assert ("lost" if how == signal.SIGKILL else "the round failed at the server") in errors
    assert "Traceback" not in errors + server.stderr.read()
    made = {path.name for path in set(deployment.folder.iterdir()) - before}
    assert made == {"ann.key.state", "hub.key.state"}
    (entry,) = Entries(deployment.enter_context(closing(RoundRecord(record)))).entries()
    outcome = "unfinished" if how == signal.SIGKILL else "the round failed at the server"
    assert (entry.outcome, entry.contributors) == (outcome, None)


def test_a_client_joins_the_next_round_of_a_server_that_restarted(deployment):
    np.save(deployment.folder / "x.npy", [1])
    first = deployment.command("serve", "hub", "--like", "x.npy", "--out", "sum.npy")
    run = deployment.join("ann", np.array([1]))
    deployment.log.wait_for("taking part")
    first.kill()
    first.wait()
    with deployment.server() as server:
        for name in CLIENTS[1:]:
            deployment.join(name, np.array([VALUES[name]]))
        assert server.sum(like=np.array([0])).value.tolist() == [15]
    assert [outcome.included for outcome in run.result(60)] == [False, True]
    record = deployment.enter_context(closing(RoundRecord(deployment.folder / "ann.key.state")))
    assert {entry.outcome for entry in Entries(record).entries()} == {
        "not included: the server restarted in the middle of the round",
        "included",
    }


def test_ctrl_c_at_a_client(deployment):
    np.save(deployment.folder / "x.npy", [1])
    server = deployment.server()
    client = deployment.command("join", "dan", "x.npy")
    result = deployment.threads.submit(server.sum, like=np.array([0]))
    read_until(client, "taking part")
    client.send_signal(signal.SIGINT)
    assert "Traceback" not in client.communicate(timeout=60)[1]
    assert client.returncode == 130
    for name in CLIENTS[:3]:
        deployment.join(name, np.array([VALUES[name]]))
    assert (result.result().value.tolist(), result.result().report.dropped) == ([7], ("dan",))
