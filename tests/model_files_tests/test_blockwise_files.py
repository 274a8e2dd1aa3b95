"""Files are read and written a block at a time, with the bytes that their libraries give."""

import io
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from secure_agg._model_files import safetensors_files
from secure_agg._model_files.outputs import Output
from secure_agg._model_files.tensor_files import Input
from secure_agg_crypto import progress
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.tensors import DTYPES
from secure_agg_crypto.vectors import scratch

SAVERS = {
    "a.npy": lambda x: np.save("a.npy", x),
    "big-endian.npy": lambda x: np.save("big-endian.npy", x.astype(">f4")),
    "fortran.npz": lambda x: np.savez("fortran.npz", value=np.asfortranarray(x)),
    "packed.npz": lambda x: np.savez_compressed("packed.npz", value=x),
    "a.safetensors": lambda x: safetensors.numpy.save_file({"value": x}, "a.safetensors"),
}


@pytest.fixture
def small_budget(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scratch, "SMALL_BYTES", 2**16)
    monkeypatch.setattr(scratch, "BUDGET_BYTES", 0)
    monkeypatch.setattr(blocks, "VALUES", 2**14)


def traced(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("metadata", [{}, {"format": 'p"t\n\x7f\x01é'}])
def test_safetensors_has_the_bytes_of_the_library(tmp_path, small_budget, metadata):
    numbers = np.random.default_rng(1).integers(0, 100, (130, 131))
    arrays = {f"{k}.{name}": numbers.astype(x) for name, x in DTYPES.items() for k in "é\tZa"}
    arrays |= {"lone": np.array(2.5), "none": np.zeros((0, 3), np.int8), "turned": numbers.T}
    safetensors_files.write(tmp_path / "ours", arrays, metadata)
    plain = {name: np.asarray(x, order="C") for name, x in arrays.items()}
    assert (tmp_path / "ours").read_bytes() == safetensors.numpy.save(plain, metadata or None)


@pytest.mark.parametrize("name", SAVERS)
def test_reading_holds_no_whole_tensor(small_budget, name):
    array = (np.arange(2000 * 1001, dtype=np.float32) % 977).reshape(2000, 1001)
    SAVERS[name](array)
    value, peak = traced(lambda: Input(Path(name)).loader()())
    assert np.array_equal(value["value"] if isinstance(value, dict) else value, array)
    assert peak < array.nbytes / 4


def test_a_cast_result_is_written_with_no_whole_tensor(small_budget):
    result = {"w": np.linspace(-3, 3, 2_000_000)}
    expected = safetensors.numpy.save({"w": result["w"].astype(ml_dtypes.bfloat16)})
    Path("like.safetensors").write_bytes(expected)
    template = Input(Path("like.safetensors")).template()
    output = Output(Path("out.safetensors"), template, [], keep_dtypes=True)
    assert traced(lambda: output.write(result))[1] < len(expected) / 4
    assert Path("out.safetensors").read_bytes() == expected


def test_a_full_disk_is_found_before_reading(cli, small_budget, monkeypatch):
    np.save("a.npy", np.zeros(50_000, np.int32))
    monkeypatch.setattr(scratch, "free_bytes", lambda: 1000)
    assert cli("sum", *["a.npy"] * 3).refuses("reading a.npy", "200,000 bytes", "TMPDIR")


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_bars_for_files(cli, monkeypatch, terminal):
    safetensors.numpy.save_file({"w": np.ones(100, np.int32)}, "a.safetensors")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "LEAST_TOTAL", 1)
    monkeypatch.setattr("secure_agg._cli.display._QUIET_SECONDS", -1)
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    monkeypatch.setattr("rich.console.Console.file", screen := io.StringIO())
    cli("sum", *["a.safetensors"] * 3, "--out", "b.safetensors")
    assert safetensors.numpy.load_file("b.safetensors")["w"].tolist() == [3] * 100
    assert [word in screen.getvalue() for word in ("reading", "writing")] == [terminal] * 2
