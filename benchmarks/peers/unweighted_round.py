"""Times one source tree's unweighted round: TREE CLIENTS VALUES NEIGHBOURS THRESHOLD DROPOUTS."""

import json
import sys
import time
from pathlib import Path

import numpy as np

import secure_agg as sa
import secure_agg_crypto


def main(tree, clients, values, neighbours, threshold, dropouts):
    for package in (sa, secure_agg_crypto):
        if not Path(package.__file__).is_relative_to(tree):
            sys.exit(f"{package.__file__} is not from {tree}")
    rows = np.random.default_rng(0).uniform(-1, 1, (clients, values)).astype(np.float32)
    protocol = sa.Pairwise(neighbours=neighbours, threshold=threshold)
    gone, times = dict.fromkeys(range(dropouts), "before_upload"), []
    for _ in range(3):
        start = time.perf_counter()
        result = sa.secure_mean(rows, float_bound=8, protocol=protocol, dropouts=gone)
        times.append(time.perf_counter() - start)
    np.testing.assert_allclose(result.value, rows[dropouts:].mean(0, np.float64), atol=1e-5)
    print(json.dumps({"seconds": times[1:]}))


main(sys.argv[1], *map(int, sys.argv[2:]))
