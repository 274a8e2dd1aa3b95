"""Federated averaging in JAX on scikit-learn's digits, with securely aggregated updates.

Needs the extras `jax` and `examples`, and no TensorFlow.
"""

import argparse

import federated_language as fl
import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import secure_agg as sa

CLIENTS = 6
LOCAL_STEPS = 20
LEARNING_RATE = 1.0
UPDATE_BOUND = 4.0  # Public, like the next: neither comes from the clients' data.
MAX_EXAMPLES = 1000

MODEL = fl.to_type({"weights": (np.float32, [64, 10]), "bias": (np.float32, [10])})
DATA = fl.to_type({"images": (np.float32, [None, 64]), "labels": (np.int32, [None])})


def logits(model, images):
    return images @ model["weights"] + model["bias"]


def loss(model, data):
    scores = jax.nn.log_softmax(logits(model, data["images"]))
    return -jnp.mean(jnp.sum(scores * jax.nn.one_hot(data["labels"], 10), axis=1))


@sa.jax_computation(MODEL, DATA)
def train_locally(model, data):
    def step(_, local):
        gradient = jax.grad(loss)(local, data)
        return jax.tree.map(lambda x, g: x - LEARNING_RATE * g, local, gradient)

    def change(new, old):
        return jnp.clip(new - old, -UPDATE_BOUND, UPDATE_BOUND)

    update = jax.tree.map(change, jax.lax.fori_loop(0, LOCAL_STEPS, step, model), model)
    return {"update": update, "examples": data["labels"].shape[0]}


@sa.jax_computation(MODEL, MODEL)
def apply_update(model, update):
    return jax.tree.map(jnp.add, model, update)


@fl.federated_computation(fl.FederatedType(MODEL, fl.SERVER), fl.FederatedType(DATA, fl.CLIENTS))
def train_one_round(model, data):
    local = fl.federated_map(train_locally, (fl.federated_broadcast(model), data))
    update = sa.federated_secure_mean(
        local.update, local.examples, float_bound=UPDATE_BOUND, max_weight=MAX_EXAMPLES
    )
    return fl.federated_map(apply_update, (model, update))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--protocol", default="pairwise")
    options = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(images / 16, labels, random_state=0)
    shards = np.array_split(np.arange(len(labels)), CLIENTS)
    clients = [{"images": images[rows], "labels": labels[rows]} for rows in shards]

    model = {"weights": np.zeros((64, 10), np.float32), "bias": np.zeros(10, np.float32)}
    with sa.context(protocol=options.protocol):
        for number in range(1, options.rounds + 1):
            model = train_one_round(model, clients)
            accuracy = np.mean(logits(model, test_images).argmax(axis=1) == test_labels)
            print(f"round {number}: test accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
