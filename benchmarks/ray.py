"""A simulated round on two Ray actors, beside the same on two threads."""

import os

import secure_agg as sa
from benchmarks.measure import medians
from benchmarks.scaling import loaders


def run(clients=100, values=1_000_000, neighbours=32, threshold=21):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise RuntimeError("two threads need two cores")
    os.sched_setaffinity(0, cores)  # The local backend takes a thread for each core.
    protocol, rows = (
        sa.Pairwise(neighbours=neighbours, threshold=threshold),
        loaders(clients, values),
    )

    def timed(backend):
        def call():
            result = sa.secure_sum(rows, float_bound=8, protocol=protocol, backend=backend)
            if not (result.value == sum(client % 8 for client in range(clients))).all():
                raise AssertionError("the sum is wrong")

        return call

    actors, threads = medians([timed(sa.Ray(workers=2)), timed("local")], 5)
    return {"actors": actors, "threads": threads}
