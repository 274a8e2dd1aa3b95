"""Keras 3 models and optimizers in a computation, against the same code run eagerly."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import secure_agg as sa

RNG = np.random.default_rng(0)
BATCHES = [(RNG.random((n, 4), np.float32), RNG.integers(3, size=n)) for n in (5, 5, 3)]
DATA = tf.data.DatasetSpec((tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.int64)))


def build():
    def dense(units, **options):
        initializer = keras.initializers.GlorotUniform(seed=units)
        return keras.layers.Dense(units, kernel_initializer=initializer, **options)

    model = keras.Sequential(
        [
            keras.Input([4]),
            dense(6, activation="tanh"),
            keras.layers.BatchNormalization(),
            keras.layers.Dropout(0.2, seed=1),
            dense(3),
        ]
    )
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
    return model, optimizer, keras.metrics.SparseCategoricalAccuracy()


def train(parts, batches):
    model, optimizer, accuracy = parts
    for x, y in batches:
        with tf.GradientTape() as tape:
            logits = model(x, training=True)
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(y, logits)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        accuracy.update_state(y, logits)
    return [*model.weights, accuracy.result(), optimizer.iterations]


def trace(where):
    if where == "inside":
        return sa.tf_computation(lambda batches: train(build(), batches), DATA)
    parts = build()
    if where == "outside, built":
        parts[1].build(parts[0].trainable_variables)
    return sa.tf_computation(lambda batches: train(parts, batches), DATA)


@pytest.mark.parametrize("where", ["inside", "outside", "outside, built"])
def test_training_matches_eager_keras_on_every_call(where):
    expected = [np.array(x) for x in train(build(), BATCHES)]
    computation = trace(where)
    with sa.context():
        for _ in range(2):
            for found, wanted in zip(computation(BATCHES), expected, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("where", ["inside", "outside, built"])
def test_a_seeded_model_traces_to_the_same_bytes(where):
    first, second = (trace(where).to_proto().SerializeToString() for _ in range(2))
    assert first == second


def test_a_model_that_builds_on_its_first_call():
    @sa.tf_computation((np.float32, [None, 2]))
    def predict(x):
        layers = [keras.layers.Dense(n, kernel_initializer="ones") for n in (3, 1)]
        return keras.Sequential(layers)(x)

    with sa.context():
        assert predict([[1.0, 2.0]]).tolist() == [[9.0]]
