"""Files that change, are damaged, or hold awkward names give the right numbers or an error."""

import errno
import io
import json
import os
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import secure_agg as sa
from deployment import CLIENTS, read_until
from secure_agg._cli import simulation
from secure_agg._model_files import numpy_files
from secure_agg._model_files.tensor_files import Input, named
from support import on_restless_threads


def save(path, number):
    path, array = Path(path), np.full(5000, number, np.int32)
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".npz":
        np.savez(path, x=array)
    else:
        weights_of(path).parent.mkdir(exist_ok=True)
        weights_of(path).write_bytes(safetensors.numpy.save({"x": array}))


def weights_of(path):
    return Path(path) if Path(path).suffix else Path(path, "model.safetensors")


def renamed_over(path):
    other = Path(path).with_stem("other")
    save(other, 9)
    weights_of(other).replace(weights_of(path))


def written_with_its_old_times(path):
    before = weights_of(path).stat()
    save(path, 9)
    os.utime(weights_of(path), ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = [
    renamed_over,
    written_with_its_old_times,
    lambda path: os.truncate(weights_of(path), 100),
    lambda path: weights_of(path).unlink(),
]


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ""])
@pytest.mark.parametrize("change", CHANGES)
def test_sum_refuses_an_input_that_changes_during_the_round(cli, monkeypatch, suffix, change):
    names = [name + suffix for name in "abc"]
    for name in names:
        save(name, 2)

    def change_then_sum(*arguments, **options):
        change(names[2])
        return sa.secure_sum(*arguments, **options)

    monkeypatch.setattr(simulation, "secure_sum", change_then_sum)
    assert cli("sum", *names).refuses(names[2])


def test_a_file_that_changes_while_it_is_read_is_refused(cli, monkeypatch):
    np.savez("a.npz", x=[1], y=[2])
    parse = numpy_files._parse

    def parse_and_append(*arguments):
        with open("a.npz", "ab") as file:
            file.write(b"\0")
        return parse(*arguments)

    monkeypatch.setattr(numpy_files, "_parse", parse_and_append)
    assert cli("sum", *["a.npz"] * 3).refuses("a.npz changed")


def test_join_gives_what_its_file_held_at_the_start(deployment):
    members = []
    for name, change in zip(CLIENTS, CHANGES, strict=True):
        save(path := deployment.folder / f"{name}.npy", 2)
        members.append((deployment.command("join", name, path), path, change))
    for process, path, change in members:
        read_until(process, "waiting for the server")
        change(path)
    assert deployment.server().sum(like=np.zeros(5000, np.int32)).value.tolist() == [8] * 5000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("saver", [np.savez, np.savez_compressed])
