"""Timing, and running scripts in processes and environments of their own."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
WEIGHTED = {"max_weight": 1000, "clip": True, "float_bound": 8, "bits": 32}
PACKAGES = {
    "flower": ["flwr==1.42.0"],
    "paillier": ["phe", "gmpy2", "sf-heu", "--prerelease=allow"],
    # Only its masking code is loaded, so it gets only what that imports. Ray is left out.
    "secretflow": [
        *("--no-deps", "secretflow==1.14.0b0", "numpy"),
        *("pandas==2.3.3", "python-dateutil", "pytz", "six"),
    ],
}


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def medians(functions, repeats, clock=seconds):
    """Takes turns, after a warm-up, so that a slow spell of the machine hits all alike."""
    rounds = [[clock(function) for function in functions] for _ in range(repeats + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def inputs(clients, values):
    return np.random.default_rng(0).uniform(-1, 1, (clients, values)).astype(np.float32)


def weights(clients):
    return np.random.default_rng(1).integers(100, 1001, clients).tolist()


@contextlib.contextmanager
def one_core():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def memory_mb(field="VmHWM"):
    """The process's peak resident memory, or with "VmRSS" the present one."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def last_json(*command, timeout=None):
    """Runs a command, ends whatever it left running, and parses its last line of JSON."""
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*map(str, command)], cwd=ROOT, stdout=log, stderr=log, start_new_session=True
        )
        try:
            process.wait(timeout)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        lines = log.read().splitlines()
    if process.returncode:
        raise RuntimeError("\n".join([f"{command} failed:", *lines[-25:]]))
    return json.loads(next(line for line in reversed(lines) if line.startswith("{")))


def isolated(function, *arguments):
    """Calls a benchmark's function in a fresh process."""
    call = f"{function.__name__}(*{arguments!r})"
    script = f"import json; from {function.__module__} import *; print(json.dumps({call}))"
    return last_json(sys.executable, "-c", script)


def peer(environment, script, *arguments):
    folder = ROOT / ".peers" / environment
    if not (folder / "installed.stamp").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", "3.11", folder], check=True)
        subprocess.run([*uv, "pip", "install", "-p", folder, *PACKAGES[environment]], check=True)
        (folder / "installed.stamp").touch()
    return last_json(
        folder / "bin/python", ROOT / "benchmarks/peers" / script, *arguments, timeout=900
    )
