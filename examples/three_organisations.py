"""The walk-through of docs/deployment.md, with every party as a process on this machine.

Needs the extra `collect`.
"""

import importlib.util
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ORGANISATIONS = ["north", "south", "west"]


def start(folder, line):
    print("$ secure-agg", line, flush=True)
    return subprocess.Popen([sys.executable, "-m", "secure_agg", *line.split()], cwd=folder)


def run(folder, *lines):
    """Runs the commands side by side, as their owners would."""
    processes = [start(folder, line) for line in lines]
    try:
        assert [process.wait(120) for process in processes] == [0] * len(lines)
    finally:
        for process in processes:
            process.kill()


def prepare(folder, month):
    """Returns the options that all parties share, and a free address."""
    run(folder, f"terms --like template.npz --name {month} --float-bound 1000 --out {month}.toml")
    run(folder, f"check --terms {month}.toml north.npz")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"--roster roster.toml --terms {month}.toml", f"127.0.0.1:{probe.getsockname()[1]}"


def collection(folder, month):
    """No two members need be online together. West carries a file out."""
    shared, address = prepare(folder, month)
    own = {name: f"{shared} --key keys/{name}.key --state {name}.state" for name in ORGANISATIONS}
    run(folder, f"submit {own['west']} --out west.sub west.npz")
    server = start(
        folder,
        f"collect {shared} --key keys/hub.key --listen {address} --share-result --out total.npz "
        "west.sub",
    )
    try:
        for name in ("north", "south"):
            run(folder, f"submit {own[name]} --to http://{address} {name}.npz")
        run(
            folder,
            *(f"result {own[x]} --from http://{address} --out total-at-{x}.npz" for x in own),
        )
    finally:
        server.terminate()
        server.wait(60)
    check(folder)


def live_round(folder, month, key_folders):
    shared, address = prepare(folder, month)
    run(
        folder,
        f"serve {shared} --key keys/hub.key --listen {address} "
        "--require-all --share-result --timeout 60 --out total.npz --report report.json",
        *(
            f"join {shared} --key {keys}/{name}.key --state {name}.state "
            f"--connect {address} --out total-at-{name}.npz {name}.npz"
            for name, keys in zip(ORGANISATIONS, key_folders, strict=True)
        ),
    )
    check(folder)


def check(folder):
    with np.load(folder / "total.npz") as total:
        print("total:", {name: array.tolist() for name, array in total.items()}, flush=True)
        assert total["cases"].tolist() == [6, 60]
    for name in ORGANISATIONS:
        with np.load(folder / f"total-at-{name}.npz") as shared:
            assert shared["cases"].tolist() == [6, 60]
    for written in folder.glob("total*"):
        written.unlink()


def main(folder):
    np.savez(folder / "template.npz", cases=np.zeros(2, np.int64), cost=np.float64(0))
    for number, name in enumerate(ORGANISATIONS, 1):
        np.savez(folder / f"{name}.npz", cases=np.int64([number, 10 * number]), cost=100.5 * number)

    run(folder, *(f"keygen {name} --dir keys" for name in ["hub", *ORGANISATIONS]))
    members = " ".join(f"keys/{name}.pub" for name in ORGANISATIONS)
    run(folder, f"roster --server keys/hub.pub --out roster.toml {members}")
    collection(folder, "may")

    run(folder, "keygen west --dir new-keys")
    run(folder, "roster --from roster.toml --rotate new-keys/west.pub --out roster.toml")
    live_round(folder, "june", ["keys", "keys", "new-keys"])
    run(folder, "log --state west.state")


if __name__ == "__main__":
    if importlib.util.find_spec("uvicorn") is None:
        sys.exit('This example listens for HTTP, so run pip install ".[collect]" first.')
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
