"""Federated averaging of a PyTorch model with BatchNorm, with each client in its own process.

Needs PyTorch and scikit-learn. With `--out FILE` it saves the trained `state_dict`.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

import secure_agg as sa

ROWS = {"north": slice(0, 300), "south": slice(300, 800), "west": slice(800, 1500)}
HELD_OUT = slice(1500, None)
RATES = [0.2, 0.2, 0.1, 0.1, 0.05]
BATCH = 50


def digits(rows):
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images[rows] / 16, dtype=torch.float32), torch.tensor(labels[rows])


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, 10))


def agreed_terms():
    """Each party builds these itself, so the server cannot choose others."""
    like = new_model().state_dict()
    return sa.Terms(like, mean=True, float_bound=8, max_weight=1000, whole_weights=True)


def train(model, images, labels, rate):
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    for x, y in zip(images.split(BATCH), labels.split(BATCH), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()


def take_part(folder, name, address):
    model, (images, labels) = new_model(), digits(ROWS[name])

    def one_round(broadcast):
        model.load_state_dict(sa.cast_like(broadcast["model"], model.state_dict()))
        train(model, images, labels, float(broadcast["rate"]))
        return sa.Weighted(model.state_dict(), len(labels))

    policy = sa.Policy(terms=[agreed_terms()])
    with sa.Client(
        folder / "roster.toml", folder / f"{name}.key", address, policy=policy
    ) as client:
        client.run(one_round, rounds=len(RATES))


def serve(server):
    model, (images, labels) = new_model().eval(), digits(HELD_OUT)
    terms = agreed_terms()
    for number, rate in enumerate(RATES, 1):
        result = server.aggregate(terms, {"model": model.state_dict(), "rate": rate})
        model.load_state_dict(sa.cast_like(result.value, model.state_dict()))
        accuracy = (model(images).argmax(1) == labels).float().mean()
        print(f"round {number}: accuracy {accuracy:.3f}", flush=True)
    return model


def make_roster(folder):
    members = [f"{name}.pub" for name in ROWS]
    commands = [["keygen", name, "--dir", "."] for name in ["hub", *ROWS]]
    commands.append(["roster", "--server", "hub.pub", "--out", "roster.toml", *members])
    for command in commands:
        subprocess.run([sys.executable, "-m", "secure_agg", *command], cwd=folder, check=True)


def main(out):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        make_roster(folder)
        server = sa.Server(folder / "roster.toml", folder / "hub.key", "127.0.0.1:0", timeout=120)
        stack.enter_context(server)
        clients = []
        for name in ROWS:
            command = [sys.executable, __file__, "--client", folder, name, server.address]
            clients.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(clients[-1].kill)
        model = serve(server)
        assert [client.wait(60) for client in clients] == [0] * len(ROWS)
    if out:
        torch.save(model.state_dict(), out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", metavar="FILE")
    parser.add_argument("--client", nargs=3, metavar=("FOLDER", "NAME", "ADDRESS"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # Four processes share this machine.
    if arguments.client:
        take_part(Path(arguments.client[0]), *arguments.client[1:])
    else:
        main(arguments.out)
