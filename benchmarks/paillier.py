"""Paillier at 3072 bits, beside python-paillier and HEU."""

import functools
import statistics

import numpy as np

from benchmarks.measure import medians, one_core, peer, seconds
from secure_agg_crypto.primitives.paillier import PaillierSecretKey
from secure_agg_crypto.protocols.with_aggregator.slots import Slots
from secure_agg_crypto.vectors.rings import Ring, Segment
from secure_agg_crypto.vectors.threads import all_cores

VALUES = 300_000


def each(function, items):
    return statistics.median(seconds(functools.partial(function, [item])) for item in items)


def run():
    key = PaillierSecretKey.generate(3072)
    slots = Slots((Segment(Ring(2**26), VALUES, 65535),), 1024, 3072)
    vector = [np.random.default_rng(0).integers(0, 65536, VALUES, np.uint32)]

    def encrypt_vector():
        key.public.write(key.public.encrypt(slots.pack(vector), cores=all_cores()))

    found = {"all_cores": VALUES / medians([encrypt_vector], 3)[0]}
    with one_core():
        found["one_core"] = VALUES / medians([encrypt_vector], 1)[0]
        plains = slots.pack(vector)[:400]
        found["encrypt"] = each(key.public.encrypt, plains)
        found["decrypt"] = each(key.decrypt, key.public.encrypt(plains[:150]))
        return found | peer("paillier", "paillier_peers.py")
