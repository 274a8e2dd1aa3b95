"""Large buffers leave private memory, leave no file, and change no byte of a round."""

import gc
import math
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import secure_agg as sa
from secure_agg_crypto.encoding import rotation
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.vectors import kernel, masks, packing, rings, scratch
from secure_agg_crypto.vectors.rings import Ring, Segment
from secure_agg_crypto.vectors.uploads import Upload
from support import python


@pytest.fixture
def _spilling(monkeypatch, tmp_path):
    monkeypatch.setattr(scratch, "SMALL_BYTES", 2**16)
    monkeypatch.setattr(scratch, "BUDGET_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def is_mapped(array):
    return isinstance(getattr(array.base.base, "obj", None), mmap.mmap)


def test_the_budget_is_given_back(monkeypatch):
    gc.collect()
    monkeypatch.setattr(scratch, "BUDGET_BYTES", scratch._held + 2**25)
    first, second = scratch.allocate(2**25), scratch.allocate(2**25, zeroed=True)
    assert not is_mapped(first) and is_mapped(second) and not second.any()
    del first
    assert not is_mapped(scratch.allocate(2**25))


def test_a_killed_process_leaves_no_file(tmp_path):
    script = (
        "import os; from secure_agg_crypto.vectors import scratch; x = scratch.allocate(2**28); "
        "print(open('/proc/self/maps').read(), flush=True); os.kill(os.getpid(), 9)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == -9 and str(tmp_path).encode() in done.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("_spilling")
def test_a_full_disk_refuses_a_round_at_its_start_and_loses_none(deployment, monkeypatch, caplog):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    like = np.ones(10**5, np.float32)
    with pytest.raises(sa.InputError, match=r"needs about .* temporary files.* set TMPDIR"):
        deployment.server().sum(like=like, float_bound=1)
    assert (sa.secure_sum([like] * 3, float_bound=1).value == 3).all()
    assert "stay in memory" in caplog.text


@pytest.mark.usefixtures("_spilling")
@pytest.mark.filterwarnings("ignore:the error bound")  # That of bfloat16 itself.
@pytest.mark.parametrize("protocol", ["pairwise", "two-server", "all-or-nothing"])
@pytest.mark.parametrize(
    "options",
    [
        {"float_bound": 8, "clip": True},
        {"float_bound": 1, "bits": 16, "updates": True},
        {"l2_bound": 100, "bits": 24, "updates": True},
        {"l2_bound": 100, "updates": True, "privacy": sa.Privacy(1e9, 1e-6)},
    ],
    ids=["fixed", "few bits", "rotated", "noised"],
)
def test_nothing_as_large_as_the_model_is_in_memory(monkeypatch, protocol, options):
    monkeypatch.setattr(blocks, "VALUES", 2**13)
    monkeypatch.setattr(rotation, "ROW_VALUES", 2**13)
    monkeypatch.setattr(rotation, "_TILE_VALUES", 2**13)
    base = np.random.default_rng(0).integers(-99, 99, (2, 1500, 1000))
    start, *models = (
        dict(zip("ab", ((base + i) / 256).astype(ml_dtypes.bfloat16), strict=True))
        for i in range(4)
    )
    terms = sa.Terms(start, mean=True, **options)
    broadcast = start if terms.updates else None
    if terms.privacy:  # Its tables of noise are made once, whatever the model.
        sa.secure_mean(models, terms=terms, protocol=protocol, broadcast=broadcast)
    tracemalloc.start()
    mean = sa.secure_mean(models, terms=terms, protocol=protocol, broadcast=broadcast).value
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * base.size
    assert (
        max(np.abs(mean[k].astype(float) - models[1][k].astype(float)).max() for k in "ab") < 0.02
    )


@pytest.mark.parametrize("values", [5000, 70_001, 2**16])
def test_a_rotation_in_rows_and_columns_equals_the_whole(monkeypatch, values):
    factors = rotation.factors_for(values)
    vector = np.random.default_rng(0).integers(-999, 999, np.prod(factors)).astype(float)
    whole = rotation.rotate(vector.copy(), 1, b"round", factors)
    monkeypatch.setattr(rotation, "ROW_VALUES", 400)
    monkeypatch.setattr(rotation, "_TILE_VALUES", 3000)
    assert np.array_equal(rotation.rotate(vector.copy(), 1, b"round", factors), whole)
    assert np.array_equal(rotation.rotate_back(whole, b"round", factors), vector * len(vector))


@pytest.mark.parametrize("compiled", [True, False])
def test_a_rotation_in_many_passes_equals_the_product_in_integers(monkeypatch, compiled):
    monkeypatch.setattr(rotation, "ROW_VALUES", 400)
    monkeypatch.setattr(rotation, "_TILE_VALUES", 3000)
    if not compiled:
        monkeypatch.setattr(kernel, "level", lambda: None)
    factors = 12, 20, 4, 12, 28
    vector = np.random.default_rng(0).integers(-999, 999, math.prod(factors))
    flips = np.unpackbits(rotation._flips(b"round", len(vector)), bitorder="little")
    expected = np.where(flips, -vector, vector).reshape(factors)
    for order in factors:
        expected = np.tensordot(expected, rotation.hadamard(order).astype(int), (0, 1))
    found = rotation.rotate(vector.astype(float), 1, b"round", factors)
    assert np.array_equal(found, expected.ravel())
    assert np.array_equal(rotation.rotate_back(found, b"round", factors), vector * len(vector))


@pytest.mark.parametrize("modulus", [2**5, 2**16, 2**27, 2**32, 2**64, 2**90, 1000003])
@pytest.mark.parametrize("read_first", [0, 1, 9])
def test_an_upload_in_pieces_equals_the_whole(modulus, read_first):
    """A stream may break after any piece, and the next must carry the same bytes."""
    layout = tuple(Segment(Ring(x), n, 1) for x, n in [(modulus, 2**19 + 77), (7, 0), (2**53, 3)])
    keys = [bytes([n]) * 32 for n in range(3)]

    def vector():
        made = rings.empty(layout)
        for lanes in made:
            lanes[:] = np.random.default_rng(0).integers(2, size=lanes.shape)
        return made

    masks.apply_masks(layout, masked := vector(), keys[:2], keys[2:])
    expected = bytes(packing.pack(layout, masked)) + b"box"
    upload, unread = (Upload(layout, vector(), keys[:2], keys[2:]) for _ in range(2))
    upload.trailer = unread.trailer = b"box"
    broken = upload.pieces()
    start = [bytes(x) for _, x in zip(range(read_first), broken, strict=False)]
    assert b"".join(upload.pieces()) == upload.whole() == unread.whole() == expected
    assert b"".join([*start, *broken]) == b"".join(unread.pieces()) == expected
    assert len(upload) == len(expected)


def test_an_interrupted_upload_gives_nothing(monkeypatch):
    layout = (Segment(Ring(256), 9, 1),)
    upload = Upload(layout, rings.zeros(layout), [bytes(32)])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(masks, "apply_to_runs", lambda *_: 1 / 0)
        upload.whole()
    with pytest.raises(RuntimeError, match="cannot be sent"):
        next(upload.pieces())


def test_a_misfit_names_every_tensor_and_quotes_no_value():
    good = dict.fromkeys("abc", np.zeros(3, np.float32)) | {"n": np.int8([1])}
    bad = good | {"a": np.float32([0, 17.5, 0]), "c": np.float32([-np.inf] * 3), "n": np.int8([99])}
    with pytest.raises(sa.InputError, match=r"'a'.*beyond float_bound.*'c'.*'n'") as caught:
        sa.secure_sum([good, bad, good], float_bound=8, max_input=5)
    assert list(caught.value._misfits.values()) == [17.5, np.inf, 99]
    assert "17" not in str(caught.value) and "99" not in str(caught.value)


def test_a_passing_buffer_is_reused_only_once_every_view_is_gone():
    with scratch.keeping():
        view = scratch.allocate(2**24, passing=True)[5:].data
        view[0], address = 7, np.frombuffer(view, np.uint8).ctypes.data - 5
        other = scratch.allocate(2**24, passing=True)
        assert other.ctypes.data != address
        del view
        again = scratch.allocate(2**24, passing=True, zeroed=True)
        assert again.ctypes.data == address and not again.any()
        del again
    assert scratch._keepers or not scratch._kept


def test_a_forked_child_does_not_write_to_its_parents_buffers():
    script = """
import os
from secure_agg_crypto.vectors import scratch
with scratch.keeping():
    live, _ = scratch.spool(4096), len(scratch.spool(4096))
    if not os.fork():
        del live
        for buffer in [scratch.spool(4096) for _ in range(3)]:
            buffer[:] = 1
        os._exit(0)
    os.wait()
    print(live.any(), scratch.spool(4096).any())
"""
    assert python("-c", script) == "False False\n"
