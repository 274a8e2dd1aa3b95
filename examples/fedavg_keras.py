"""Federated averaging of a Keras model on scikit-learn's digits, securely and in the clear.

    python examples/fedavg_keras.py accuracy.png

In every round two of the ten clients drop out before their update is in. The plain run leaves out
the same two, so the curves differ only by the secure run's fixed-point rounding. Needs the extras
`tensorflow` and `examples`.
"""

import argparse
from pathlib import Path

import federated_language as fl
import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from rich.console import Console
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import secure_agg as sa

CLIENTS = 10
BATCH_SIZE = 16
UPDATE_BOUND = 1.0  # Public, like the next: neither comes from the clients' data.
MAX_EXAMPLES = 1000

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [keras.Input([64]), keras.layers.Dense(32, activation="relu"), keras.layers.Dense(10)]
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

WEIGHTS = fl.to_type([(np.float32, tuple(variable.shape)) for variable in model.weights])
BATCHES = fl.SequenceType({"images": (np.float32, [None, 64]), "labels": (np.int64, [None])})


@sa.tf_computation(WEIGHTS, BATCHES)
def train_locally(weights, batches):
    # Each call works on its own copy of `model`, so clients never see one another's weights.
    for variable, value in zip(model.weights, weights, strict=True):
        variable.assign(value)
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
    examples = 0
    for batch in batches:
        with tf.GradientTape() as tape:
            error = loss(batch["labels"], model(batch["images"], training=True))
        optimizer.apply(tape.gradient(error, model.weights), model.weights)
        examples += tf.size(batch["labels"])
    update = [
        tf.clip_by_value(new - old, -UPDATE_BOUND, UPDATE_BOUND)
        for new, old in zip(model.weights, weights, strict=True)
    ]
    return {"update": update, "examples": tf.cast(examples, tf.float32)}


@sa.tf_computation(WEIGHTS, WEIGHTS)
def apply_update(weights, update):
    return tf.nest.map_structure(tf.add, weights, update)


def build_round(mean):
    @fl.federated_computation(
        fl.FederatedType(WEIGHTS, fl.SERVER), fl.FederatedType(BATCHES, fl.CLIENTS)
    )
    def train_one_round(weights, batches):
        local = fl.federated_map(train_locally, (fl.federated_broadcast(weights), batches))
        return fl.federated_map(apply_update, (weights, mean(local.update, local.examples)))

    return train_one_round


def secure_mean(update, examples):
    return sa.federated_secure_mean(
        update, examples, float_bound=UPDATE_BOUND, max_weight=MAX_EXAMPLES
    )


def load_data(rng):
    """Returns each client's batches, of which some have many more than others, and a test set."""
    images, labels = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.25, random_state=0
    )
    owners = rng.choice(CLIENTS, len(labels), p=rng.dirichlet([5] * CLIENTS))
    clients = []
    for client in range(CLIENTS):
        rows = np.flatnonzero(owners == client)
        batches = np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE))
        clients.append([{"images": images[batch], "labels": labels[batch]} for batch in batches])
    return clients, (test_images, test_labels)


def accuracy(weights, images, labels):
    model.set_weights(weights)
    return np.mean(np.argmax(model(images), axis=1) == labels)


def plot(history, path):
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    rounds = range(1, len(history["plain"]) + 1)
    axes.plot(rounds, history["plain"], linewidth=5, color="silver", label="plain mean")
    axes.plot(rounds, history["secure"], marker="o", markersize=3, label="secure mean")
    axes.set(xlabel="Round", ylabel="Test accuracy")
    axes.set_title(f"Digits: {CLIENTS} clients, of which 2 drop out of each round")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", type=Path, help="where to write the plot, such as accuracy.png")
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not options.plot.parent.is_dir():
        parser.error(f"the folder {options.plot.parent} does not exist")

    rng = np.random.default_rng(0)
    clients, test_set = load_data(rng)
    secure_round, plain_round = build_round(secure_mean), build_round(fl.federated_mean)
    secure = plain = model.get_weights()
    history = {"secure": [], "plain": []}
    for _ in track(range(options.rounds), "Training", console=Console(stderr=True)):
        early, late = rng.choice(CLIENTS, 2, replace=False).tolist()
        dropouts = {early: "before_shares", late: "before_upload"}
        with sa.context(dropouts=dropouts, allow_plain_aggregation=False):
            secure = secure_round(secure, clients)
        with sa.context():
            plain = plain_round(plain, [c for i, c in enumerate(clients) if i not in dropouts])
        history["secure"].append(accuracy(secure, *test_set))
        history["plain"].append(accuracy(plain, *test_set))

    plot(history, options.plot)
    for name, accuracies in history.items():
        print(f"{name} accuracy: {accuracies[-1]:.1%}")


if __name__ == "__main__":
    main()
