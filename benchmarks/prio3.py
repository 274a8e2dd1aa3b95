"""Prio3 on one core, beside the time that SHAKE128 takes to give a large report's bytes."""

import functools
import hashlib
import os

import numpy as np

from benchmarks.measure import medians, one_core
from secure_agg import prio3


def steps(vdaf, measurement):
    key, nonce, rand = map(os.urandom, (vdaf.VERIFY_KEY_SIZE, vdaf.NONCE_SIZE, vdaf.RAND_SIZE))
    shard = functools.partial(vdaf.shard, b"benchmark", measurement, nonce, rand)
    public, shares = shard()
    verify = [
        functools.partial(vdaf.verify_init, key, b"benchmark", holder, nonce, public, share)
        for holder, share in enumerate(shares)
    ]
    vdaf.verifier_shares_to_message(b"benchmark", [step()[1] for step in verify])
    return len(shares[0]), [shard, *verify]


def run():
    values = np.random.default_rng(0).integers(0, 2**16, 10_000).tolist()
    small, histogram = steps(prio3.Prio3Histogram(2, 1000, chunk_length=34), 7)
    large, vector = steps(prio3.Prio3SumVec(2, 10_000, 2**16 - 1, chunk_length=314), values)
    with one_core():
        *seconds, baseline = medians([*vector, lambda: hashlib.shake_128().digest(large)], 30)
        return {
            "histogram": {"bytes": small, "seconds": medians(histogram, 1000)},
            "vector": {"bytes": large, "seconds": seconds},
            "baseline": baseline,
        }
