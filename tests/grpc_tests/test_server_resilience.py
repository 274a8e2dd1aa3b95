"""The server's side of restarts, signals, full disks and scarce descriptors."""

import errno
import signal
import socket
import sys
import tempfile
import threading

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS, Deployment
from support import python


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
@pytest.mark.parametrize("waiting_in", ["join", "compute"])
def test_a_client_that_restarts_before_its_keys_takes_part(deployment, protocol, waiting_in):
    deployment.aggregator()
    server, go, called = deployment.server(protocol=protocol), threading.Event(), threading.Event()
    result = deployment.threads.submit(server.sum, 1, require_all=True)
    first = deployment.client("ann")
    run = deployment.threads.submit(first.run, lambda _: called.set() or 1000)
    if waiting_in == "compute":
        for name in CLIENTS[1:]:
            deployment.join(name, lambda model: go.wait(60) and model)
        assert called.wait(60)
    deployment.log.wait_for("waiting for bob, cat, dan")
    deployment.log.wait_for("taking part")
    first.close()
    run.result()
    deployment.join("ann", lambda model: 10 * model)
    deployment.log.wait_for("ann joined", 2)
    go.set()
    for name in CLIENTS[1:] if waiting_in == "join" else ():
        deployment.join(name, lambda model: model)
    assert result.result().value == 13


def test_gathering_has_a_timeout_of_its_own(deployment):
    server = deployment.server(timeout=1000, gather_timeout=0.5)
    for name in CLIENTS[:3]:
        deployment.join(name, 1)
    deployment.log.wait_for("joined", 3)
    assert server.sum(like=0).report.reasons == {"dan": "it never connected (join stage)"}


def test_a_signal_handler_can_close_the_server_in_mid_round(deployment):
    server = deployment.server()
    main = threading.get_ident()
    runs = [deployment.join(name, 1) for name in CLIENTS[:3]]

    def interrupt():
        deployment.log.wait_for("waiting for dan")
        signal.pthread_kill(main, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, lambda *_: server.close())
    deployment.callback(signal.signal, signal.SIGUSR1, previous)
    deployment.threads.submit(interrupt)
    with pytest.raises(sa.ProtocolError, match="cancelled"):
        server.sum(like=0)
    assert [outcome.included for run in runs for outcome in run.result()] == [False] * 3


def test_a_full_disk_at_the_server_is_its_own_fault_and_members_stay(deployment, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    value, server = np.ones(100_000, np.int64), deployment.server()
    runs = [deployment.join(name, value, rounds=2) for name in CLIENTS]
    with monkeypatch.context() as disk:
        disk.setattr(tempfile, "TemporaryFile", full)
        with pytest.raises(sa.InputError, match="this machine cannot hold .* No space left"):
            server.sum(like=value)
    with monkeypatch.context() as limit:
        limit.setattr("secure_agg_crypto.rounds.client.MAX_JSON_BYTES", 100)
        with pytest.raises(sa.InputError, match="description .* over the limit"):
            server.sum(like=value)
    assert (server.sum(like=value).value == 4).all()
    reasons = [[outcome.reason for outcome in run.result()] for run in runs]
    assert reasons == [["the round failed at the server", ""]] * 4


LIMITED = """
import resource, sys, secure_agg as sa
sa.Server
for hard in (resource.getrlimit(resource.RLIMIT_NOFILE)[1], 36):
    resource.setrlimit(resource.RLIMIT_NOFILE, (24, hard))
    try:
        sa.Server(*sys.argv[1:], "127.0.0.1:0").close()
        print(resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 3 * 20)
    except sa.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
def test_a_low_limit_on_descriptors_is_raised_or_named(tmp_path):
    with Deployment(tmp_path, [f"c{i}" for i in range(20)]) as large:
        raised, refused = python("-c", LIMITED, large.roster, large.key("hub")).splitlines()
    assert raised == "True"
    assert "may open only 36 files" in refused


@pytest.mark.parametrize("taken", ["127.0.0.1", "::1"])
def test_a_port_that_is_taken_on_one_address_of_a_name(deployment, taken):
    family = socket.AF_INET6 if ":" in taken else socket.AF_INET
    try:
        other = deployment.enter_context(socket.create_server((taken, 0), family=family))
    except OSError:
        pytest.skip(f"this machine has no {taken}")
    deployment.address = f"localhost:{other.getsockname()[1]}"
    with pytest.raises(sa.InputError, match=f"in use on {taken}"):
        deployment.server()
