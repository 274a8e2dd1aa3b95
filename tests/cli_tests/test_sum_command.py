import json
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from support import COMMAND

FILES = ["a.npz", "b.npz", "c.safetensors"]


@pytest.fixture
def files(cli):
    for number, name in enumerate(FILES, 1):
        arrays = {"n": np.array(100 * number), "w": np.float32([number, -0.5])}
        if name.endswith("npz"):
            np.savez(name, n=arrays["n"], w=arrays["w"])
        else:
            safetensors.numpy.save_file({"w": arrays["w"], "n": arrays["n"]}, name)
        np.save(name[0] + ".npy", np.int32([number, 7]))


@pytest.mark.parametrize("protocol", ["pairwise", "two-server", "paillier"])
def test_the_result_goes_to_standard_output_and_the_table_to_standard_error(cli, files, protocol):
    done = cli("sum", *FILES, "--float-bound", 8, "--protocol", protocol)
    assert (done.status, json.loads(done.out)) == (0, {"n": 600, "w": [6, -1.5]})
    assert all(word in done.err for word in ("phase", "upload", "3 of 3 clients"))


@pytest.mark.parametrize("out", ["m.npz", "m.safetensors"])
def test_a_mean_is_written_to_a_file(cli, files, out):
    assert cli("sum", *FILES, "--mean", "--float-bound", 8, "--out", out).out == ""
    found = safetensors.numpy.load_file(out) if "safe" in out else dict(np.load(out))
    assert {k: (v.tolist(), v.dtype.name) for k, v in found.items()} == {
        "n": (200, "float64"),
        "w": ([2, -0.5], "float32"),
    }


def test_single_arrays(cli, files):
    assert cli("sum", "a.npy", "b.npy", "c.npy", "--max-input", 7, "--out", "s.npy").status == 0
    assert np.load("s.npy").tolist() == [6, 21]


def test_awkward_names_and_bfloat16(cli):
    safetensors.numpy.save_file({"file": np.ones(2, ml_dtypes.bfloat16)}, "h.safetensors")
    safetensors.numpy.save_file({"file": np.ones(2, np.int8)}, "i.safetensors")
    assert cli("sum", *["h.safetensors"] * 3, "--float-bound", 1).out == '{"file": [3.0, 3.0]}\n'
    assert cli("sum", *["h.safetensors"] * 3, "--out", "o.npz").refuses("bfloat16")
    assert cli("sum", *["i.safetensors"] * 3, "--out", "o.npz").status == 0
    assert np.load("o.npz")["file"].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (FILES, ["--float-bound"]),
        ([*FILES, "--float-bound", 2.5], ["client 2 (c.safetensors)", "['w']"]),
        (["a.npy", "b.npy"], ["at least 3"]),
        (["a.npy", "b.npy", "absent.npy"], ["absent.npy", "No such file"]),
        (["a.npy", "b.npy", "c.csv"], ["c.csv", ".npy"]),
        (["a.npy", "b.npy", "a.npz"], ["client 2 (a.npz)"]),
        (["a.npy", "b.npy", "c.npy", "--protocol", "plain"], ["unknown protocol"]),
        (["a.npy", "b.npy", "c.npy", "--out", "a.npy"], ["also an input"]),
        (["a.npy", "b.npy", "c.npy", "--out", "no/s.npy"], ["cannot write"]),
        (["a.npy", "b.npy", "c.npy", "--mean", "--max-input", 1], ["--max-input"]),
        ([*FILES, "--out", "s.npy"], [".npz"]),
        ([*FILES, "--float-bound", "big"], ["--float-bound"]),
        (["--nonsense"], ["--nonsense"]),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, files, arguments, words):
    assert cli("sum", *arguments).refuses(*words)


@pytest.mark.parametrize("name", ["c.npy", "b.npz", "c.safetensors"])
@pytest.mark.parametrize("keep", [0, 5, 70, -3])
def test_a_truncated_file_is_named(cli, files, name, keep):
    Path(name).write_bytes(Path(name).read_bytes()[:keep])
    assert cli("sum", name, name, name, "--float-bound", 8).refuses(name, "damaged")


def test_a_pickle_is_never_loaded(cli):
    np.save("p.npy", np.array([{}]), allow_pickle=True)
    assert cli("sum", *["p.npy"] * 3).refuses("Python objects")


def test_a_failed_write_leaves_the_old_file(cli, files, monkeypatch, tmp_path_factory):
    def full_disk(file, *_, **__):
        monkeypatch.setattr(np, "save", save)
        file.write(b"half")
        raise OSError(28, "No space left on device")

    Path("s.npy").write_bytes(b"old")
    before, save = set(Path().iterdir()), np.save
    monkeypatch.setattr(np, "save", full_disk)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path_factory.mktemp("elsewhere")))
    ended = cli("sum", "a.npy", "b.npy", "c.npy", "--out", "s.npy")
    assert (ended.status, "No space" in ended.err, "is kept as" in ended.err) == (3, True, True)
    assert (Path("s.npy").read_bytes(), set(Path().iterdir())) == (b"old", before)


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
def test_simulate(cli, protocol):
    arguments = "simulate", "--clients", 10, "--values", 50, "--protocol", protocol, "--dropout"
    report = json.loads(cli(*arguments, 0.2, "--json").out)
    assert (report["dropped"], report["protocol_runs"]) == ([0, 1], 1)
    assert 0 < report["max_error"] <= report["error_bound"] < 1e-5
    assert "8 of 10 clients" in cli(*arguments, 0.2).out
    failed = cli(*arguments, 0.8)
    assert (failed.status, "only 2 of 10" in failed.err) == (1, True)
    assert cli(*arguments, 2).refuses("--dropout")


def test_long_work_shows_a_progress_bar(cli, monkeypatch):
    assert "━" not in cli("simulate", "--clients", 3, "--values", 1).err
    monkeypatch.setattr("secure_agg._cli.display._QUIET_SECONDS", 0)
    assert "5/5" in cli("simulate", "--clients", 5, "--values", 1).err


def test_the_real_process_shows_no_traceback():
    done = subprocess.run([*COMMAND, "sum", *["no.npy"] * 3], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), done.stdout) == (2, 1, "")


def test_it_says_what_it_wrote_and_what_it_cannot_find(cli):
    for name in "abc":
        np.save(name, [1])
    assert "wrote s.npy, from all 3" in cli("sum", "a.npy", "b.npy", "c.npy", "--out", "s.npy").err
    assert cli("sum", "a.npy", "b.npy", "nope/").refuses("no such file or folder")