def test_every_flipped_bit_of_an_npz_is_refused_or_harmless(tmp_path, saver):
    path = tmp_path / "a.npz"
    saver(path, n=np.int64([1, 2, 3]), w=np.float32([0.5, 4]))
    whole, refused = path.read_bytes(), 0
    with path.open("rb+", buffering=0) as file:
        for bit in range(8 * len(whole)):
            flipped = bytearray(whole)
            flipped[bit // 8] ^= 1 << bit % 8
            os.pwrite(file.fileno(), flipped, 0)
            try:
                found = Input(path).load()
            except sa.InputError as error:
                assert "damaged" in str(error), bit
                refused += 1
            else:
                described = {k: (v.tolist(), v.dtype.name) for k, v in found.items()}
                assert described == {"n": ([1, 2, 3], "int64"), "w": ([0.5, 4], "float32")}, bit
    assert 4 * len(whole) < refused < 8 * len(whole)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize("bit", range(16))
def test_a_wrong_header_length_in_a_large_file_is_damage(cli, name, bit):
    save(name, 2)
    content = bytearray(Path(name).read_bytes())
    content[content.index(b"\x93NUMPY") + 8 + bit // 8] ^= 1 << bit % 8
    Path(name).write_bytes(content)
    assert cli("sum", name, name, name).refuses(name, "damaged")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_trailing_bytes_are_damage(cli, name):
    save(name, 2)
    Path(name).write_bytes(Path(name).read_bytes() + bytes(4))
    assert cli("sum", name, name, name).refuses(name, "damaged")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_threads_that_read_at_once_find_no_damage(tmp_path, name):
    save(tmp_path / name, 2)
    loaded = on_restless_threads(Input(tmp_path / name).loader())
    assert {x.sum() for value in loaded for x in named(value).values()} == {10_000}


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors", "a"])
@pytest.mark.parametrize("place", [0, 15_000, -1])
def test_a_failing_disk_is_not_called_damage(cli, monkeypatch, name, place):
    class Failing(io.FileIO):
        def read(self, size=-1):
            if self.tell() <= place % length < self.tell() + (length if size < 0 else size):
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    save(name, 2)
    length = weights_of(name).stat().st_size
    monkeypatch.setattr(Path, "open", lambda path, mode: Failing(path))
    assert cli("sum", name, name, name).refuses(f"read {weights_of(name)}: Input/output error")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_any_order_of_axes_and_bytes(cli, version):
    array = np.arange(6).reshape(2, 3)
    with open("f.npy", "wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(array, ">i4"), version)
    np.save("c.npy", array.astype("<i4"))
    assert cli("sum", "f.npy", "c.npy", "f.npy", "--out", "s.safetensors").status == 0
    assert safetensors.numpy.load_file("s.safetensors")["value"].tolist() == (3 * array).tolist()


def test_every_dtype_and_empty_tensors_in_safetensors(cli):
    dtypes = [*"?bBhHiIlLefd", ml_dtypes.bfloat16]
    arrays = {np.dtype(dtype).name: np.array([[1, 0]], dtype) for dtype in dtypes}
    arrays |= {"empty": np.zeros((0, 2), np.float32), "lone": np.array(1, np.int8)}
    safetensors.numpy.save_file(arrays, "a.safetensors")
    options = "--mean", "--float-bound", 1, "--keep-dtypes", "--out", "m.safetensors"
    assert cli("sum", *["a.safetensors"] * 3, *options).status == 0
    np.testing.assert_equal(found := safetensors.numpy.load_file("m.safetensors"), arrays)
    assert all((found[k].dtype, found[k].shape) == (v.dtype, v.shape) for k, v in arrays.items())


def write_members(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for member, number in members:
            np.save(content := io.BytesIO(), [number])
            archive.writestr(member, content.getvalue())


@pytest.mark.parametrize("out", ["s.npz", "s.safetensors"])
def test_awkward_names_survive(cli, out):
    names = ["", "a/b", "a/", "/a", "../a", "x.npy", ".", " ", "é\n\x1b", "file", "allow_pickle"]
    write_members("a.npz", [(f"{name}.npy", n) for n, name in enumerate(names)])
    assert cli("sum", *["a.npz"] * 3, "--out", out).status == 0
    found = dict(np.load(out)) if out == "s.npz" else safetensors.numpy.load_file(out)
    assert {k: v.item() for k, v in found.items()} == {k: 3 * n for n, k in enumerate(names)}


@pytest.mark.parametrize(
    ("names", "source", "refusing"),
    [
        (["a", "a.npy"], "a.npz", "s.npz"),
        (["a", "__metadata__"], "a.npz", "s.safetensors"),
        (["a\0b", "a\0c"], "a.safetensors", "s.npz"),
        (["a", "b" * 70000], "a.safetensors", "s.npz"),
    ],
)
def test_a_name_that_a_format_cannot_hold_is_refused_first(
    cli, monkeypatch, names, source, refusing
):
    arrays = {name: np.array([n]) for n, name in enumerate(names, 1)}
    np.savez(source, **arrays) if "npz" in source else safetensors.numpy.save_file(arrays, source)
    assert json.loads(cli("sum", *[source] * 3).out) == {names[0]: [3], names[1]: [6]}
    monkeypatch.setattr(simulation, "secure_sum", lambda *_, **__: pytest.fail("a round began"))
    assert cli("sum", *[source] * 3, "--out", refusing).refuses(refusing, "cannot hold")


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("second", ["a.npy", "a"])
def test_a_repeated_member_is_refused(cli, second):
    write_members("a.npz", [("a.npy", 1), (second, 2)])
    assert cli("sum", *["a.npz"] * 3).refuses("'a' twice")


def entry(name, dtype, start, end):
    return f'"{name}": {{"dtype": "{dtype}", "shape": [2], "data_offsets": [{start}, {end}]}}'


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([entry("a", "I8", 0, 2), entry("b", "F8_E4M3", 2, 4)], ["'b'", "F8_E4M3", "float8"]),
        ([entry("a", "I8", 0, 2), entry("a", "I8", 2, 4)], ["'a' twice"]),
        ([entry("a", "I8", 0, 2), entry("b", "I8", 1, 3)], ["damaged"]),
        ([entry("a", "I8", 0, 4)], ["damaged"]),
        ([entry("\\ud800", "I16", 0, 4)], ["damaged"]),
        ([entry("a", "I16", 0, 4), '"__metadata__": {"step": 1}'], ["damaged"]),
        (['"a": ' + "[" * 100_000], ["damaged"]),
    ],
)
def test_a_safetensors_header_is_refused_for_its_own_cause(cli, entries, words):
    header = f"{{{', '.join(entries)}}}".encode()
    Path("a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))
    done = cli("sum", *["a.safetensors"] * 3)
    assert done.refuses(*words)
    assert ("damaged" in done.err) == ("damaged" in words)


def test_a_numpy_dtype_that_cannot_be_summed_is_named(cli):
    np.savez("a.npz", z=[1j])
    assert cli("sum", *["a.npz"] * 3).refuses("'z'", "complex128")


def test_a_pipe_is_refused_without_waiting(cli):
    os.mkfifo("a.npy")
    assert cli("sum", *["a.npy"] * 3).refuses("not a regular file")
