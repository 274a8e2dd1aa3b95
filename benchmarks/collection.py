"""A server takes in and closes a two-server collection, in a process of its own."""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import secure_agg as sa
from benchmarks.measure import cpu_seconds, isolated, memory_mb
from secure_agg_crypto.identity.roster import Roster
from soak.keys import AGGREGATOR, ROSTER, SERVER, make_keys

MEMBERS, VALUES, MAX_INPUT = 1000, 10_000, 2**32 - 1
TERMS = sa.Terms(np.zeros(VALUES, np.int64), name="benchmark", max_input=MAX_INPUT)


def files(folder, name):
    return {"roster": Path(folder, ROSTER), "key": Path(folder, f"{name}.key")}


def value(member):
    return np.random.default_rng(member).integers(0, MAX_INPUT, VALUES, endpoint=True)


def submit(folder, member):
    submission = sa.submit(TERMS, value(member), **files(folder, member))
    Path(folder, f"{member}.submission").write_bytes(submission)


def release(folder):
    reply = sa.release(TERMS, Path(folder, "request").read_bytes(), **files(folder, AGGREGATOR))
    Path(folder, "release").write_bytes(reply)
    return {"seconds": time.process_time()}


def serve(folder, members):
    collection = sa.Collection(TERMS, **files(folder, SERVER))
    opened = time.process_time()
    for member in range(members):
        collection.add(Path(folder, f"{member}.submission").read_bytes())
    added = time.process_time()
    collection.close()
    Path(folder, "request").write_bytes(collection.request())
    aggregator = isolated(release, folder)["seconds"]
    collection.receive(Path(folder, "release").read_bytes())
    np.save(Path(folder, "result.npy"), collection.result.value)
    done = time.process_time()
    seconds = {"start": opened, "add": added - opened, "close": done - added, "all": done}
    return {"seconds": seconds, "mb": memory_mb(), "aggregator": aggregator}


def run(members=MEMBERS):
    with tempfile.TemporaryDirectory() as folder:
        make_keys(Path(folder), [str(member) for member in range(members)])
        alone = cpu_seconds(lambda: submit(folder, 0))
        # Reading the roster is most of a member's work, so the others share one reading.
        start, roster = time.process_time(), Roster.load(Path(folder, ROSTER))
        reading = time.process_time() - start
        with mock.patch.object(Roster, "load", lambda _: roster):
            for member in range(1, members):
                submit(folder, member)
        found = isolated(serve, folder, members)
        load = os.getloadavg()[0]
        plain = sum(value(member).astype(object) for member in range(members))
        if np.load(Path(folder, "result.npy")).tolist() != plain.tolist():
            raise AssertionError("the sum is wrong")
    return found | {"case": [members, VALUES], "member": alone, "roster": reading, "load": load}
