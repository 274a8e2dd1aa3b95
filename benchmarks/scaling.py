"""Time and memory as values, clients and neighbours grow, and on Ray."""

import functools

import numpy as np

import secure_agg as sa
from benchmarks.measure import isolated, medians, memory_mb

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


def on_ray():
    def timed(backend):
        protocol = sa.Pairwise(neighbours=32, threshold=21)
        values = loaders(100, 1_000_000)
        return lambda: sa.secure_sum(values, float_bound=8, protocol=protocol, backend=backend)

    backends = {"one": sa.Ray(workers=1), "two": sa.Ray(workers=2), "local": "local"}
    return dict(zip(backends, medians([*map(timed, backends.values())], 3), strict=True))


def run():
    sizes = [*SIZES, (10_000, 10_000, "rule"), (100_000, 10_000, "two-server")]
    return {"rows": [isolated(one_round, *size) for size in sizes], "ray": isolated(on_ray)}
