"""Runs examples/flower_app on a real SuperLink and three SuperNodes, on loopback. Linux only."""

import contextlib
import ctypes
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

APP = Path(__file__).resolve().parents[2] / "examples/flower_app"
BIN = Path(sys.executable).parent
HOST, NODES, ROUNDS = "127.0.0.1", 3, 2
TIMEOUT = 900
PR_SET_CHILD_SUBREAPER = 36


def compare_with_numpy(saved, nodes, rounds):
    """Returns the largest error of the weights, against federated averaging in the clear."""
    task = runpy.run_path(str(APP / "regression/task.py"))
    data = [task["load"](partition) for partition in range(nodes)]
    counts, weights = [len(x) for x, _ in data], np.zeros_like(task["TRUTH"])
    for _ in range(rounds):
        trained = [task["train"](weights, x, y) for x, y in data]
        weights = np.average(trained, axis=0, weights=counts).astype(np.float32)
    loss = np.average([task["loss"](weights, x, y) for x, y in data], weights=counts)
    with np.load(saved) as found:
        np.testing.assert_allclose(found["weights"], weights, rtol=0, atol=2e-6, strict=True)
        np.testing.assert_allclose(found["loss"], loss, rtol=1e-5)
        return np.abs(found["weights"] - weights).max()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


def wait_for(process, port):
    deadline = time.monotonic() + TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return
        time.sleep(0.2)
    raise RuntimeError(f"{process.args[0]} did not come to listen on port {port}")


@contextlib.contextmanager
def no_process_left():
    """Flower starts processes in sessions of their own, so this one adopts its orphans."""
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("this process cannot adopt orphans")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("check-flower: terminated"))
    try:
        yield
    finally:
        while found := children():
            for child in found:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def children():
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def deploy(home, app, run_config, node_configs=("",) * NODES):
    """Runs an app to its end. Each node's config also gets its `partition-id`."""
    link, *ports = free_ports(1 + NODES)
    connection = f'[superlink.loopback]\naddress = "{HOST}:{link}"\ninsecure = true\n'
    (home / "config.toml").write_text(f'[superlink]\ndefault = "loopback"\n\n{connection}')
    environment = os.environ | {
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": HOST,
    }

    def start(name, program, *arguments):
        command = [BIN / program, *map(str, arguments)]
        with (home / f"{name}.log").open("w") as log:
            return subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)

    # Each program has one address for all its APIs. A SuperNode installs nothing unless told to.
    local = "--insecure", "--host", HOST, "--port"
    no_installs = "--disable-runtime-dependency-installation"
    wait_for(start("link", "flower-superlink", *local, link, no_installs), link)
    nodes = {}
    for partition, port in enumerate(ports):
        config = f"partition-id={partition} {node_configs[partition]}".strip()
        own = "--superlink", f"{HOST}:{link}", "--node-config", config
        nodes[port] = start(f"node-{partition}", "flower-supernode", *local, port, *own)
    for port, node in nodes.items():
        wait_for(node, port)
    run = start("run", "flwr", "run", app, "loopback", "--stream", "--run-config", run_config)
    if run.wait(TIMEOUT):
        raise RuntimeError("flwr run failed")


@contextlib.contextmanager
def folder_of_logs():
    """A home for `deploy`. At the end its processes are ended, and on failure its logs shown."""
    with tempfile.TemporaryDirectory(prefix="check-flower-") as folder:
        try:
            with no_process_left():
                yield Path(folder)
        except Exception:
            for log in sorted(Path(folder).glob("*.log")):
                print(f"--- {log.name}", *log.read_text().splitlines()[-30:], sep="\n")
            raise


def main():
    began = time.monotonic()
    with folder_of_logs() as home:
        deploy(home, APP, f'rounds={ROUNDS} output="{home / "model.npz"}"')
        error = compare_with_numpy(home / "model.npz", NODES, ROUNDS)
    print(
        f"check-flower: {ROUNDS} rounds on {NODES} SuperNodes in {time.monotonic() - began:.0f} s; "
        f"the weights are within {error:.1e} of NumPy's"
    )


if __name__ == "__main__":
    main()
