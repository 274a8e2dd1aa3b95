import json
import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from deployment import CLIENTS
from secure_agg._cli import simulation

INDEX = "model.safetensors.index.json"
MEAN = "--mean", "--float-bound", 8
SHARDINGS = [["w n", "b"], ["w b n"], ["n", "b", "w"], ["b n", "w"]]


def tensors(number):
    return {
        "w": np.full((2, 3), number, ml_dtypes.bfloat16),
        "b": np.float32([number, -1]),
        "n": np.array(number**2, np.int32),
    }


def save_model(folder, number, sharding):
    (folder := Path(folder)).mkdir()
    places = {}
    for place, names in enumerate(map(str.split, sharding)):
        file = f"model-{place}.safetensors" if sharding[1:] else "model.safetensors"
        shard = {name: tensors(number)[name] for name in names}
        safetensors.numpy.save_file(shard, folder / file, {"format": "pt", "place": str(place)})
        places |= dict.fromkeys(names, file)
    if sharding[1:]:
        index = {"metadata": {"total_size": 1, "total_parameters": 8}, "weight_map": places}
        (folder / INDEX).write_text(json.dumps(index))
    (folder / "config.json").write_text(f'{{"_name_or_path": {number}}}')


def opened(path):
    with safetensors.safe_open(path, "np") as file:
        names, metadata = file.keys(), file.metadata()
        arrays = {name: file.get_tensor(name) for name in names}
    return {k: (v.tolist(), v.dtype.name) for k, v in arrays.items()}, metadata


@pytest.fixture
def models(cli):
    for number, name in enumerate("abc", 1):
        save_model(name, number, SHARDINGS[number - 1])


def test_the_output_is_the_template_with_new_numbers(cli, models):
    private = ["optimizer.pt", "pytorch_model.bin", "ema.safetensors", "trainer_state.json"]
    for name in [*private, "README.md", "tokenizer.json"]:
        Path("a", name).write_text(name)
    Path("a/checkpoint-5").mkdir()
    done = cli("sum", *"abc", *MEAN, "--out", "mean-v1.5")
    assert done.status == 0
    assert all(name in done.err for name in private)
    out, shards = Path("mean-v1.5"), ["model-0.safetensors", "model-1.safetensors"]
    assert sorted(os.listdir(out)) == ["config.json", *shards, INDEX, "tokenizer.json"]
    assert opened(out / shards[0]) == (
        {"w": ([[2] * 3] * 2, "bfloat16"), "n": (5, "int32")},
        {"format": "pt", "place": "0"},
    )
    assert opened(out / shards[1]) == ({"b": ([2, -1], "float32")}, {"format": "pt", "place": "1"})
    assert json.loads((out / INDEX).read_text()) == {
        "metadata": {"total_size": 24, "total_parameters": 8},
        "weight_map": {"w": shards[0], "n": shards[0], "b": shards[1]},
    }
    assert (out / "config.json").read_text() == '{"_name_or_path": 1}'
    assert len({file.stat().st_mode for file in out.iterdir()}) == 1


def test_a_template_of_links_gives_a_folder_of_files(cli, models):
    save_model("blobs", 7, SHARDINGS[1])
    Path("snapshot").mkdir()
    for name in os.listdir("blobs"):
        Path("snapshot", name).symlink_to(f"../blobs/{name}")
    Path("out").mkdir()
    assert cli("sum", *"abc", *MEAN, "--like", "snapshot", "--out", "out").status == 0
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors"]
    assert not any(file.is_symlink() for file in Path("out").iterdir())
    assert Path("out/config.json").read_text() == '{"_name_or_path": 7}'
    assert opened("out/model.safetensors")[0]["b"] == ([2, -1], "float32")


@pytest.mark.parametrize(
    ("flags", "n"), [([], (14 / 3, "float64")), (["--keep-dtypes"], (5, "int32"))]
)
def test_a_single_file_keeps_its_metadata(cli, models, flags, n):
    done = cli("sum", "b/model.safetensors", "a", "c", *MEAN, *flags, "--out", "m.safetensors")
    assert done.status == 0
    found, metadata = opened("m.safetensors")
    assert (found["n"], metadata) == (n, {"format": "pt", "place": "0"})


@pytest.mark.parametrize(
    "shard", ["../b/model.safetensors", "/b.safetensors", "..\\b.safetensors", "config.json", "\0"]
)
def test_an_index_names_only_shards_beside_it(cli, models, shard):
    Path("a", INDEX).write_text(json.dumps({"weight_map": dict.fromkeys("wbn", shard)}))
    assert cli("sum", *"abc", *MEAN).refuses(INDEX, "beside it")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: os.remove("a/model-1.safetensors"), ["model-1", "No such file"]),
        (lambda: os.remove(f"a/{INDEX}"), ["no model folder"]),
        (lambda: Path("a", INDEX).write_text("[]"), [INDEX, "damaged"]),
        (lambda: shutil.copy("b/model.safetensors", "a"), ["both", "stale"]),
        (lambda: shutil.copy("b/model.safetensors", "a/model-1.safetensors"), ["disagree", "'n'"]),
    ],
)
def test_a_broken_folder_is_refused(cli, models, spoil, words):
    spoil()
    assert cli("sum", *"abc", *MEAN).refuses(*words)


@pytest.mark.parametrize(
    "out", ["a", "b", ".", "a/config.json", "c/model-1.safetensors", "link", "no/out"]
)
def test_an_output_that_would_destroy_something_is_refused_first(cli, models, monkeypatch, out):
    Path("link").symlink_to("nowhere")
    monkeypatch.setattr(simulation, "secure_mean", lambda *_, **__: pytest.fail("a round began"))
    assert cli("sum", *"abc", *MEAN, "--out", out).refuses(out)


def test_a_folder_that_appears_during_the_round_is_kept(cli, models, monkeypatch):
    mean = simulation.secure_mean

    def intrude(*arguments, **options):
        shutil.copytree("c", "out")
        return mean(*arguments, **options)

    monkeypatch.setattr(simulation, "secure_mean", intrude)
    assert cli("sum", *"abc", *MEAN, "--out", "out").keeps_its_result("cannot write out")
    assert sorted(os.listdir("out")) == sorted(os.listdir("c"))
    assert sorted(os.listdir()) == ["a", "b", "c", "out"]


def test_a_failed_write_leaves_no_folder(cli, models, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    assert cli("sum", *"abc", *MEAN, "--out", "out").keeps_its_result("No space")
    assert sorted(os.listdir()) == ["a", "b", "c"]


def test_folders_between_processes(deployment):
    save_model(deployment.folder / "base", 0, ["w", "b n"])
    for number, (name, sharding) in enumerate(zip(CLIENTS, SHARDINGS, strict=True), 1):
        save_model(deployment.folder / name, number, sharding)
        deployment.command("join", name, name)
    options = "--float-bound", 4, "--float-bound", "b=8", "--max-input", "n=16"
    server = deployment.command(
        "serve", "hub", "--like", "base", "--out", "sum", *options, "--precision-bits", 12
    )
    shown = server.communicate(timeout=120)[1]
    assert server.returncode == 0, shown
    found = opened(deployment.folder / "sum/model-1.safetensors")[0]
    assert found == {"b": ([10, -4], "float32"), "n": (30, "int32")}
