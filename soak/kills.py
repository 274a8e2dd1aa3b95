"""Kills the server and the aggregator of collections around their writes, and checks the sums."""

import argparse
import collections
import json
import logging
import shutil
import sys
import tempfile
import time
from pathlib import Path

from soak.collected import CLIENTS, BrokenPromiseError, Kills, Trial
from soak.keys import make_keys

PROTOCOLS = ("all-or-nothing", "two-server")


def main() -> int:
    parser = argparse.ArgumentParser("python -m soak.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="of the server, at least")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.kills <= 0:
        parser.error("--kills must be positive")

    logging.getLogger("secure_agg").setLevel(logging.ERROR)  # Partial results are meant.
    folder, start = Path(tempfile.mkdtemp(prefix="kills-")), time.monotonic()
    print(f"a failed run keeps its files in {folder}", flush=True)
    make_keys(folder, CLIENTS)
    kills: Kills = {}
    right, failure = collections.Counter[str](), None
    try:
        while sum(x["kills"] for kind, x in kills.items() if kind != "aggregator") < options.kills:
            for protocol in PROTOCOLS:
                name = f"seed-{options.seed}-{right.total()}"
                Trial(folder, name, protocol, kills).run()
                right[protocol] += 1
        shutil.rmtree(folder)
    except BrokenPromiseError as error:
        failure = f"{name}, {protocol}: {error}"
    summary = {"passed": not failure, "failure": failure, "right": right, "kills": kills}
    print(json.dumps(summary | {"seconds": round(time.monotonic() - start)}))
    return int(bool(failure))


if __name__ == "__main__":
    sys.exit(main())
