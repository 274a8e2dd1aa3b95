"""A round's CPU time beside that of SecretFlow's masking aggregator."""

import numpy as np

import secure_agg as sa
from benchmarks.measure import WEIGHTED, cpu_seconds, inputs, medians, peer, weights


def run(clients=10, values=1_000_000):
    rows, counts = inputs(clients, values), weights(clients)

    def ours(counts, **options):
        def mean():
            return sa.secure_mean(rows, counts, **options).value

        (seconds,) = medians([mean], 5, cpu_seconds)
        expected = np.average(rows.astype(np.float64), 0, counts)
        return {"seconds": seconds, "error": float(np.abs(mean() - expected).max())}

    return {
        "secretflow": peer("secretflow", "secretflow_masking.py", clients, values, *counts),
        "ours": {"weighted": ours(counts, **WEIGHTED), "unweighted": ours(None, float_bound=8)},
    }
