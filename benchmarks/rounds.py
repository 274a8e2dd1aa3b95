"""A whole simulated round beside Flower's, and beside the floor that the libraries set."""

import os

import numpy as np
from nacl import bindings

import secure_agg as sa
from benchmarks.measure import inputs, medians, one_core, peer
from secure_agg_crypto.vectors import keystream, threads

CASES = [(10, 1_000_000, 9, 6, 1), (100, 100_000, 32, 21, 10), (100, 1_000_000, 32, 21, 10)]


def floor(clients, values, neighbours, dropouts, add=False):
    """The round's keystream bytes and X25519 operations, on the same cores. Maybe its adds."""
    survivors = clients - dropouts
    rebuilt = dropouts * neighbours * survivors // (clients - 1)
    blocks = (survivors * (neighbours + 2) + rebuilt) * values * 4 // keystream.BLOCK_BYTES
    agreements = (clients + survivors) * neighbours + rebuilt

    def share(cores):
        fill, raw, key = keystream.fastest()(bytes(32)), keystream.scratch(), os.urandom(32)
        mask, total = (
            b[: keystream.BLOCK_BYTES].view(np.uint32) for b in (raw, keystream.scratch())
        )
        out = raw.data
        for _ in range(blocks // cores):
            fill(bytes(12), keystream.BLOCK_BYTES, out)
            if add:
                total += mask
        for _ in range(agreements // cores):
            bindings.crypto_scalarmult(key, key)
        for _ in range((2 * clients + dropouts) // cores):
            bindings.crypto_scalarmult_base(key)

    cores = threads.cores()
    threads.for_each(share, [cores] * cores, cores)


def compare(clients, values, neighbours, threshold, dropouts):
    rows, gone = inputs(clients, values), dict.fromkeys(range(dropouts), "before_upload")
    pairwise = sa.Pairwise(neighbours=neighbours, threshold=threshold)

    def mean(protocol=pairwise):
        return sa.secure_mean(rows, float_bound=8, protocol=protocol, dropouts=gone)

    work = {
        "pairwise": mean,
        "floor": lambda: floor(clients, values, neighbours, dropouts),
        "floor_with_adds": lambda: floor(clients, values, neighbours, dropouts, add=True),
        "two_server": lambda: mean("two-server"),
    }
    every_core = medians(work.values(), 5)
    with one_core():
        single = medians(work.values(), 5)
    result = mean()
    return {
        "case": [clients, values, neighbours, threshold, dropouts],
        "all_cores": dict(zip(work, every_core, strict=True)),
        "one_core": dict(zip(work, single, strict=True)),
        "upload": result.report.upload_bytes,
        "error": float(np.abs(result.value - rows[dropouts:].mean(0, np.float64)).max()),
    }


def run():
    return {
        "rows": [compare(*c) | {"flower": peer("flower", "flower_secagg.py", *c)} for c in CASES]
    }
