"""Clients of any release from 0.2. As a script, the first answers its request in each folder."""

import sys
from pathlib import Path

import numpy as np

import secure_agg as sa

NAMES = "ann", "bob", "cat"
START = {"n": [1] * 256, "v": [[0.25] * 150] * 2, "mixed": [0.5, 2] * 128, "w": np.float32([1, 2])}


def value_of(name):
    step = NAMES.index(name) / 64
    rows = [[0.25 + step * i / 150 for i in range(150)], [0.25 - step] * 150]
    return START | {"v": rows, "mixed": [0.5 + step, 2] * 128, "w": START["w"] + step}


def answer(folder, name):
    saved, request = folder / f"{name}.saved", folder / f"{name}.message"
    state = saved.read_bytes() if saved.exists() else None
    client = sa.ClientRound(
        name, lambda _: value_of(name), saved=state, policy=sa.Policy(min_bound=1)
    )
    request.write_bytes(client.answer(request.read_bytes()))
    saved.write_bytes(client.save())


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        answer(Path(folder), NAMES[0])
