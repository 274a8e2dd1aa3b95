"""A weighted mean whose messages are files, with a new process for each message of each client.

One client drops out before it uploads. There is no roster, so whoever can read the mail folder can
work out the mean, and whoever can write to it can pose as any party. See docs/own-transport.md.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import secure_agg as sa

EXAMPLES = {"east": 40, "north": 10, "south": 25, "west": 5}
DROPOUT = "south"
MESSAGES_BEFORE_UPLOAD = 2
TERMS = sa.Terms(
    {"step": np.zeros(3)}, mean=True, float_bound=8, max_weight=100, whole_weights=True
)


def write(path, data):
    """A reader finds the whole file or none."""
    partial = path.with_suffix(".partial")
    partial.write_bytes(data)
    partial.replace(path)


def client(folder, name):
    """Answers one request, and leaves all that it must remember in its own folder."""
    home, mail = folder / name, folder / "mail"
    snapshot = home / "saved.bin"

    def train(model):
        rows = np.load(home / "rows.npy")
        return sa.Weighted({"step": rows.mean(axis=0) - model["centre"]}, len(rows))

    saved = snapshot.read_bytes() if snapshot.exists() else None
    policy = sa.Policy(terms=[TERMS])
    party = sa.ClientRound(name, train, policy=policy, state=home / "state", saved=saved)
    reply = party.answer((mail / f"{name}.request").read_bytes())
    write(snapshot, party.save())  # First, so that no reply leaves whose secrets could be lost.
    write(mail / f"{name}.reply", reply)


def run_clients(folder, names):
    processes = [subprocess.Popen([sys.executable, __file__, folder, name]) for name in names]
    try:
        assert [process.wait(120) for process in processes] == [0] * len(names)
    finally:
        for process in processes:
            process.kill()


def serve(folder, model):
    mail = folder / "mail"
    mail.mkdir()
    server = sa.ServerRound(TERMS, list(EXAMPLES), broadcast=model)
    stage = 0
    while server.result is None:
        stage += 1
        asked = []
        for name, request in server.requests():
            write(mail / f"{name}.request", request)
            asked.append(name)

        awake = [name for name in asked if name != DROPOUT or stage <= MESSAGES_BEFORE_UPLOAD]
        run_clients(folder, awake)

        replies = sorted(mail.glob("*.reply"))
        for path in replies:
            server.receive(path.stem, path.read_bytes())
        print(f"stage {stage}: {len(asked)} requests, {len(replies)} replies", flush=True)
        for path in mail.iterdir():
            path.unlink()
        server.advance()
    return server.result


def main(folder):
    random = np.random.default_rng(0)
    rows = {name: random.uniform(-3, 3, (count, 3)) for name, count in EXAMPLES.items()}
    for name, own in rows.items():
        (folder / name).mkdir(mode=0o700)
        np.save(folder / name / "rows.npy", own)

    model = {"centre": np.array([1.0, 0.0, -1.0])}
    result = serve(folder, model)

    kept = np.concatenate([own for name, own in rows.items() if name != DROPOUT])
    plain = kept.mean(axis=0) - model["centre"]
    print("dropped:    ", *result.report.dropped)
    print("secure mean:", result.value["step"].round(4))
    print("plain mean: ", plain.round(4))
    assert result.report.dropped == (DROPOUT,)
    assert np.abs(result.value["step"] - plain).max() <= result.report.error_bound


if __name__ == "__main__":
    if sys.argv[1:]:
        client(Path(sys.argv[1]), sys.argv[2])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
