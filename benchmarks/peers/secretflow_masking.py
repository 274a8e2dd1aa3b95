"""The CPU time of SecretFlow's masking, with no Ray: CLIENTS VALUES, then each client's weight."""

import importlib
import importlib.util
import json
import statistics
import sys
import time
import types
from pathlib import Path

import numpy as np

FRACTION_BITS = 18  # The aggregator's default.


def load():
    """Skips the packages' `__init__` files and the device layer, which bring in Ray."""

    def stand_in(name, **members):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name]).update(members)

    root = Path(importlib.util.find_spec("secretflow").origin).parent
    for folder in ("", "utils", "security", "security/aggregation"):
        name = ".".join(["secretflow", *Path(folder).parts])
        stand_in(name, __path__=[str(root / folder)], Aggregator=object)
    unused = dict.fromkeys(["PYU", "DeviceObject", "PYUObject", "reveal"], object)
    stand_in("secretflow.device", proxy=lambda _: lambda plain: plain, **unused)
    return importlib.import_module("secretflow.security.aggregation.secure_aggregator")


def main(clients, values, *weights):
    module = load()
    rows = np.random.default_rng(0).uniform(-1, 1, (clients, values)).astype(np.float32)
    start = time.process_time()
    maskers = {str(c): module._Masker(str(c), FRACTION_BITS) for c in range(clients)}
    keys = {party: masker.pub_key() for party, masker in maskers.items()}
    for masker in maskers.values():
        masker.gen_rng(keys)
    found = {"setup": time.process_time() - start}
    for name, counts in (("weighted", weights), ("unweighted", [1] * clients)):
        times = []
        for _ in range(6):
            start = time.process_time()
            parties = zip(maskers.values(), rows, counts, strict=True)
            total = np.sum([masker.mask(row, count)[0] for masker, row, count in parties], axis=0)
            mean = module.ndarray_encoding.decode(total, FRACTION_BITS) / sum(counts)
            times.append(time.process_time() - start)
        error = float(np.abs(mean - np.average(rows, 0, counts)).max())
        found[name] = {"seconds": statistics.median(times[1:]), "error": error}
    print(json.dumps(found))


main(*map(int, sys.argv[1:]))
