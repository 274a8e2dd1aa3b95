"""DP-SGD across five hospitals, each a process with its own key, records and privacy budget.

Needs scikit-learn. The model is softmax regression, in NumPy.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import secure_agg as sa

HOSPITALS = ["north", "south", "east", "west", "centre"]
PLANNED_RECORDS, LEARNING_RATE = 1500, 5
PRIVACY = sa.Privacy(epsilon=3, delta=1e-5, rounds=20, sampling_rate=0.4)
# Public. The size of the real sample is secret, and nobody may divide by it.
EXPECTED_BATCH = PRIVACY.sampling_rate * PLANNED_RECORDS
# Each party builds these itself, so the server cannot choose others.
TERMS = sa.Terms(np.zeros((64, 10)), l2_bound=1, privacy=PRIVACY)


def each_gradient(model, images, labels):
    logits = images @ model
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]
    return images[:, :, None] * errors[:, None, :]


def take_part(folder, name, address):
    with np.load(folder / f"{name}.npz") as own:
        images, labels = own["images"], own["labels"]

    def records(model):
        return sa.Records(len(labels), lambda i: each_gradient(model, images[i], labels[i]))

    # The hospital counts each round's cost in its state folder, and refuses any past the budget.
    policy = sa.Policy(terms=[TERMS], epsilon=3, delta=1e-5)
    roster, key, state = folder / "roster.toml", folder / f"{name}.key", folder / f"{name}.state"
    with sa.Client(roster, key, address, policy=policy, state=state) as client:
        client.run(records, rounds=PRIVACY.rounds)


def serve(server, images, labels):
    model = np.zeros((64, 10))
    for _ in range(PRIVACY.rounds):
        result = server.aggregate(TERMS, model)
        model -= LEARNING_RATE * result.value / EXPECTED_BATCH
    accuracy = np.mean((images @ model).argmax(1) == labels)
    print(f"accuracy {accuracy:.3f} at epsilon {result.report.epsilon_after(PRIVACY.rounds):.2f}")


def hand_out_digits(folder):
    """Writes each hospital's file, and returns the digits that are held out."""
    from sklearn.datasets import load_digits  # Slow to import, and no hospital needs it.

    images, labels = load_digits(return_X_y=True)
    images = images / 16 - 0.3  # Constants: the data's own mean would not be private.
    rows = np.split(np.arange(PLANNED_RECORDS), len(HOSPITALS))
    for name, own in zip(HOSPITALS, rows, strict=True):
        np.savez(folder / f"{name}.npz", images=images[own], labels=labels[own])
    return images[PLANNED_RECORDS:], labels[PLANNED_RECORDS:]


def run(folder, line):
    command = [sys.executable, "-m", "secure_agg", *line.split()]
    return subprocess.check_output(command, cwd=folder, text=True)


def main(folder):
    held_out = hand_out_digits(folder)
    for name in ["hub", *HOSPITALS]:
        run(folder, f"keygen {name} --dir .")
    members = " ".join(f"{name}.pub" for name in HOSPITALS)
    run(folder, f"roster --server hub.pub --out roster.toml {members}")

    server = sa.Server(folder / "roster.toml", folder / "hub.key", "127.0.0.1:0", timeout=120)
    with server, contextlib.ExitStack() as stack:
        hospitals = []
        for name in HOSPITALS:
            command = [sys.executable, __file__, folder, name, server.address]
            hospitals.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(hospitals[-1].kill)
        serve(server, *held_out)
        assert [hospital.wait(60) for hospital in hospitals] == [0] * len(HOSPITALS)
    print("north's own account:", run(folder, "log --state north.state").splitlines()[-1])


if __name__ == "__main__":
    if sys.argv[1:]:
        take_part(Path(sys.argv[1]), *sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
