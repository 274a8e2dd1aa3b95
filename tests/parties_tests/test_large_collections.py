"""Large messages stay out of private memory, come in any buffer, and need room on the disk."""

import contextlib
import mmap
import shutil
import sqlite3
import tracemalloc
import types

import numpy as np
import pytest
import safetensors.numpy
from nacl.public import Box as PlainBox

import secure_agg as sa
from collected import PROTOCOLS, Parties
from deployment import CLIENTS
from secure_agg._http.server import CollectionServer
from secure_agg._parties.collected.sharing import ServedCollection
from secure_agg_crypto import progress
from secure_agg_crypto.identity import toml_files
from secure_agg_crypto.primitives.boxes import OVERHEAD, Box
from secure_agg_crypto.primitives.randomness import system_random
from secure_agg_crypto.vectors import scratch

THREE = CLIENTS[:3]


@pytest.fixture
def spilling(monkeypatch):
    monkeypatch.setattr(scratch, "SMALL_BYTES", 2**16)
    monkeypatch.setattr(scratch, "BUDGET_BYTES", 0)


@pytest.fixture
def run(cli, deployment):
    def command(verb, name, *more):
        own = "--roster", "roster.toml", "--key", f"{name}.key", "--terms", "t.toml"
        return cli(verb, *own, *more)

    return command


def wide(deployment, values=50_000, **shared):
    terms = sa.Terms(np.zeros(values, np.int64), name="wide", max_input=2**60)
    return Parties(deployment, terms, **shared), np.arange(values)


@contextlib.contextmanager
def mapped(path, data):
    path.write_bytes(data)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        yield view


def test_no_command_holds_a_message_in_memory(run, deployment, spilling, monkeypatch):
    monkeypatch.setattr(toml_files, "MAX_FILE_BYTES", 2**16)  # A read reserves that much.
    parties, value = wide(deployment, 3_000_000)
    parties.terms.save("t.toml")
    np.save("x.npy", value)
    collection = ServedCollection(parties.terms, **parties.files("hub"))
    peaks = {}

    def watched(*arguments):
        tracemalloc.start()
        try:
            status = run(*arguments).status
            peaks[arguments] = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return status

    with CollectionServer(collection, "127.0.0.1:0", until=None, share_result=True) as server:
        url = f"http://{server.address}"
        assert watched("submit", "ann", "x.npy", "--to", url) == 0
        assert watched("submit", "bob", "x.npy", "--out", "bob.sub") == 0
        assert run("submit", "cat", "x.npy", "--out", "cat.sub").status == 0
        collect = "collect", "hub", "--out", "s.npy", "--until", "now"
        assert watched(*collect, "bob.sub", "cat.sub") == 4
        assert watched("release", "agg", "--out", "reply", "s.npy.request") == 0
        assert watched("release", "agg", "--from", url) == 0  # It repeats the one on record.
        assert watched(*collect, "reply") == 0
        assert watched("result", "ann", "--from", url, "--out", "mine.npy") == 0
    for path in ("s.npy", "mine.npy"):
        assert np.array_equal(np.load(path), 3 * value)
    assert {command: peak for command, peak in peaks.items() if peak > value.nbytes * 0.75} == {}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_messages_may_be_mapped_files(deployment, spilling, tmp_path, protocol):
    parties, value = wide(deployment, protocol=protocol)
    collection, path = parties.open(), tmp_path / "message"
    for name in CLIENTS:
        submission = parties.submit(name, value)
        assert type(submission) is bytes
        assert parties.submit(name, value) == submission
        damaged = submission[:-1] + bytes([submission[-1] ^ 1])
        with pytest.raises(sa.ProtocolError, match="damaged"), mapped(path, damaged) as view:
            collection.add(view)
        with mapped(path, submission) as view:
            assert collection.add(view) == collection.add(np.frombuffer(submission, np.uint8))
    collection.close()
    while (request := collection.request()) is not None:
        with mapped(path, request) as view:
            reply = parties.release(view)
        assert type(request) is type(reply) is bytes
        with mapped(path, reply) as view:
            collection.receive(view)
    assert np.array_equal(collection.result.value, 4 * value)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_carried_round_takes_mapped_files(deployment, spilling, tmp_path, protocol):
    parties, value = wide(deployment)
    server = sa.ServerRound(parties.terms, CLIENTS, protocol=protocol, **parties.files("hub"))
    members = {x: sa.ClientRound(x, lambda _: value, **parties.files(x)) for x in CLIENTS}
    members["agg"] = sa.AggregatorRound(**parties.files("agg"))
    while server.result is None:
        for name, request in server.requests():
            with mapped(tmp_path / "request", request) as view:
                reply = members[name].answer(view)
            assert type(request) is type(reply) is bytes
            assert members[name].answer(request) == reply
            with mapped(tmp_path / "reply", reply) as view:
                server.receive(name, view)
        server.advance()
    assert np.array_equal(server.result.value, 4 * value)


@pytest.mark.parametrize("unfit", ["text", None, np.zeros(400), memoryview(bytes(800))[::2]])
def test_what_is_not_bytes_is_refused(deployment, unfit):
    with pytest.raises(sa.InputError, match="a submission is bytes, found"):
        Parties(deployment).open().add(unfit)


