"""Calls a recorded computation in TFF's plaintext test runtime: FOLDER."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import tensorflow_federated as tff
from tensorflow_federated.proto.v0 import computation_pb2, executor_pb2

folder = Path(sys.argv[1])
proto = computation_pb2.Computation.FromString((folder / "computation.pb").read_bytes())
computation = tff.framework.deserialize_computation(proto)
value = executor_pb2.Value.FromString((folder / "argument.pb").read_bytes())
argument, _ = tff.framework.deserialize_value(value, computation.type_signature.parameter)
tff.backends.test.set_sync_test_cpp_execution_context()
seconds = []
for _ in range(21):
    start = time.perf_counter()
    computation(argument)
    seconds.append(time.perf_counter() - start)
print(json.dumps({"first": seconds[0], "warm": statistics.median(seconds[1:])}), flush=True)
os._exit(0)  # TFF's runtime can wait without end for its worker; the caller ends that.
