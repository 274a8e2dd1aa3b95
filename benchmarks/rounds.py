"""A whole simulated round beside Flower's, an earlier release's, and the floor."""

import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np
from nacl import bindings

import secure_agg as sa
from benchmarks.measure import ROOT, WEIGHTED, inputs, last_json, medians, one_core, peer, weights
from secure_agg_crypto.vectors import kernel, keystream, threads

RELEASE = "a7cbe47"
KEYS_AT_ONCE = 16
CASES = [(10, 1_000_000, 9, 6, 1), (100, 100_000, 32, 21, 10), (100, 1_000_000, 32, 21, 10)]


def floor(clients, values, neighbours, dropouts):
    """The round's masks, through the kernel, and its X25519 operations, on the same cores."""
    survivors = clients - dropouts
    rebuilt = dropouts * neighbours * survivors // (clients - 1)
    blocks = (survivors * (neighbours + 2) + rebuilt) * values * 4 / keystream.BLOCK_BYTES
    agreements = (clients + survivors) * neighbours + rebuilt

    def share(cores):
        level, key, keys = kernel.aes_level(), os.urandom(32), os.urandom(32 * KEYS_AT_ONCE)
        lanes = np.zeros(keystream.BLOCK_BYTES // 4, np.uint32)
        for block in range(round(blocks / KEYS_AT_ONCE / cores)):
            kernel.compiled.add_masks(level, lanes, 4, keys, KEYS_AT_ONCE, 0, block)
        for _ in range(agreements // cores):
            bindings.crypto_scalarmult(key, key)
        for _ in range((2 * clients + dropouts) // cores):
            bindings.crypto_scalarmult_base(key)

    cores = threads.cores()
    threads.for_each(share, [cores] * cores, cores)


def compare(clients, values, neighbours, threshold, dropouts):
    rows, gone = inputs(clients, values), dict.fromkeys(range(dropouts), "before_upload")
    pairwise = sa.Pairwise(neighbours=neighbours, threshold=threshold)
    counts = weights(clients)

    def weighted():
        return sa.secure_mean(rows, counts, **WEIGHTED, protocol=pairwise, dropouts=gone)

    def unweighted(protocol=pairwise):
        return sa.secure_mean(rows, float_bound=8, protocol=protocol, dropouts=gone)

    work = {
        "weighted": weighted,
        "unweighted": unweighted,
        "two_server": lambda: unweighted("two-server"),
        "floor": lambda: floor(clients, values, neighbours, dropouts),
    }
    seconds = dict(zip(work, medians(work.values(), 5), strict=True))
    with one_core():
        (seconds["one_core"],) = medians([weighted], 3)
    result, case = weighted(), [clients, values, neighbours, threshold, dropouts]
    expected = np.average(rows[dropouts:], 0, counts[dropouts:])
    return {
        "case": case,
        "seconds": seconds,
        "upload": result.report.upload_bytes,
        "error": float(np.abs(result.value - expected).max()),
        "flower": peer("flower", "flower_secagg.py", *case, *counts),
    }


def beside_release(case):
    """The same script under each tree, in fresh processes that take turns."""
    script = ROOT / "benchmarks/peers/unweighted_round.py"
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        times = {"release": [], "now": []}
        for name, tree in [("release", folder), ("now", ROOT)] * 2:
            path = f"PYTHONPATH={tree}:{tree}/crypto"
            times[name] += last_json("env", path, sys.executable, script, tree, *case)["seconds"]
    found = {name: statistics.median(seconds) for name, seconds in times.items()}
    return {"case": case, "name": RELEASE, **found}


def run(cases=CASES):
    if not kernel.aes_level():
        raise RuntimeError(f"the floor needs the kernel's AES, but this is {kernel.describe()}")
    release = beside_release(cases[-1])
    return {"rows": [compare(*case) for case in cases], "release": release}
