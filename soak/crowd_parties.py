"""The crowd's processes: a server that measures itself, an aggregator, and groups of clients."""

import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any
from unittest import mock

import numpy as np

import secure_agg as sa
from secure_agg_crypto.identity.roster import Roster
from soak.children import end_with_parent, reply
from soak.keys import AGGREGATOR, ROSTER, SERVER

BITS = 16


def vector(name: str, number: int, size: int) -> Any:
    return np.random.default_rng([number, *name.encode()]).integers(0, 2**BITS, size, np.int32)


def serve(protocol: str, size: int, rounds: int, seconds: float) -> None:
    terms, measured = sa.Terms(np.zeros(size, np.int32), bitwidth=BITS), []
    place = ROSTER, f"{SERVER}.key", "127.0.0.1:0"
    with sa.Server(*place, protocol=protocol, timeout=seconds) as server:
        reply(address=server.address)
        for number in range(rounds):
            wall, cpu = time.perf_counter(), time.process_time()
            result = server.aggregate(terms, {"number": number, "size": size})
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            np.save(f"{protocol}-{number}.npy", result.value)
            times = {"wall_seconds": round(wall, 2), "cpu_seconds": round(cpu, 2)}
            measured.append({"included": len(result.report.included), **times})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    reply(rounds=measured, peak_mib=round(peak / (2**20 if sys.platform == "darwin" else 2**10)))


def take_part(name: str, address: str) -> None:
    if name == AGGREGATOR:
        with sa.Aggregator(ROSTER, f"{name}.key", address) as aggregator:
            aggregator.run()
    else:
        with sa.Client(ROSTER, f"{name}.key", address) as client:
            client.run(lambda asked: vector(name, int(asked["number"]), int(asked["size"])))


def host(address: str, names: list[str]) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 256 + 16 * len(names))
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    # A thread that waits for the interpreter lock wakes at this interval. With hundreds of them,
    # the default of 5 ms spends both cores on waking.
    sys.setswitchinterval(1)
    # Checking a roster takes a key operation for each member. Here one check serves all threads.
    loaded = mock.patch.object(Roster, "load", return_value=Roster.load(ROSTER))
    with loaded, ThreadPoolExecutor(len(names)) as pool:
        members = {pool.submit(take_part, name, address): name for name in names}
        for member in as_completed(members):
            if error := member.exception():
                print(f"{members[member]} left: {error!r}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    end_with_parent()
    if sys.argv[1] == SERVER:
        serve(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5]))
    else:
        host(sys.argv[1], sys.argv[2:])
