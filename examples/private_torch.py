"""DP-SGD across five sites, with each record's gradient from `torch.func`.

Needs PyTorch and scikit-learn. One process plays every party; private_hospitals.py uses several.
"""

import copy

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.func import functional_call, grad, vmap

import secure_agg as sa

SITES, PLANNED_RECORDS = 5, 1500
PRIVACY = sa.Privacy(epsilon=3, delta=1e-5, rounds=40, sampling_rate=0.2)
# Public. The size of the real sample is secret, and nobody may divide by it.
EXPECTED_BATCH = PRIVACY.sampling_rate * PLANNED_RECORDS


def gradients_at(model, images, labels):
    """A site's records, each as its own gradient. The library chooses the indices, and clips."""
    local = copy.deepcopy(model)  # Sites run in threads, and functional_call alters its module.

    def loss(weights, image, label):
        logits = functional_call(local, weights, image[None])
        return nn.functional.cross_entropy(logits, label[None])

    def gradients(indices):
        weights = {name: weight.detach() for name, weight in model.named_parameters()}
        return vmap(grad(loss), in_dims=(None, 0, 0))(weights, images[indices], labels[indices])

    return sa.Records(len(labels), gradients)


def main():
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = images.float() / 16 - 0.3  # Constants: the data's own mean would not be private.
    model = nn.Linear(64, 10)
    weights = dict(model.named_parameters())
    optimizer = torch.optim.SGD(model.parameters(), lr=3)
    rows = torch.arange(PLANNED_RECORDS).chunk(SITES)
    sites = [gradients_at(model, images[own], labels[own]) for own in rows]

    for _ in range(PRIVACY.rounds):
        result = sa.secure_sum(sites, like=weights, l2_bound=1, privacy=PRIVACY)
        for name, weight in weights.items():
            weight.grad = torch.tensor(result.value[name]) / EXPECTED_BATCH
        optimizer.step()

    held_out = (model(images).argmax(1) == labels)[PLANNED_RECORDS:]
    epsilon = result.report.epsilon_after(PRIVACY.rounds)
    print(f"accuracy {held_out.float().mean():.3f} at epsilon {epsilon:.2f}")


if __name__ == "__main__":
    main()
