"""Takes plain and secure rounds in turn, checks each mean, and writes their times to a file."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from secure_agg.flower import SecureGrid

app = ServerApp()


@app.main()
def main(grid, context):
    config, draws = context.run_config, np.random.default_rng(0)
    folder = Path(config["folder"])
    own = {"roster": folder / "roster.toml", "key": folder / "hub.key"}
    own |= {"float_bound": 8, "max_weight": 500}
    grids = {
        "plain": grid,
        "all-or-nothing": SecureGrid(grid, protocol="all-or-nothing", **own),
        "pairwise": SecureGrid(grid, **own),
    }
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=3, min_available_nodes=3)
    change = np.average([1, 2, 3], weights=[1, 2, 3]) / 8
    seconds = {name: [] for name in grids}
    # The first round installs the app on each node, and is not counted.
    for name in ["plain", *["plain", "all-or-nothing"] * config["rounds"], *["pairwise"] * 2]:
        weights = draws.uniform(-1, 1, config["values"]).astype(np.float32)
        arrays, began = ArrayRecord([weights]), time.perf_counter()
        result = strategy.start(grids[name], arrays, num_rounds=1)
        seconds[name].append(time.perf_counter() - began)
        (mean,) = result.arrays.to_numpy_ndarrays()
        np.testing.assert_allclose(mean, weights + change, rtol=0, atol=1e-4)
    del seconds["plain"][0]
    (folder / "seconds.json").write_text(json.dumps(seconds))
