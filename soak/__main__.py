"""Runs rounds between real processes under random faults, and checks every result.

The last line is JSON, with these counts in total, by kind of round and by fault. Ctrl-C gives the
counts so far.

- `right`: the result matches. The run fails if a kind of round or a protocol has none.
- `named_errors`: the server raised a `SecureAggError`, such as too few clients.
- `server_killed`: the soak killed the server before it had a result.

Any of these fails the run:

- `wrong`: the result differs.
- `hangs`: a round, a start, a close or a redial took over 240 seconds.
- `tracebacks`: a party printed one, or the server died by itself.
- `lost_members`: a member exited by itself, or missed the last round.
"""

import argparse
import json
import random
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from soak import campaign
from soak.keys import make_keys
from soak.rounds import CLIENTS, COMPUTATION, SUM
from soak.tally import Tally
from soak.world import World


def live(world: World, index: int, options: argparse.Namespace) -> None:
    numbers = range(1 + index, 1 + options.rounds, options.worlds)
    try:
        campaign.run(world, numbers, random.Random(f"{options.seed}/{index}"), index)
    except TimeoutError as error:
        world.tally.failure("hangs", f"{world.folder.name}: {error}")
    except Exception:
        world.tally.failure("tracebacks", f"{world.folder.name}: {traceback.format_exc()}")
    finally:
        world.close()


def main() -> int:
    parser = argparse.ArgumentParser("python -m soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=2000, help="in all worlds together")
    parser.add_argument("--seed", type=int, default=1, help="fixes the faults, not their timing")
    parser.add_argument("--worlds", type=int, default=4, help="deployments side by side")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    options = parser.parse_args()
    if not 2 <= options.worlds <= options.rounds:
        parser.error("give at least 2 worlds, since one runs computations, and a round for each")

    root, tally, stop = Path(tempfile.mkdtemp(prefix="soak-")), Tally(), threading.Event()
    worlds = []
    for index in range(options.worlds):
        folder = root / f"world-{index}"
        folder.mkdir()
        make_keys(folder, CLIENTS)
        worlds.append(World(folder, COMPUTATION if index % 4 == 1 else SUM, tally, stop))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    print(f"logs are in {root}", flush=True)
    with ThreadPoolExecutor(len(worlds)) as pool:
        lives = [pool.submit(live, world, index, options) for index, world in enumerate(worlds)]
        while wait(lives, 0.5).not_done and not stop.is_set():
            pass
        if stop.is_set():
            print(f"stopping; so far: {json.dumps(tally.summary())}", flush=True)
    for life in lives:
        life.result()

    summary = tally.summary() | {"seed": options.seed, "interrupted": stop.is_set()}
    if summary["passed"] and not options.keep:
        shutil.rmtree(root)
    print(json.dumps(summary))
    return 1 if not summary["passed"] else 130 if stop.is_set() else 0


if __name__ == "__main__":
    sys.exit(main())
