"""Some parties of a fixed series of rounds. It uses only the public API of release a7cbe47.

As a script: either_version.py FOLDER ADDRESSES NAME..., with the addresses by protocol, as JSON.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import federated_language as fl
import numpy as np

import secure_agg as sa

CLIENTS = ("ann", "bob", "cat", "dan")
PROTOCOLS = {"pairwise": "pairwise", "two-server": "two-server", "paillier": sa.Paillier(2048)}
MODEL = {
    "single": np.float32([0.5, -1.25]),
    "double": np.array([[0.1]]),
    "count": np.int32([7, -9]),
}
PATIENCE = 40


@fl.federated_computation(
    fl.FederatedType(np.int32, fl.SERVER),
    fl.FederatedType(np.int32, fl.CLIENTS),
    np.int32,
    fl.FederatedType(np.float32, fl.CLIENTS),
)
def computation(shift, count, bound, real):
    first = fl.federated_secure_sum(count + fl.federated_broadcast(shift), bound)
    return {
        "first": first,
        "modular": sa.federated_secure_modular_sum(count * fl.federated_broadcast(first), 11),
        "bitwidth": fl.federated_secure_sum_bitwidth(count, 4),
        "mean": sa.federated_secure_mean(real, count, float_bound=4, max_weight=10),
    }


def serve(*where, protocol):
    with sa.Server(*where, protocol=PROTOCOLS[protocol], timeout=PATIENCE) as server:
        results = [
            server.sum(MODEL, float_bound=8),
            server.mean(MODEL, float_bound=2, max_weight=10, clip=True),
            server.run(computation, 5, None, 20, None),
        ]
    return [
        {
            "value": {key: np.ravel(x).tolist() for key, x in result.value.items()},
            "included": list(result.report.included),
            "clipped": int(result.report.clipped),
        }
        for result in results
    ]


def contribute(client, factor):
    """The n-th client, from 1, gives n times the model with the weight n + 0.5."""

    def scaled(model):
        return {key: array * factor for key, array in model.items()}

    outcomes = client.run(scaled, rounds=1)
    outcomes += client.run(lambda model: sa.Weighted(scaled(model), factor + 0.5), rounds=1)
    outcomes += client.run_computations((factor, factor / 2), sa.computation_digest(computation))
    return [outcome.included for outcome in outcomes]


def be(name, folder, protocol, address):
    where = folder / "roster.toml", folder / f"{name}.key", address
    if name == "hub":
        return serve(*where, protocol=protocol)
    options = {"state": folder / f"{name}-{protocol}", "timeout": PATIENCE}
    if name == "agg":
        with sa.Aggregator(*where, **options) as aggregator:
            return aggregator.run()
    with sa.Client(*where, **options) as client:
        return contribute(client, CLIENTS.index(name) + 1)


def play(folder, addresses, names):
    """Runs these parties of every protocol side by side. Returns what each saw, by both."""
    with ThreadPoolExecutor(len(addresses) * len(names)) as threads:
        runs = {
            f"{protocol} {name}": threads.submit(be, name, folder, protocol, address)
            for protocol, address in addresses.items()
            for name in names
            if (protocol, name) != ("pairwise", "agg")
        }
    return {key: run.result() for key, run in runs.items()}


if __name__ == "__main__":
    print(json.dumps(play(Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3:])))
