"""Sums the vectors of many clients, each on its own connection, and measures the server."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from soak.children import Child
from soak.crowd_parties import vector
from soak.keys import AGGREGATOR, SERVER, make_keys

PARTIES = "soak.crowd_parties"
PROTOCOLS = ("pairwise", "two-server")


def measure(folder: Path, names: list[str], protocol: str, options: argparse.Namespace) -> Any:
    settings = protocol, options.size, options.rounds, options.timeout
    children = [Child(folder, SERVER, PARTIES, SERVER, *settings)]

    def hear() -> Any:
        if (answer := children[0].receive(8 * options.timeout * options.rounds)) is None:
            sys.exit(f"the {protocol} server failed")
        return answer

    passed = False
    try:
        address = hear()["address"]
        groups = [names[i :: options.processes] for i in range(options.processes)]
        if protocol == "two-server":
            groups.append([AGGREGATOR])
        children += [Child(folder, group[0], PARTIES, address, *group) for group in groups]
        measured = hear()
        for number, figures in enumerate(measured["rounds"]):
            plain = sum(vector(name, number, options.size).astype(np.int64) for name in names)
            found = np.load(folder / f"{protocol}-{number}.npy")
            figures["right"] = figures["included"] == len(names) and np.array_equal(found, plain)
        passed = all(figures["right"] for figures in measured["rounds"])
    finally:
        for child in children:
            if not passed:
                print(child.last_words(), file=sys.stderr)
            child.kill()
    setting = {"protocol": protocol, "clients": len(names), "size": options.size}
    return {"passed": passed, **setting, **measured}


def main() -> int:
    parser = argparse.ArgumentParser("python -m soak.crowd", description=__doc__)
    parser.add_argument("--clients", type=int, default=1000, help="each is a thread")
    parser.add_argument("--processes", type=int, default=4, help="that hold the clients")
    parser.add_argument("--size", type=int, default=1000, help="16-bit integers in each vector")
    parser.add_argument("--rounds", type=int, default=2, help="the first includes connecting")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each stage")
    parser.add_argument("--protocol", choices=PROTOCOLS, help="by default, both")
    options = parser.parse_args()
    if min(options.processes, options.size, options.rounds, options.timeout) <= 0:
        parser.error("every number must be positive")
    if options.clients < max(3, options.processes):
        parser.error("give at least 3 clients, and one for each process")

    names, passed = [f"client-{index}" for index in range(options.clients)], True
    with tempfile.TemporaryDirectory(prefix="crowd-") as folder:
        make_keys(Path(folder), names)
        for protocol in [options.protocol] if options.protocol else PROTOCOLS:
            measured = measure(Path(folder), names, protocol, options)
            print(json.dumps(measured), flush=True)
            passed &= measured["passed"]
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
