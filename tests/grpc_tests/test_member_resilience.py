"""Members outlast cut links, servers and their own bad rounds, and dial through proxies."""

import asyncio
import contextlib
import itertools
import os
import socket
import struct
import sys
import threading

import grpc
import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS
from secure_agg._addresses import parse_address
from secure_agg._grpc.dialer import redial_pauses
from secure_agg._grpc.member_link import RECONNECT_SECONDS
from secure_agg._grpc.proxies import proxy_for


def join_others(deployment):
    for name in CLIENTS[1:]:
        deployment.join(name, 1)


def test_a_client_redials_while_its_callback_runs(deployment):
    server, client, calls = deployment.server(timeout=60), deployment.client("ann"), []

    def train(_):
        calls.append(None)
        for count in range(2, 5):
            client._dialer._disconnect()
            deployment.log.wait_for("ann joined", count)
        return 10

    deployment.threads.submit(client.run, train)
    join_others(deployment)
    assert (server.sum(like=0).value, len(calls)) == (13, 1)


def test_a_failed_server_is_told_from_one_that_closed(deployment):
    server = deployment.server()
    run = deployment.join("ann", 1)
    join_others(deployment)
    with contextlib.suppress(KeyError), server:
        server.sum(like=0)
        raise KeyError
    with pytest.raises(sa.ProtocolError, match="the server failed") as caught:
        run.result(60)
    assert [outcome.included for outcome in caught.value.outcomes] == [True]


def test_members_stay_for_the_next_server(deployment):
    identity = deployment.roster, deployment.key("agg"), deployment.address
    aggregator = deployment.enter_context(sa.Aggregator(*identity, stay=True))
    serving = deployment.threads.submit(aggregator.run)
    clients = [deployment.client(name, stay=True) for name in CLIENTS]
    runs = [deployment.threads.submit(client.run, lambda _: 2, rounds=3) for client in clients]
    for fails in (False, True, False):
        with contextlib.suppress(KeyError), deployment.server(protocol="two-server") as server:
            assert server.sum(like=0).value == 8
            if fails:
                raise KeyError
    assert [[x.included for x in run.result(60)] for run in runs] == [[True] * 3] * 4
    assert not serving.done()
    aggregator.close()
    serving.result(60)


COUNT = sa.Terms(0, max_input=9)
NAMED = sa.Terms(0, max_input=9, name="May")
NOISY = sa.Terms(np.zeros(2), l2_bound=1, privacy=sa.Privacy(epsilon=1, delta=1e-6))


@pytest.mark.parametrize(
    ("options", "good", "bad", "words"),
    [
        ({"policy": sa.Policy(terms=[COUNT])}, COUNT, NAMED, "not approved"),
        ({}, NAMED, NAMED, "already uploaded"),
        ({"max_bound_sets": 1}, COUNT, sa.Terms(0, max_input=8), "sets of bounds"),
        ({"policy": sa.Policy(min_bound=8)}, COUNT, sa.Terms(0.0, l2_bound=1), "min_bound"),
        ({"policy": sa.Policy(epsilon=50, delta=1e-6)}, NOISY, COUNT, "has no noise"),
    ],
    ids=["terms", "name", "bounds", "clipping", "budget"],
)
def test_a_staying_member_refuses_an_opening_and_stays(deployment, options, good, bad, words):
    server, calls = deployment.server(timeout=60), []

    def give(_):
        calls.append(None)
        return np.zeros(2) if good is NOISY else 2

    clients = [deployment.client(name, stay=True, **options) for name in CLIENTS]
    runs = [deployment.threads.submit(client.run, give, rounds=2) for client in clients]
    server.aggregate(good)
    for _ in range(2):
        with pytest.raises(sa.TooFewClientsError, match="only 0 of 4"):
            server.aggregate(bad)
    assert len(calls) == 4
    assert sum("staying for" in x and words in x for x in deployment.log.lines) == 8
    assert server.aggregate(COUNT if good is NAMED else good).report.included == CLIENTS
    assert [[x.included for x in run.result(60)] for run in runs] == [[True, True]] * 4