def test_a_box_made_in_place_is_an_ordinary_box():
    key, context = system_random(32), bytes(32)
    ours, theirs = (Box(a, None, b, None, system_random, key) for a, b in ((0, 1), (1, 0)))
    box, room = (memoryview(bytearray(OVERHEAD + 6)) for _ in range(2))
    ours.seal_into(box, b"kind", context, [b"abc", memoryview(b"def")])
    assert PlainBox.decode(key).decrypt(bytes(box)).endswith(b"abcdef")
    assert theirs.open(b"kind", context, bytes(box)) == b"abcdef"
    plain = memoryview(ours.seal(b"kind", context, b"abcdef"))
    assert theirs.open_into(room, b"kind", context, plain) == b"abcdef"
    with pytest.raises(sa.ProtocolError, match="reflected"):
        ours.open_into(room, b"kind", context, box)
    for place in range(len(box)):
        with pytest.raises(sa.ProtocolError, match=r"truncated|does not open"):
            theirs.open_into(room, b"kind", context, box[:place])
        box[place] ^= 1
        with pytest.raises(sa.ProtocolError, match="does not open"):
            theirs.open_into(room, b"kind", context, box)
        box[place] ^= 1


def test_a_full_disk_refuses_each_step_and_loses_nothing(deployment, monkeypatch, caplog):
    monkeypatch.setattr(scratch, "SMALL_BYTES", 2**16)
    parties, value = wide(deployment)

    @contextlib.contextmanager
    def full():
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
            yield patch

    def refused(purpose, step, *arguments):
        with full(), pytest.raises(sa.InputError, match=f"{purpose} needs about .* 1,000 free"):
            step(*arguments)
        return step(*arguments)

    with full() as patch:
        collection = parties.open()
        assert "the rest of this collection needs about" in caplog.text
        patch.setattr(scratch, "BUDGET_BYTES", 0)
        with pytest.raises(sa.InputError, match="set TMPDIR"):
            parties.open()
    for name in THREE:
        submission = refused("submitting", parties.submit, name, value)
        receipt = refused("this submission", collection.add, submission)
    collection.close()
    reply = refused("the release", parties.release, collection.request())
    with full():  # A repeat stores nothing.
        assert collection.add(parties.submit(name, value)) == receipt
        assert parties.release(collection.request()) == reply
    refused("this release", collection.receive, reply)
    assert np.array_equal(parties.open().result.value, 3 * value)


def test_stored_parts_may_be_of_any_size(deployment):
    parties, value = wide(deployment, 300_000)
    submission = parties.submit("ann", value)
    with contextlib.closing(sqlite3.connect(f"{deployment.key('ann')}.state/rounds.sqlite")) as db:
        assert db.execute("SELECT MAX(length(part)) FROM answers").fetchone() == (2**20,)
        db.execute("DELETE FROM answers WHERE start > 0")
        db.execute("UPDATE answers SET part = ?", [submission])
        db.commit()
    assert parties.submit("ann", value) == submission


def test_progress_is_reported_to_its_end(deployment, monkeypatch):
    monkeypatch.setattr(progress, "LEAST_TOTAL", 2**16)
    parties, value = wide(deployment)
    done = {}

    @contextlib.contextmanager
    def watcher(name, total):
        amounts = []
        yield amounts.append
        done[name] = sum(amounts) / total

    with progress.watching(watcher):
        parties.collect(dict.fromkeys(THREE, value))
    for name in ("encrypting", "storing", "loading", "decrypting"):
        assert 0.99 < done[name] <= 1


@pytest.mark.parametrize("updates", [False, True])
def test_excluded_tensors_come_from_the_template_and_are_not_signed(run, cli, updates):
    def save(path, w, mask):
        safetensors.numpy.save_file({"w": np.float32([w]), "a.mask": np.float32([mask])}, path)

    save("like.safetensors", 1, -np.inf)
    options = {"mean": True, "updates": updates, "float_bound": 8, "exclude": ["*.mask"]}
    sa.Terms({"w": np.float32([0])}, name="May", **options).save("t.toml")
    like = "--like", "like.safetensors"
    for i, name in enumerate(THREE, 1):
        save("x.safetensors", i, np.nan)
        assert run("submit", name, "x.safetensors", "--out", name, *like * updates).status == 0
    collect = "collect", "hub", "--out", "s.safetensors", "--until", "now", *like
    assert run(*collect, *THREE).status == 4
    assert run("release", "agg", "--out", "reply", "s.safetensors.request").status == 0
    assert run(*collect, "reply").status == 0
    written = safetensors.numpy.load_file("s.safetensors")
    assert {k: x.tolist() for k, x in written.items()} == {"w": [2], "a.mask": [-np.inf]}
    verify = "log", "--roster", "roster.toml", "--verify", "s.safetensors.signed.json", "--result"
    checked = cli(*verify, "s.safetensors")
    assert (checked.status, "not signed: any that match '*.mask'" in checked.out) == (0, True)
    assert cli(*verify, "like.safetensors").status == 1
