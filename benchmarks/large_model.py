"""Client processes sum 100 million float32 values each, over loopback."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import secure_agg as sa
from benchmarks.measure import isolated, memory_mb
from secure_agg._cli.main import run as command

VALUES = 100_000_000
CLIENT = f"""
import sys, numpy, secure_agg
secure_agg.Client(*sys.argv[1:4]).run(lambda _: numpy.full({VALUES}, int(sys.argv[4]), "float32"))
"""


def enrol(folder, clients):
    """Writes the keys of "hub" and of clients 0, 1 and so on, and returns their roster's path."""
    roster = f"{folder}/roster.toml"
    for name in ["hub", *range(clients)]:
        command(["keygen", str(name), "--dir", folder])
    members = [f"{folder}/{client}.pub" for client in range(clients)]
    command(["roster", "--server", f"{folder}/hub.pub", "--out", roster, *members])
    return roster


def serve(clients, broadcast):
    with tempfile.TemporaryDirectory() as scratch:
        folder, roster = Path(scratch), enrol(scratch, clients)
        with sa.Server(roster, folder / "hub.key", "127.0.0.1:0", timeout=600) as server:
            start = [sys.executable, "-c", CLIENT, roster]
            processes = [
                subprocess.Popen([*start, folder / f"{client}.key", server.address, str(client)])
                for client in range(clients)
            ]
            like = np.broadcast_to(np.float32(1), VALUES)
            result = server.sum(np.array(like) if broadcast else None, like=like, float_bound=8)
        peak = memory_mb()
        for process in processes:
            process.wait()
    if not result.value.min() == result.value.max() == sum(range(clients)):
        raise AssertionError("the sum is wrong")
    return {
        "clients": clients,
        "broadcast": broadcast,
        "seconds": result.report.seconds,
        "mb": peak,
    }


def run():
    return {"rows": [isolated(serve, *case) for case in ((3, False), (5, False), (5, True))]}
