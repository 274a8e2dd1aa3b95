"""DP-SGD across five sites, with each record's gradient from Opacus.

Needs Opacus and scikit-learn. Opacus only computes the gradients: its data loader, optimizer and
accountant are not used. One process plays every party; private_hospitals.py uses several.
"""

import copy
import warnings

import torch
from opacus import GradSampleModule
from sklearn.datasets import load_digits
from torch import nn

import secure_agg as sa

SITES, PLANNED_RECORDS = 5, 1500
PRIVACY = sa.Privacy(epsilon=3, delta=1e-5, rounds=40, sampling_rate=0.2)
# Public. The size of the real sample is secret, and nobody may divide by it.
EXPECTED_BATCH = PRIVACY.sampling_rate * PLANNED_RECORDS


def gradients_at(model, images, labels):
    """A site's records, each as its own gradient. The library chooses the indices, and clips."""
    # Sites run in threads, so each needs a module of its own.
    local = GradSampleModule(copy.deepcopy(model), loss_reduction="sum")

    def gradients(indices):
        local.zero_grad(set_to_none=True)  # Or Opacus keeps the last chunk's gradients too.
        for own, shared in zip(local.parameters(), model.parameters(), strict=True):
            own.detach().copy_(shared.detach())
        logits = local(images[indices])
        nn.functional.cross_entropy(logits, labels[indices], reduction="sum").backward()
        return [weight.grad_sample for weight in local.parameters()]

    return sa.Records(len(labels), gradients)


def main():
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = images.float() / 16 - 0.3  # Constants: the data's own mean would not be private.
    model = nn.Linear(64, 10)
    weights = list(model.parameters())
    optimizer = torch.optim.SGD(model.parameters(), lr=3)
    rows = torch.arange(PLANNED_RECORDS).chunk(SITES)
    sites = [gradients_at(model, images[own], labels[own]) for own in rows]

    for _ in range(PRIVACY.rounds):
        result = sa.secure_sum(sites, like=weights, l2_bound=1, privacy=PRIVACY)
        for weight, total in zip(weights, result.value, strict=True):
            weight.grad = torch.tensor(total) / EXPECTED_BATCH
        optimizer.step()

    held_out = (model(images).argmax(1) == labels)[PLANNED_RECORDS:]
    epsilon = result.report.epsilon_after(PRIVACY.rounds)
    print(f"accuracy {held_out.float().mean():.3f} at epsilon {epsilon:.2f}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Full backward hook")  # Images need no gradient.
    main()
