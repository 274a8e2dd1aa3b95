"""Softmax regression on digits by DP-SGD, with the noise added in three ways."""

import math

import numpy as np

import secure_agg as sa
from examples import few_bits

SITES, SAMPLING_RATE, STEPS, DELTA = 5, 0.05, 100, 1e-5
CLIP, LEARNING_RATE = 0.5, 4.0
SHAPE = 64, few_bits.CLASSES
NO_ALLOWANCE = {"max_corrupt": 0, "max_dropout": 0}


def features(images):
    """Takes out a fixed pattern, bright in the middle columns. Each image stands alone."""
    pattern = np.tile([0, 0.2, 1, 1, 1, 1, 0.2, 0], 8)
    rest = images - np.outer(images @ pattern, pattern) / (pattern @ pattern)
    return rest / np.linalg.norm(rest, axis=1, keepdims=True)


def load():
    sites, test = few_bits.load(SITES)
    *sites, test = [(features(images), labels) for images, labels in (*sites, test)]
    return sites, test


def gradients(model, images, labels):
    scores = images @ model
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    error = odds / odds.sum(axis=1, keepdims=True) - np.eye(SHAPE[1])[labels]
    return images[:, :, None] * error[:, None, :]


def privacy(epsilon, **allowance):
    return sa.Privacy(epsilon, DELTA, rounds=STEPS, sampling_rate=SAMPLING_RATE, **allowance)


def securely(privacy):
    def total(model, sites):
        records = [
            sa.Records(len(y), lambda i, x=x, y=y: gradients(model, x[i], y[i])) for x, y in sites
        ]
        return sa.secure_sum(records, like=model, l2_bound=CLIP, privacy=privacy).value

    return total


def in_the_clear(multiplier, adders):
    """Each of `adders` parties adds the full noise: a curator, or every site."""
    rng = np.random.default_rng()

    def total(model, sites):
        images, labels = map(np.concatenate, zip(*sites, strict=True))
        drawn = rng.random(len(labels)) < SAMPLING_RATE
        each = gradients(model, images[drawn], labels[drawn])
        each *= CLIP / np.maximum(np.linalg.norm(each, axis=(1, 2), keepdims=True), CLIP)
        return each.sum(axis=0) + rng.normal(0, math.sqrt(adders) * multiplier * CLIP, SHAPE)

    return total


def accuracy(total, sites, test):
    model, (images, labels) = np.zeros(SHAPE), test
    batch = SAMPLING_RATE * sum(len(y) for _, y in sites)
    for _ in range(STEPS):
        model -= LEARNING_RATE * total(model, sites) / batch
    return float(np.mean((images @ model).argmax(axis=1) == labels))
