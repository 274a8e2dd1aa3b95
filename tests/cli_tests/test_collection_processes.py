"""The commands of a collection, each in a process of its own."""

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS, read_until
from support import COMMAND


@pytest.fixture
def start(cli, deployment):
    sa.Terms(np.int16([0, 0]), name="May").save("t.toml")
    for i, name in enumerate(CLIENTS):
        np.save(f"{name}.npy", np.int16([10**i, -1]))

    def spawn(verb, name, *more):
        own = "--roster", "roster.toml", "--key", f"{name}.key", "--terms", "t.toml"
        return deployment.spawn(*COMMAND, verb, *own, *more)

    return spawn


def ends(*processes):
    said = [process.communicate(timeout=120)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), said
    return said


def test_a_receipt_survives_a_kill_and_the_result_is_shared(cli, deployment, start):
    url = f"http://{deployment.address}"
    serving = "collect", "hub", "--out", "s.npy", "--listen", deployment.address, "--share-result"
    server = start(*serving)
    ends(*(start("submit", name, f"{name}.npy", "--to", url) for name in CLIENTS[:3]))
    server.kill()
    server.wait()
    assert "receipt:" in cli("log", "--state", "ann.key.state").out

    server = start(*serving, "--until", "now")
    member = start("result", "ann", "--from", url, "--out", "mine.npy", "--keep-dtypes")
    _, said = ends(start("release", "agg", "--from", url), member)
    assert said.endswith("wrote mine.npy, from only 3 of 4 clients\n")
    read_until(server, "sharing the result")
    server.terminate()
    assert server.wait(60) == 0
    assert np.load("s.npy").tolist() == np.load("mine.npy").tolist() == [111, -3]
    assert np.load("mine.npy").dtype == np.int16
    assert "result:" in cli("log", "--state", "ann.key.state").out
    verify = "log", "--roster", "roster.toml", "--verify", "mine.npy.signed.json", "--result"
    assert [cli(*verify, x).status for x in ("mine.npy", "s.npy", "ann.npy")] == [0, 0, 1]


def test_files_and_http_mix_and_the_server_ends_with_its_result(deployment, start):
    alone = "--protocol", "all-or-nothing"
    collect = "collect", "hub", "--out", "s.npy", *alone
    server = start(*collect, "--listen", deployment.address)
    ends(*(start("submit", x, f"{x}.npy", "--out", f"{x}.sub", *alone) for x in CLIENTS[:3]))
    assert start(*collect, "ann.sub", "bob.sub", "cat.sub").wait(120) == 4
    read_until(server, "missing: dan")
    ends(start("submit", "dan", "dan.npy", "--to", f"http://{deployment.address}", *alone))
    assert server.wait(60) == 0
    assert np.load("s.npy").tolist() == [1111, -4]