def test_a_staying_member_refuses_weak_floors_and_leaves_for_a_misfit(deployment, monkeypatch):
    server = deployment.server(timeout=60)
    clients = [deployment.client(name, stay=True) for name in CLIENTS]
    runs = [deployment.threads.submit(client.run, lambda _: 2) for client in clients]
    with monkeypatch.context() as patch, pytest.raises(sa.TooFewClientsError):
        weak = sa.Pairwise(min_clients=2, threshold=2).settle(4)
        patch.setattr("secure_agg_crypto.rounds.cohort.Cohort.settle", lambda *_: weak)
        server.aggregate(COUNT)
    assert sum("staying for" in x and "floor" in x for x in deployment.log.lines) == 4
    assert server.aggregate(COUNT).value == 8
    with pytest.raises(sa.TooFewClientsError):
        server.sum(like=0, max_input=1)
    assert all(isinstance(run.exception(60), sa.InputError) for run in runs)


def test_redialling_starts_fast_and_backs_off_within_a_servers_patience():
    pauses = list(itertools.islice(redial_pauses(), 200))
    waits = list(itertools.accumulate(pauses))
    assert max(pause for pause, waited in zip(pauses, waits, strict=True) if waited < 4) <= 0.5
    assert 3 < min(pauses[100:]) < max(pauses) <= RECONNECT_SECONDS / 2
    assert len(set(pauses[100:])) > 90


def test_skips_are_counted_and_their_cause_stays_local(deployment):
    values = iter([KeyError("private"), sa.ProtocolError("private"), np.zeros(3), 5, KeyError()])

    def callback(_):
        if isinstance(value := next(values), Exception):
            raise value
        return value

    server = deployment.server()
    run = deployment.threads.submit(deployment.client("ann", max_skips=3).run, callback)
    join_others(deployment)
    results = [server.sum(like=0) for _ in range(5)]
    assert [result.value for result in results] == [3, 3, 3, 8, 3]
    (reason,) = {result.report.reasons["ann"] for result in results if result.value == 3}
    assert "it failed, or its input does not fit" in reason
    with pytest.raises(KeyError):
        run.result(60)


def test_first_use_after_the_main_thread_has_ended(deployment):
    program = """
import asyncio, sys, threading
import secure_agg as sa
def late():
    threading.main_thread().join()
    with sa.Server(sys.argv[1], "hub.key", sys.argv[2]) as server:
        for name in ("ann", "bob", "cat", "dan"):
            run = sa.Client(sys.argv[1], name + ".key", sys.argv[2]).run_async(lambda _: 2)
            threading.Thread(target=asyncio.run, args=[run]).start()
        print(server.sum(like=0).value)
threading.Thread(target=late).start()
"""
    process = deployment.spawn(sys.executable, "-c", program, deployment.roster, deployment.address)
    output, errors = process.communicate(timeout=60)
    if (3, 12) <= sys.version_info < (3, 12, 3):  # These start no thread at that point.
        assert errors.endswith("keep the main thread alive, or use Python 3.12.3 or later\n")
    else:
        assert output == "8\n", errors


