"""Plain and secure rounds on a real SuperLink with three SuperNodes, on loopback: VALUES ROUNDS."""

import json
import sys
from importlib import metadata
from pathlib import Path

sys.path.extend(
    str(Path(__file__).resolve().parents[2] / "tests" / x) for x in ("", "flower_tests")
)

from check_deployment import NODES, deploy, folder_of_logs

from deployment import CLIENTS, Deployment

APP = Path(__file__).resolve().parent / "flower_app"


def main(values, rounds):
    with folder_of_logs() as home, Deployment(home, CLIENTS[:NODES]) as keys:
        own = [f'secure-agg-roster="{keys.roster}" secure-agg-key="{keys.key(x)}"' for x in CLIENTS]
        deploy(home, APP, f'folder="{home}" {values=} {rounds=}', own)
        seconds = json.loads((home / "seconds.json").read_text())
    print(json.dumps({"seconds": seconds, "versions": {"flwr": metadata.version("flwr")}}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
