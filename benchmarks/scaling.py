"""Time and memory as values, clients and neighbours grow."""

import functools
import os

import numpy as np

import secure_agg as sa
from benchmarks.measure import isolated, medians, memory_mb
from secure_agg_crypto.protocols.pairwise.graph import Graph

SIZES = [
    (100, 100_000, 32),
    (100, 1_000_000, 32),
    (100, 10_000_000, 32),
    (1000, 100_000, 32),
    (1000, 1_000_000, 32),
    (1000, 100_000, 320),
]


def loaders(clients, values):
    return [functools.partial(np.full, values, c % 8, np.float32) for c in range(clients)]


def one_round(clients, values, neighbours):
    """`neighbours` is a number, "rule" or "two-server". A tenth of the clients drop."""
    if neighbours == "two-server":
        protocol = sa.TwoServer()
    elif neighbours == "rule":
        protocol = sa.Pairwise(max_dropout=0.1, max_corrupt=0.05)
    else:
        protocol = sa.Pairwise(neighbours=neighbours, threshold=neighbours // 2)
    gone = dict.fromkeys(range(clients // 10), "before_upload")
    result = sa.secure_sum(
        loaders(clients, values), float_bound=8, protocol=protocol, dropouts=gone
    )
    if not (result.value == sum(client % 8 for client in range(len(gone), clients))).all():
        raise AssertionError("the sum is wrong")
    chosen = getattr(protocol.settle(clients), "neighbours", None)
    return {"size": [clients, values, chosen], "seconds": result.report.seconds, "mb": memory_mb()}


def own_graph(clients, neighbours):
    """What a client pays to find its neighbours, and the simulation pays once for all."""
    (seconds,) = medians([lambda: Graph(os.urandom(32), clients, neighbours).holders(0)], 21)
    return {"clients": clients, "seconds": seconds}


def run():
    sizes = [*SIZES, (10_000, 10_000, "rule"), (100_000, 10_000, "two-server")]
    rows = [isolated(one_round, *size) for size in sizes]
    clients, _, neighbours = rows[len(SIZES)]["size"]
    return {"rows": rows, "graph": own_graph(clients, neighbours)}
