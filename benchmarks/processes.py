"""A weighted round between processes, beside the same values sent in the clear over TLS."""

import asyncio
import contextlib
import queue
import statistics
import subprocess
import sys
import tempfile
import time

import grpc
import numpy as np

import secure_agg as sa
from benchmarks.large_model import enrol
from benchmarks.measure import WEIGHTED, isolated, weights
from secure_agg._grpc import links
from secure_agg._grpc.packets import CHUNK_BYTES
from secure_agg_crypto.identity.key_files import load_identity

ROUNDS = 4  # The first waits for the clients to start and connect, and is not counted.


def model(values, factor):
    """Every client holds a multiple of one vector, so that the whole result is cheap to check."""
    return np.random.default_rng(0).random(values, np.float32) * np.float32(factor)


def factors(clients):
    return np.linspace(-0.5, 1, clients)


def check(found, factor):
    if not np.abs(found - model(len(found), factor)).max() < 1e-4:
        raise AssertionError("the result is wrong")


@contextlib.contextmanager
def started(function, folder, address, clients, values):
    """Runs `function` in a process for each client."""
    name, processes = function.__name__, []
    try:
        for client in range(clients):
            call = name + repr((folder, address, client, clients, values))
            script = f"from {function.__module__} import {name}; {call}"
            processes.append(subprocess.Popen([sys.executable, "-c", script]))
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def secure_client(folder, address, client, clients, values):
    update = sa.Weighted(model(values, factors(clients)[client]), weights(clients)[client])
    sa.Client(f"{folder}/roster.toml", f"{folder}/{client}.key", address).run(lambda _: update)


def secure(folder, clients, values):
    like, times = np.broadcast_to(np.float32(0), values), []
    server = sa.Server(f"{folder}/roster.toml", f"{folder}/hub.key", "127.0.0.1:0", timeout=300)
    with server, started(secure_client, folder, server.address, clients, values):
        for _ in range(ROUNDS):
            start = time.perf_counter()
            result = server.mean(like=like, require_all=True, **WEIGHTED)
            times.append(time.perf_counter() - start)
    check(result.value, np.average(factors(clients), weights=weights(clients)))
    return {"seconds": statistics.median(times[1:]), "upload": result.report.upload_bytes}


def clear_client(folder, address, client, clients, values):
    raw = model(values, factors(clients)[client]).data.cast("B")
    trust = links.member_credentials(load_identity(f"{folder}/hub.key", None).public)
    requests = queue.SimpleQueue()

    def chunks():
        while requests.get():
            for start in range(0, len(raw), CHUNK_BYTES):
                yield bytes(raw[start : start + CHUNK_BYTES])

    options = [*links.MEMBER_OPTIONS, ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(address, trust, options) as channel:
        for request in channel.stream_stream(f"/{links.SERVICE}/{links.METHOD}")(chunks()):
            requests.put(request)
        requests.put(None)


async def serve_clear(folder, clients, values):
    arrivals, done, times = asyncio.Queue(), asyncio.Event(), []

    async def connect(_, link):
        arrivals.put_nowait(link)
        await done.wait()

    async def add(link, total):
        await link.write(b"send")
        for start in range(0, values, CHUNK_BYTES // 4):
            total[start : start + CHUNK_BYTES // 4] += np.frombuffer(await link.read(), np.float32)

    methods = {links.METHOD: grpc.stream_stream_rpc_method_handler(connect)}
    service = grpc.method_handlers_generic_handler(links.SERVICE, methods)
    server = grpc.aio.server(handlers=[service], options=links.SERVER_OPTIONS)
    identity = load_identity(f"{folder}/hub.key", None)
    port = server.add_secure_port("127.0.0.1:0", links.server_credentials(identity))
    await server.start()
    with started(clear_client, folder, f"127.0.0.1:{port}", clients, values):
        connected = [await asyncio.wait_for(arrivals.get(), 300) for _ in range(clients)]
        for _ in range(ROUNDS):
            start, total = time.perf_counter(), np.zeros(values, np.float32)
            await asyncio.gather(*(add(link, total) for link in connected))
            times.append(time.perf_counter() - start)
        done.set()
        await server.stop(5)
    check(total, factors(clients).sum())
    return {"seconds": statistics.median(times[1:]), "upload": total.nbytes}


def clear(folder, clients, values):
    return asyncio.run(serve_clear(folder, clients, values))


def run(clients=10, values=25_000_000):
    with tempfile.TemporaryDirectory() as folder:
        enrol(folder, clients)
        sides = {side.__name__: isolated(side, folder, clients, values) for side in (secure, clear)}
    return {"case": [clients, values], **sides}
