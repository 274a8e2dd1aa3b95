"""Trains with real TFF 0.87 against the service and against TFF's test runtime, and compares.

`make check-tff` runs this in TFF's environment, with the path of the `secure-agg` command.
"""

import atexit
import collections
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff
from tff_client import use_service

ROUNDS = 3


def client_datasets():
    random = np.random.default_rng(0)
    truth = random.normal(size=(8, 3))
    datasets = []
    for rows in (20, 33, 41, 16, 27):
        x = random.normal(size=(rows, 8)).astype(np.float32)
        y = (x @ truth).argmax(axis=1).astype(np.int32)
        datasets.append(tf.data.Dataset.from_tensor_slices(collections.OrderedDict(x=x, y=y)))
    return [dataset.batch(10) for dataset in datasets]


def train(process, datasets):
    state, history = process.initialize(), []
    for _ in range(ROUNDS):
        result = process.next(state, datasets)
        state = result.state
        history.append((process.get_model_weights(state).trainable, result.metrics))
    return history


class EndedAtExit(subprocess.Popen):
    """TFF's test runtime starts a worker process, and leaves it running."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        atexit.register(self.kill)


def main(command):
    datasets = client_datasets()

    def model():
        layer = tf.keras.layers.Dense(3, kernel_initializer="zeros", input_shape=(8,))
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential([layer]),
            loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            input_spec=datasets[0].element_spec,
        )

    process = tff.learning.algorithms.build_weighted_fed_avg(
        model,
        tff.learning.optimizers.build_sgdm(0.1),
        model_aggregator=tff.learning.secure_aggregator(),
    )

    batch = collections.OrderedDict(x=(np.float32, [None, 8]), y=(np.int32, [None]))

    @tff.federated_computation(tff.SequenceType(batch))
    def echo(dataset):
        return dataset

    arguments = [command, "executor-service", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as service:
        try:
            address = service.stdout.readline().strip()
            assert address, "the service did not start"
            use_service(address)
            started = time.perf_counter()
            found = train(process, datasets)
            print(f"check-tff: the service took {time.perf_counter() - started:.1f} s")
            for sent, back in zip(datasets[1], echo(datasets[1]), strict=True):
                tf.nest.map_structure(np.testing.assert_array_equal, sent, back)
        finally:
            service.terminate()

    with mock.patch("subprocess.Popen", EndedAtExit):
        tff.backends.test.set_sync_test_cpp_execution_context()
        started = time.perf_counter()
        expected = train(process, datasets)
    print(f"check-tff: TFF's test runtime took {time.perf_counter() - started:.1f} s")

    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True), 1):
        for a, b in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)
        gap = max(np.abs(a - b).max() for a, b in zip(ours[0], theirs[0], strict=True))
        loss = ours[1]["client_work"]["train"]["loss"]
        print(f"check-tff: round {number}: loss {loss:.4f}, weights differ by at most {gap:.1e}")
    losses = [metrics["client_work"]["train"]["loss"] for _, metrics in found]
    assert losses[-1] < losses[0]
    print("check-tff: passed")


if __name__ == "__main__":
    main(sys.argv[1])
