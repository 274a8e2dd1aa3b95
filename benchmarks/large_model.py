"""Three members average a bfloat16 model folder from the command line, over loopback or by file.

Each process's private memory (`RssAnon`) is read every 20 ms.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np

from secure_agg._cli.main import run as command

MEMBERS = 3
TENSOR_VALUES = 20_000_000
ENCODINGS = {
    "fixed point": ["--float-bound", "8"],
    "updates, L2, 16 bits": ["--updates", "--l2-bound", "1000", "--bits", "16"],
}
WAYS = [("pairwise", "live"), ("two-server", "live"), ("all-or-nothing", "live")]
WAYS += [("two-server", "collected"), ("all-or-nothing", "collected")]
CASES = [(10**8, encoding, *way) for encoding in ENCODINGS for way in WAYS]
CASES += [(10**9, "fixed point", *way) for way in WAYS]
CASES += [(10**9, "updates, L2, 16 bits", "all-or-nothing", "collected")]
_BLOCK = 1_000_000


def enrol(folder, clients, *, aggregator=False):
    """Writes the keys of "hub" and of clients 0, 1 and so on, and returns their roster's path."""
    roster = f"{folder}/roster.toml"
    for name in ["hub", "helper", *range(clients)]:
        command(["keygen", str(name), "--dir", folder])
    members = [f"{folder}/{client}.pub" for client in range(clients)]
    members += ["--aggregator", f"{folder}/helper.pub"] * aggregator
    command(["roster", "--server", f"{folder}/hub.pub", "--out", roster, *members])
    return roster


def block(member):
    """Every block of a model is this one. The start is member -1, and the mean is member 1."""
    base = np.random.default_rng(0).integers(-64, 64, _BLOCK)
    return ((base + member + 1) / 256).astype(ml_dtypes.bfloat16)


def save(folder, values, member):
    size, starts = 2 * TENSOR_VALUES, range(0, 2 * values, 2 * TENSOR_VALUES)
    entries = {
        f"layer.{n}.weight": {
            "dtype": "BF16",
            "shape": [TENSOR_VALUES // 1000, 1000],
            "data_offsets": [start, start + size],
        }
        for n, start in enumerate(starts)
    }
    header, data = json.dumps(entries).encode(), block(member).tobytes()
    folder.mkdir()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _ in range(values // _BLOCK):
            file.write(data)


def check(folder, values):
    path, expected = folder / "model.safetensors", block(1).astype(np.float32)
    found = np.memmap(path, ml_dtypes.bfloat16, "r", path.stat().st_size - 2 * values)
    for part in found.reshape(-1, _BLOCK):
        if not np.abs(part.astype(np.float32) - expected).max() < 2**-9:
            raise AssertionError("the mean is wrong")


def together(folder, peaks, *commands):
    """Runs commands at once, and notes the highest private memory of each kind."""
    running = []
    with tempfile.TemporaryFile("w+") as log:
        for verb, name, *more in commands:
            own = ["--roster", "roster.toml", "--key", f"{name}.key", *more]
            start = [sys.executable, "-m", "secure_agg", verb, *own]
            running.append((verb, subprocess.Popen(start, cwd=folder, stdout=log, stderr=log)))
        while running := [(verb, process) for verb, process in running if process.returncode != 0]:
            for verb, process in running:
                for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                    if line.startswith("RssAnon"):
                        peaks[verb] = max(peaks.get(verb, 0), int(line.split()[1]) / 1024)
                if process.poll():
                    for _, other in running:
                        other.kill()
                    log.seek(0)
                    raise RuntimeError(log.read())
            time.sleep(0.02)


def steps(protocol, way, updates):
    """Lists of commands. Those in one list run at the same time."""
    terms, start = ["--terms", "terms.toml"], ["--like", "start"]
    hub = [*terms, *start, "--protocol", protocol, "--out", "mean"]
    members, helped = list(map(str, range(MEMBERS))), protocol == "two-server"
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    if way == "live":
        connect = ["--connect", address]
        joins = [["join", x, f"model{x}", *terms, *connect] for x in members]
        helper = [["aggregator", "helper", *connect, "--state", "helper.state"]] * helped
        return [[["serve", "hub", *hub, "--listen", address], *joins, *helper]]
    own = [*terms, *start * updates, "--protocol", protocol]
    submits = [[["submit", x, f"model{x}", *own, "--out", f"{x}.sub"]] for x in members]
    if not helped:
        return [*submits, [["collect", "hub", *hub, *(f"{x}.sub" for x in members)]]]
    url = f"http://{address}"
    posts = [["submit", x, f"model{x}", *own, "--to", url] for x in members]
    release = ["release", "helper", *terms, "--from", url]
    return [[["collect", "hub", *hub, "--listen", address], *posts, release]]


def measure(values, encoding, protocol, way):
    with tempfile.TemporaryDirectory() as scratch:
        folder, peaks = Path(scratch), {}
        enrol(scratch, MEMBERS, aggregator=protocol == "two-server")
        for member in range(-1, MEMBERS):
            save(folder / ("start" if member < 0 else f"model{member}"), values, member)
        settings = ["--mean", "--name", "benchmark", *ENCODINGS[encoding]]
        command(["terms", "--like", f"{folder}/start", "--out", f"{folder}/terms.toml", *settings])
        start = time.perf_counter()
        for commands in steps(protocol, way, "--updates" in settings):
            together(folder, peaks, *commands)
        seconds = time.perf_counter() - start
        check(folder / "mean", values)
    return {"case": [values, encoding, protocol, way], "seconds": seconds, "peaks": peaks}


def run():
    return {"rows": [measure(*case) for case in CASES]}
