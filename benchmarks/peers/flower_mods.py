"""One legacy Flower app under SecAgg+ and under SecureMod: CLIENTS VALUES NEIGHBOURS THRESHOLD."""

import json
import logging
import os
import sys
import time
from importlib import metadata
from pathlib import Path

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
sys.path.append(str(Path(__file__).resolve().parents[2] / "tests/flower_tests"))

import numpy as np
from flwr.app import Context, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow, constant
from wire_grid import WireGrid

import secure_agg as sa
from secure_agg.flower import SecureGrid, SecureMod

BOUND, MAX_WEIGHT = 8.0, 1000.0


class Client(NumPyClient):
    def __init__(self, row, count):
        self.row, self.count = row, count

    def fit(self, parameters, config):
        return [self.row], self.count, {}


def one_round(rows, counts, mod, workflow):
    def client_fn(context: Context):
        index = context.node_config["partition-id"]
        return Client(rows[index], int(counts[index])).to_client()

    app = ClientApp(client_fn=client_fn, mods=[mod])
    configs = {10 + index: {"partition-id": index} for index in range(len(rows))}
    grid = WireGrid(lambda: app, configs, configs)
    sizes = []
    grid.seen = lambda reply: sizes.append(len(reply))
    start = ndarrays_to_parameters([np.zeros_like(rows[0])])
    strategy = FedAvg(fraction_evaluate=0, initial_parameters=start)
    context = LegacyContext(Context(1, 0, {}, RecordDict(), {}), ServerConfig(1), strategy)
    began = time.perf_counter()
    workflow(grid, context)
    seconds = time.perf_counter() - began
    (found,) = context.state[constant.MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    error = float(np.abs(found - np.average(rows, axis=0, weights=counts)).max())
    if not error < 1e-3:
        raise RuntimeError(f"the round's mean is wrong by {error}")
    return {"seconds": seconds, "upload": sum(sizes) / len(rows), "error": error}


def compare(clients, values, neighbours, threshold):
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (clients, values)).astype(np.float32)
    counts = rng.integers(100, int(MAX_WEIGHT), clients)
    protocol = sa.Pairwise(neighbours=neighbours, threshold=threshold)

    def ours(grid, context):
        options = {"float_bound": BOUND, "clip": True, "max_weight": MAX_WEIGHT}
        DefaultWorkflow()(SecureGrid(grid, protocol=protocol, **options), context)

    fit = SecAggPlusWorkflow(neighbours + 1, threshold, max_weight=MAX_WEIGHT, clipping_range=BOUND)
    mod = SecureMod(sa.Policy(min_bound=BOUND))
    # Our round is short enough for the machine's speed to swing, so it runs around Flower's.
    runs = [one_round(rows, counts, mod, ours) for _ in range(3)]
    theirs = one_round(rows, counts, secaggplus_mod, DefaultWorkflow(fit_workflow=fit))
    runs += [one_round(rows, counts, mod, ours) for _ in range(2)]
    return {
        "ours": sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2],
        "flower": theirs,
        "versions": {name: metadata.version(name) for name in ("flwr", "numpy", "cryptography")},
    }


logging.getLogger("flwr").setLevel(logging.ERROR)
compare(5, 10, 4, 3)  # So that neither side's time includes imports.
print(json.dumps(compare(*map(int, sys.argv[1:]))))
