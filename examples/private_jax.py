"""DP-SGD across five sites, with each record's gradient from JAX.

Needs JAX and scikit-learn. One process plays every party; private_hospitals.py uses several.
"""

import jax
import numpy as np
from sklearn.datasets import load_digits

import secure_agg as sa

SITES, PLANNED_RECORDS, LEARNING_RATE = 5, 1500, 3
PRIVACY = sa.Privacy(epsilon=3, delta=1e-5, rounds=40, sampling_rate=0.2)
# Public. The size of the real sample is secret, and nobody may divide by it.
EXPECTED_BATCH = PRIVACY.sampling_rate * PLANNED_RECORDS


def logits(model, images):
    return images @ model["weights"] + model["bias"]


def loss(model, image, label):
    return -jax.nn.log_softmax(logits(model, image))[label]


each_gradient = jax.jit(jax.vmap(jax.grad(loss), in_axes=(None, 0, 0)))


def gradients_at(model, images, labels):
    """A site's records, each as its own gradient. The library chooses the indices, and clips."""

    def gradients(indices):
        # JAX compiles anew for each length, so pad to a multiple of 128 and drop the extra rows.
        padded = np.pad(indices, (0, -len(indices) % 128))
        rows = each_gradient(model, images[padded], labels[padded])
        return jax.tree.map(lambda x: np.asarray(x)[: len(indices)], rows)

    return sa.Records(len(labels), gradients)


def descend(weight, total):
    return weight - LEARNING_RATE * total / EXPECTED_BATCH


def main():
    images, labels = load_digits(return_X_y=True)
    images = images / 16 - 0.3  # Constants: the data's own mean would not be private.
    model = {"weights": np.zeros((64, 10), np.float32), "bias": np.zeros(10, np.float32)}
    rows = np.split(np.arange(PLANNED_RECORDS), SITES)

    for _ in range(PRIVACY.rounds):
        sites = [gradients_at(model, images[own], labels[own]) for own in rows]
        result = sa.secure_sum(sites, like=model, l2_bound=1, privacy=PRIVACY)
        model = jax.tree.map(descend, model, result.value)

    held_out = (logits(model, images).argmax(1) == labels)[PLANNED_RECORDS:]
    epsilon = result.report.epsilon_after(PRIVACY.rounds)
    print(f"accuracy {held_out.mean():.3f} at epsilon {epsilon:.2f}")


if __name__ == "__main__":
    main()
