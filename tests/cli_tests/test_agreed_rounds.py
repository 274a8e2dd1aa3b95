"""`serve`, `join` and `log` in this process, with the other parties in threads."""

import contextlib
import json
import os
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import secure_agg as sa
from deployment import CLIENTS
from support import ROOT

VALUES = {name: {"w": np.float32([2**i, -1])} for i, name in enumerate(CLIENTS)}
TERMS = sa.Terms(VALUES["ann"], name="May", float_bound=8)
OTHERS = CLIENTS[1:]


@pytest.fixture
def serve(cli, deployment):
    TERMS.save("t.toml")
    np.savez("ann.npz", **VALUES["ann"])
    common = "serve", "--roster", "roster.toml", "--key", "hub.key", "--listen", deployment.address
    return lambda *arguments: cli(*common, *arguments)


@pytest.fixture
def join(cli, deployment, serve):
    common = "join", "--roster", "roster.toml", "--key", "ann.key", "--connect", deployment.address
    return lambda *arguments: cli(*common, "ann.npz", *arguments)


def members(deployment, names):
    """Those whose input is None sit the round out."""
    return [deployment.join(name, VALUES[name] if name in names else None) for name in CLIENTS]


def start(deployment, terms=TERMS, sitting_out=(), **options):
    """A round that lacks only ann."""
    server = deployment.server(timeout=60)
    for name in OTHERS:
        deployment.join(name, None if name in sitting_out else VALUES[name])
    return server, deployment.threads.submit(server.aggregate, terms, **options)


def test_serve_announces_a_partial_result_once_and_reports_it(cli, deployment, serve):
    runs = members(deployment, OTHERS)
    options = "--report", "r.json", "--state", "kept", "--share-result"
    done = serve("--terms", "t.toml", "--out", "s.npz", *options)
    assert (done.status, np.load("s.npz")["w"].tolist()) == (0, [14, -3])
    assert done.err.count("the result is partial: it holds 3 of 4 clients, and lacks ann") == 1
    assert done.err.endswith("wrote s.npz, from only 3 of 4 clients\n")
    assert runs[1].result(60)[0].value["w"].tolist() == [14, -3]
    report = json.loads(Path("r.json").read_text())
    assert (report["included"], report["dropped"]) == (list(OTHERS), ["ann"])
    assert report["error_bounds"] == {"value['w']": report["error_bound"]}
    (entry,) = json.loads(cli("log", "--state", "kept", "--json").out)
    assert (entry["name"], entry["outcome"]) == ("May", "partial result")
    assert entry["fingerprint"] == report["fingerprint"]
    assert entry["fingerprint"] in cli("terms", "--from", "t.toml").out


def test_require_all_writes_nothing(deployment, serve):
    members(deployment, OTHERS)
    done = serve("--terms", "t.toml", "--out", "s.npz", "--require-all", "--report", "r.json")
    assert (done.status, "only 3 of 4" in done.err) == (1, True)
    assert not Path("s.npz").exists()


@pytest.mark.parametrize("cohort", ["3", "ann, bob,dan"])
def test_a_sample_and_a_template_that_gives_only_metadata(deployment, serve, cohort):
    for name in ("ann", "bob", "dan"):
        deployment.join(name, VALUES[name])
    safetensors.numpy.save_file(VALUES["cat"], "like.safetensors", {"format": "pt"})
    files = "--terms", "t.toml", "--like", "like.safetensors", "--out", "s.safetensors"
    done = serve(*files, "--clients", cohort)
    assert done.err.endswith("from all 3 clients\n")
    with safetensors.safe_open("s.safetensors", "np") as file:
        assert (file.get_tensor("w").tolist(), file.metadata()) == ([11, -3], {"format": "pt"})


def test_serve_refuses_before_it_listens(serve):
    agreed = "--terms", "t.toml", "--out", "s.npz"
    np.savez("wide.npz", w=np.float32([1, 2, 3]))
    sa.Terms({"a": [1, 2]}).save("nested.toml")
    assert serve("--out", "s.npz").refuses("--terms", "--like")
    assert serve(*agreed, "--float-bound", 9).refuses("--float-bound cannot go with --terms")
    assert serve(*agreed, "--precision-bits", 0).refuses("--precision-bits")
    assert serve(*agreed, "--name", "June").refuses("--name")
    assert serve(*agreed, "--like", "wide.npz").refuses("'w'", "float32 [2]", "float32 [3]")
    assert serve("--terms", "nested.toml", "--out", "s.npz").refuses("nested.toml", "nesting")
    assert serve(*agreed, "--report", "no/r.json").refuses("no/r.json")
    assert serve(*agreed, "--report", "s.npz").refuses("same file")
    for precious in ("hub.key", "roster.toml", "t.toml"):
        assert serve(*agreed, "--report", precious).refuses("would be lost")


