"""`serve`, `join` and `aggregator`, each a real process."""

import numpy as np
import pytest

from deployment import CLIENTS, read_until
from secure_agg._cli.main import run


@pytest.mark.parametrize("protocol", ["pairwise", "two-server", "paillier"])
def test_a_weighted_mean(deployment, protocol):
    others = [deployment.command("aggregator", "agg", "--state", "state")]
    for weight, name in enumerate(CLIENTS, 1):
        np.savez(deployment.folder / name, w=np.float32([weight, -1]))
        others.append(deployment.command("join", name, f"{name}.npz", "--weight", weight))
    for process in others:
        read_until(process, "waiting for the server")
    arguments = ["--like", "ann.npz", "--out", "mean.npz", "--protocol", protocol, "--mean"]
    server = deployment.command("serve", "hub", *arguments, "--float-bound", 4, "--max-weight", 9)
    shown = server.communicate(timeout=120)[1]
    assert server.returncode == 0, shown
    assert np.load(deployment.folder / "mean.npz")["w"].tolist() == [3, -1]
    assert "joined (4 of 4 clients)" in shown
    assert "included: ann, bob, cat, dan" in shown
    assert [process.wait(60) for process in others[1:]] == [0] * 4
    assert protocol == "pairwise" or others[0].wait(60) == 0


def test_a_key_outside_the_servers_roster_is_refused_with_a_reason(deployment):
    np.save(deployment.folder / "x.npy", [1])
    server = deployment.command("serve", "hub", "--like", "x.npy", "--out", "sum.npy")
    read_until(server, "join: waiting for ann, bob, cat, dan")
    roster = str(deployment.roster)
    assert run(["keygen", "eve", "--dir", str(deployment.folder)]) == 0
    unlisted = deployment.command("join", "eve", "x.npy")
    assert "not in the roster" in unlisted.communicate(timeout=60)[1]
    assert run(["roster", "--from", roster, "--out", roster, f"{deployment.folder}/eve.pub"]) == 0
    self_listed = deployment.command("join", "eve", "x.npy")
    assert "not a member's in the server's roster" in self_listed.communicate(timeout=60)[1]
    assert (unlisted.returncode, self_listed.returncode) == (2, 1)
    read_until(server, "refused a connection")


def test_serve_checks_its_settings_before_anyone_joins(deployment, cli):
    np.save("x.npy", [1.0])
    common = (
        "serve",
        "--roster",
        deployment.roster,
        "--key",
        deployment.key("hub"),
        "--like",
        "x.npy",
    )
    assert cli(*common, "--listen", "nowhere", "--out", "s.npy", "--float-bound", 1).refuses(
        "HOST:PORT"
    )
    assert cli(*common, "--listen", "127.0.0.1:0", "--out", "s.txt").refuses("s.txt")
    unbounded = cli(*common, "--listen", "127.0.0.1:0", "--out", "s.npy")
    assert (unbounded.status, "floats need --float-bound" in unbounded.err) == (2, True)