def test_without_threads_parties_name_the_cause_and_a_simulation_goes_on(deployment, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    client, loop = deployment.client("ann"), asyncio.new_event_loop()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        patch.setattr(asyncio, "new_event_loop", lambda: loop)
        for call in deployment.server, lambda: client.run(lambda _: 1):
            with pytest.raises(sa.SecureAggError, match="could not start a thread .* the limits"):
                call()
        assert sa.secure_sum([1, 2, 3]).value == 6
    assert loop.is_closed()


class MockProxy:
    """Answers with a status. With 200 it tunnels to the test's own server, whatever is asked."""

    def __init__(self, deployment, status):
        self.requests, self.answers, self._status = [], bytearray(), status
        self._target = "127.0.0.1", int(deployment.address.split(":")[1])
        self._listener = deployment.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.place = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with contextlib.suppress(OSError), self._listener.accept()[0] as near:
            self.requests.append(near.recv(4096))
            near.sendall(b"HTTP/1.0 %d Status\r\n\r\n" % self._status)
            if self._status == 200:
                with socket.create_connection(self._target) as far:
                    threading.Thread(
                        target=self._copy, args=(far, near, self.answers), daemon=True
                    ).start()
                    self._copy(near, far, bytearray())

    def _copy(self, source, sink, seen):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                seen += data
                sink.sendall(data)


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch


def behind_proxy(deployment, **options):
    client = sa.Client(deployment.roster, deployment.key("ann"), "hub.invalid:443", **options)
    return deployment.enter_context(client)


def test_only_a_distant_server_is_dialled_through_the_proxy(deployment, environment):
    server, proxy = deployment.server(timeout=30), MockProxy(deployment, 200)
    environment.setenv("HTTPS_PROXY", f"http://{proxy.place}")
    deployment.threads.submit(behind_proxy(deployment).run, lambda _: 10)
    environment.setenv("https_proxy", f"http://{proxy.place}")
    join_others(deployment)
    assert server.sum(like=0).value == 13
    assert [request.split()[:2] for request in proxy.requests] == [[b"CONNECT", b"hub.invalid:443"]]


@pytest.mark.skipif(
    tuple(map(int, grpc.__version__.split(".")[:2])) < (1, 83), reason="needs gRPC 1.83"
)
def test_a_link_has_a_hybrid_key_exchange(deployment, environment):
    server, proxy = deployment.server(timeout=30), MockProxy(deployment, 200)
    environment.setenv("HTTPS_PROXY", f"http://{proxy.place}")
    deployment.threads.submit(behind_proxy(deployment).run, lambda _: 10)
    join_others(deployment)
    server.sum(like=0)
    # TLS's ServerHello: the extension key_share, with X25519MLKEM768 and its 1,120 bytes.
    assert struct.pack(">4H", 51, 1124, 0x11EC, 1120) in proxy.answers[:200]


@pytest.mark.parametrize("status", [403, 407])
def test_a_proxys_refusal_is_named(deployment, environment, status, capfd):
    proxy = MockProxy(deployment, status)
    environment.setenv("HTTPS_PROXY", f"http://me:hunter2@{proxy.place}")
    with pytest.raises(sa.ProtocolError, match=f"{proxy.place} answered {status}") as caught:
        behind_proxy(deployment, timeout=10).run(lambda _: 1)
    assert b"bWU6aHVudGVyMg==" in proxy.requests[0]
    assert "hunter2" not in str(caught.value) + capfd.readouterr().err


def test_a_proxy_that_is_down_is_named(deployment, environment):
    environment.setenv("HTTPS_PROXY", f"http://me:hunter2@{deployment.address}")
    client = behind_proxy(deployment)
    deployment.threads.submit(client.run, lambda _: 1)
    deployment.log.wait_for(f"the proxy at {deployment.address} cannot be reached")
    assert "hunter2" not in "".join(deployment.log.lines)


@pytest.mark.parametrize("url", ["socks5://me:hunter2@127.0.0.1:1", "http://me:hunter2/@127.0.0.1"])
def test_an_unusable_proxy_is_refused_unless_the_server_is_exempt(deployment, environment, url):
    environment.setenv("HTTPS_PROXY", url)
    with pytest.raises(sa.InputError, match="must have the form") as caught:
        behind_proxy(deployment)
    assert "hunter2" not in str(caught.value)
    environment.setenv("NO_PROXY", ".invalid")
    assert behind_proxy(deployment)._dialer._proxy is None


@pytest.mark.parametrize(
    ("settings", "exempt", "proxied"),
    [
        ({"NO_PROXY": "10.0.0.0/8"}, "10.1.2.3", "11.0.0.1"),
        ({"no_proxy": "x.invalid, bad/range,,10.9.9.9/16 "}, "10.9.0.1", "10.8.0.1"),
        ({"no_proxy": "10.0.0.0/8,fd00::/8"}, "[fd12::1]", "[fe00::1]"),
        ({"no_proxy": "fd00::1"}, "[FD00:0::1]", "[fd00::2]"),
        ({"no_proxy": "[fd00::]/64"}, "[fd00::1]", "10.0.0.1"),
        ({"no_proxy": "0.0.0.0/0"}, "192.0.2.1", "hub.invalid"),
        ({"no_proxy": "10.0.0.1"}, "10.0.0.1", "110.0.0.1"),
        ({"no_proxy": "Corp.invalid"}, "hub.corp.INVALID", "megacorp.invalid"),
        ({"no_proxy": "a.invalid:443,b.invalid:80"}, "a.invalid", "b.invalid"),
        ({"no_grpc_proxy": "10.0.0.0/8", "no_proxy": "*"}, "10.0.0.1", "hub.invalid"),
        ({"no_grpc_proxy": "", "no_proxy": "*"}, "localhost", "hub.invalid"),
    ],
)
def test_which_servers_are_exempt_from_the_proxy(environment, settings, exempt, proxied):
    """Only the choice is made. Nothing is dialled."""
    for name, value in (settings | {"https_proxy": "127.0.0.1:1"}).items():
        environment.setenv(name, value)
    assert proxy_for(parse_address(f"{exempt}:443")) is None
    assert proxy_for(parse_address(f"{proxied}:443")).place == "127.0.0.1:1"
    environment.setenv("grpc_proxy", "")
    assert proxy_for(parse_address(f"{proxied}:443")) is None