def test_join_gets_a_partial_result_and_answers_its_name_once(cli, deployment, join):
    server, _ = start(deployment, sitting_out=["dan"], share_result=True)
    done = join("--terms", "t.toml", "--out", "s.npz")
    assert (done.status, np.load("s.npz")["w"].tolist()) == (0, [7, -3])
    assert "contributors: ann, bob, cat\nwarning: the result is partial" in done.err
    assert "lacks dan" in done.err.split("contributors:")[1]
    deployment.threads.submit(server.aggregate, TERMS)
    again = join("--terms", "t.toml")
    assert (again.status, "--allow-repeats" in again.err.splitlines()[-1]) == (1, True)
    shown = cli("log", "--state", "ann.key.state").out
    for words in ("May", "sum of 2 values", "pairwise", "ann, bob, cat, dan", "refused: "):
        assert words in shown
    assert shown.count("input hash:") == 1


def test_join_repeats_when_told_to_and_says_that_nothing_was_shared(deployment, join):
    server = deployment.server(timeout=60)
    for name in OTHERS:
        client = deployment.client(name, allow_repeats=True)
        deployment.threads.submit(client.run, lambda _, name=name: VALUES[name])
    for options, status in [([], 0), (["--allow-repeats", "--out", "s.npz"], 1)]:
        round_ = deployment.threads.submit(server.aggregate, TERMS)
        done = join("--terms", "t.toml", *options)
        assert (done.status, round_.result(60).value["w"].tolist()) == (status, [15, -4])
    assert "is in the result, but the server shared none" in done.err
    assert not Path("s.npz").exists()


@pytest.mark.parametrize(
    ("policy", "words"),
    [(["--terms", "t.toml"], "not approved"), (["--min-bound", 8], "min_bound")],
)
def test_join_holds_its_policy(deployment, join, policy, words):
    _, round_ = start(deployment, sa.Terms(VALUES["ann"], name="May", float_bound=0.5, clip=True))
    done = join(*policy)
    assert (done.status, words in done.err.splitlines()[-1]) == (1, True)
    assert round_.result(60).report.dropped == ("ann",)


def test_join_checks_its_files_before_it_dials(join):
    assert join("--out", "ann.npz").refuses("would be lost")
    assert join("--min-bound", 0).refuses("--min-bound")
    np.savez("ann.npz", w=np.float32([9, 0]))
    assert join("--terms", "t.toml").refuses("ann.npz does not fit", "float_bound")


def test_a_member_mends_its_file_and_comes_back(deployment, join):
    _, round_ = start(deployment)
    for unfit in ([1], [9, 0]):
        np.savez("ann.npz", w=np.float32(unfit))
        done = join()
        assert (done.status, "join again" in done.err) == (2, True)
    np.savez("ann.npz", **VALUES["ann"])
    assert join().status == 0
    assert round_.result(60).value["w"].tolist() == [15, -4]


@pytest.mark.parametrize(
    ("typed", "status", "total"),
    [(b"y\n", 0, [2, -2]), (b"no\n", 1, [1.5, -1.5]), (b"\x04", 1, [1.5, -1.5])],
)
def test_join_asks_at_a_terminal(deployment, join, monkeypatch, typed, status, total):
    _, round_ = start(deployment, sa.Terms(VALUES["ann"], float_bound=0.5, clip=True))
    keyboard, terminal = os.openpty()
    os.write(keyboard, typed)
    with open(terminal) as stdin, open(os.dup(terminal), "w") as stderr:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stdin)
            patch.setattr(sys, "stderr", stderr)
            assert join().status == status
        print("the end", file=stderr, flush=True)
        screen = b""
        while b"the end" not in screen:
            screen += os.read(keyboard, 4096)
    os.close(keyboard)
    assert b"float_bound=0.5, clip" in screen
    assert b"2 of its 2 floats would be clipped. Accept? [y/N]" in screen
    assert round_.result(60).value["w"].tolist() == total


def test_join_asks_nothing_off_a_terminal(deployment, join):
    _, round_ = start(deployment, sa.Terms(VALUES["ann"], float_bound=0.5, clip=True))
    done = join()
    assert (done.status, "Accept?" in done.err) == (0, False)
    assert round_.result(60).value["w"].tolist() == [2, -2]


def test_log_shows_a_released_record_and_leaves_it_alone(cli):
    Path("old").mkdir()
    record = Path(shutil.copy(ROOT / "tests/fixtures/v1/rounds.sqlite", "old"))
    before = record.read_bytes()
    assert "time not recorded" in cli("log", "--state", "old").out
    entries = json.loads(cli("log", "--state", "old", "--json").out)
    assert {entry["outcome"] for entry in entries} & {"answered", "released"}
    assert record.read_bytes() == before
    record.write_bytes(b"not a database" * 100)
    assert cli("log", "--state", "old").refuses("old/rounds.sqlite")
    assert cli("log", "--state", "missing").refuses("no round record")
    assert not Path("missing").exists()


def test_log_keeps_text_as_text(cli, deployment):
    deployment.client("ann")
    with contextlib.closing(sqlite3.connect("ann.key.state/rounds.sqlite")) as db, db:
        insert = "INSERT INTO rounds (round, role, name, outcome) VALUES ('1', 'client', ?, ?)"
        db.execute(insert, ["[red]x", "a\x1b[2J\nb\u202e"])
    shown = cli("log", "--state", "ann.key.state").out
    assert "[red]x" in shown
    assert shown.endswith("a?[2J?b?\n")
