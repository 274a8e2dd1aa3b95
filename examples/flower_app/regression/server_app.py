"""The server. It saves the final weights, and their mean loss over the nodes."""

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from secure_agg.flower import SecureGrid

from . import task

app = ServerApp()


@app.main()
def main(grid, context):
    grid = SecureGrid(grid, float_bound=8, max_weight=500)  # The server's changed line.

    rounds = context.run_config["rounds"]
    strategy = FedAvg(min_train_nodes=3, min_evaluate_nodes=3, min_available_nodes=3)
    start = ArrayRecord({"weights": Array(np.zeros_like(task.TRUTH))})
    result = strategy.start(grid, start, num_rounds=rounds)
    np.savez(
        context.run_config["output"],
        weights=result.arrays["weights"].numpy(),
        loss=result.evaluate_metrics_clientapp[rounds]["loss"],
    )
