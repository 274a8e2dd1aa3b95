"""Made-up data, and least squares by gradient descent."""

import numpy as np

TRUTH = np.float32([2, -1, 0.5, 3])
STEPS, RATE = 5, 0.2


def load(partition):
    """Each partition has its own number of rows, from 50 to 500."""
    rng = np.random.default_rng(partition)
    x = rng.normal(size=(50 * (1 + partition % 10), len(TRUTH))).astype(np.float32)
    return x, x @ TRUTH + rng.normal(0, 0.5, len(x)).astype(np.float32)


def train(weights, x, y):
    for _ in range(STEPS):
        weights = weights - RATE * x.T @ (x @ weights - y) / len(x)
    return weights


def loss(weights, x, y):
    return float(np.mean((x @ weights - y) ** 2))
