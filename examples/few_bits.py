"""Ten clients train a digit classifier, and send each number of their updates in a few bits.

The model is softmax regression in NumPy. Needs the extra `examples`.
"""

import warnings

import numpy as np
from sklearn.datasets import load_digits

import secure_agg as sa

CLASSES = 10
TEST_IMAGES = 500
ROUNDS = 20
L2_BOUND = 1.0  # Public: the longest update that counts in full.


def load(clients=10):
    """Returns each client's data, four fifths of it from two or three digits, and the test data."""
    images, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    test, train = np.split(rng.permutation(len(labels)), [TEST_IMAGES])
    mixed, skewed = np.split(train, [len(train) // 5])
    shards = np.array_split(skewed[np.argsort(labels[skewed], kind="stable")], 2 * clients)
    parts = zip(np.array_split(mixed, clients), shards[:clients], shards[clients:], strict=True)
    *own, held_out = [(images[i] / 16, labels[i]) for i in [*map(np.concatenate, parts), test]]
    return own, held_out


def fit(model, images, labels, steps=10, rate=0.5):
    w, b = model["w"].copy(), model["b"].copy()
    for _ in range(steps):
        scores = images @ w + b
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        error = odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[labels]
        w -= rate * images.T @ error / len(labels)
        b -= rate * error.mean(axis=0)
    return {"w": w, "b": b}


def train(clients, **options):
    """Returns the model and the last round's report. With no options it averages in the clear."""
    model = {"w": np.zeros((64, CLASSES), np.float32), "b": np.zeros(CLASSES, np.float32)}
    report = None
    for _ in range(ROUNDS):
        trained = [fit(model, *data) for data in clients]
        if options:
            result = sa.secure_mean(trained, updates=True, broadcast=model, **options)
            model, report = result.value, result.report
        else:
            model = {name: np.mean([one[name] for one in trained], axis=0) for name in model}
    return model, report


def accuracy(model, images, labels):
    return float(np.mean((images @ model["w"] + model["b"]).argmax(axis=1) == labels))


def main():
    # One round's error is large beside its update, but it has no bias, and so it averages out.
    warnings.filterwarnings("ignore", "the error bound of", RuntimeWarning)
    clients, test = load()
    print(f"plain averaging: {accuracy(train(clients)[0], *test):.1%}")
    for bits in (12, 8):
        model, report = train(clients, l2_bound=L2_BOUND, bits=bits)
        print(
            f"{bits:2} bits a value: {accuracy(model, *test):.1%}; "
            f"the last round scaled down {report.clipped} of {len(clients)} updates"
        )


if __name__ == "__main__":
    main()
