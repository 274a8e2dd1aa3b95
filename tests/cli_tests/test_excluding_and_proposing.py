"""`--exclude`, bounds beside the norm, `terms --propose`, and what a misfit suggests."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import secure_agg as sa
from deployment import CLIENTS

MASK = np.triu(np.full((4, 4), -np.inf, np.float32), 1)
MASKS = {"h.0.attn.mask": MASK, "h.1.attn.mask": MASK}
SKIP = "--exclude", "*.mask"
NOISE = "--l2-bound", 1, "--epsilon", 1, "--delta", 1e-6


def folder(name, tensors):
    Path(name).mkdir()
    save_file(tensors, f"{name}/model.safetensors")
    return name


def weights(number):
    return {"w": np.float32([number, -1])}


def suggested(done):
    return shlex.split(done.err.rpartition("take this, add ")[2].strip()[:-1].partition(";")[0])


@pytest.fixture
def models(cli):
    folder("base", weights(0) | MASKS)
    own = {"h.0.attn.mask": np.int8([7])}
    return [folder("a", weights(1) | own), folder("b", weights(2)), folder("c", weights(3) | MASKS)]


@pytest.mark.parametrize(
    ("flags", "mean"),
    [
        (["--float-bound", 8], 2),
        (["--float-bound", 8, "--bits", 24, "--protocol", "two-server"], 2),
        (["--float-bound", 8, "--max-weight", 2, "--weights", "1,1,2"], 2.25),
        (["--l2-bound", 8, "--updates"], 2),
    ],
)
def test_an_output_has_the_excluded_tensors_of_like(cli, models, flags, mean):
    assert cli("sum", *models, "--like", "base", "--mean", *SKIP, *flags, "--out", "m").status == 0
    found = load_file("m/model.safetensors")
    assert found.pop("w") == pytest.approx([mean, -1], abs=1e-3)
    np.testing.assert_equal(found, MASKS)


def test_without_like_they_are_the_first_inputs_and_are_not_printed(cli, models):
    command = "sum", *models, "--float-bound", 8, *SKIP
    assert cli(*command, "--keep-dtypes", "--out", "s.npz").status == 0
    assert {k: x.tolist() for k, x in np.load("s.npz").items()} == {
        "w": [6, -3],
        "h.0.attn.mask": [7],
    }
    done = cli(*command, "--exclude", "*.maks")
    assert json.loads(done.out) == {"w": [6, -3]}
    assert done.err.count("matches no tensor") == done.err.count("'*.maks' matches no") == 1


def test_a_loss_stays_outside_the_norm_and_privacy_needs_it_excluded(cli):
    np.savez("a.npz", w=np.float32([0.6, 0]), loss=np.float32(4))
    inputs = "sum", *["a.npz"] * 3, "--mean"
    found = json.loads(cli(*inputs, "--l2-bound", 1, "--float-bound", "loss=100").out)
    assert [found["loss"], *found["w"]] == pytest.approx([4, 0.6, 0], abs=1e-3)
    assert cli(*inputs, *NOISE, "--float-bound", "loss=100").refuses("loss", "exclude")
    assert cli("terms", "--like", "a.npz", *NOISE, "--exclude", "loss").status == 0


@pytest.mark.parametrize("like", [[], ["--like", "base"]])
def test_serve_fills_only_from_a_template(cli, models, deployment, like):
    cli("terms", "--like", "base", "--float-bound", 8, *SKIP, "--out", "t.toml")
    for name in CLIENTS:
        deployment.join(name, weights(1))
    party = "--roster", "roster.toml", "--key", "hub.key", "--listen", deployment.address
    assert cli("serve", *party, "--terms", "t.toml", *like, "--out", "s.npz").status == 0
    np.testing.assert_equal(dict(np.load("s.npz")), {"w": [4, -4]} | (MASKS if like else {}))


@pytest.mark.parametrize("agreed", [[], ["--terms", "t.toml"]])
def test_join_fills_from_its_own_input(cli, models, deployment, agreed):
    terms = sa.Terms(weights(0), float_bound=8, exclude=["*.mask"])
    terms.save("t.toml")
    server = deployment.server(timeout=60)
    for name in CLIENTS[1:]:
        deployment.join(name, weights(1))
    run = deployment.threads.submit(server.aggregate, terms, share_result=True)
    party = "--roster", "roster.toml", "--key", "ann.key", "--connect", deployment.address
    assert cli("join", *party, *agreed, "c", "--out", "m").status == 0
    assert list(run.result(60).value) == ["w"]
    np.testing.assert_equal(load_file("m/model.safetensors"), {"w": [6, -4]} | MASKS)


def test_a_proposal_fits_its_model_and_excludes_only_buffers(cli):
    trained = {"lora_B": np.zeros((4, 4)), "ln.weight": np.ones(4), "eye": np.eye(4)}
    trained |= {f"h.{i}.c_attn.bias": np.float32([0.3, -0.7]) for i in range(9)}
    trained |= {"ln_f.weight": np.float32([17.8, 1]), "bn.running_var": np.float32([5e4, 1])}
    buffers = {f"h.{i}.attn.bias": np.tril(np.ones((1, 1, 4, 4))) for i in range(2)}
    buffers |= MASKS | {"masked_bias": np.array(-1e4), "e.position_ids": np.arange(4)}
    folder("base", trained | buffers)
    assert cli("terms", "--like", "base").refuses("--float-bound", "--propose")
    done = cli("terms", "--like", "base", "--mean", "--propose", "--out", "t.toml")
    assert "base must be public" in done.err
    flags = shlex.split(done.out.splitlines()[0].removeprefix("proposed: "))
    cli("terms", "--like", "base", "--mean", *flags, "--out", "again.toml")
    terms = sa.Terms.load("t.toml")
    assert terms == sa.Terms.load("again.toml")
    bounds = dict.fromkeys(trained, 2) | {"ln_f.weight": 64, "bn.running_var": 2**17}
    assert terms == sa.Terms(trained, mean=True, float_bound=bounds, exclude=terms.exclude)
    assert cli("check", "--terms", "t.toml", folder("saved", trained)).status == 0


def test_weights_propose_no_bound_for_updates(cli, models):
    command = "terms", "--like", "base", "--mean", "--updates", "--propose"
    assert cli(*command).status == 2
    assert cli(*command, "--l2-bound", 1).out.startswith("proposed: --exclude 'h.*'\n")
    np.save("nan.npy", np.nan)
    assert "no bound fits" in cli("terms", "--like", "nan.npy", "--propose").err
    assert cli("terms", "--from", "t.toml", "--propose").refuses("--from")


@pytest.mark.parametrize("count", [2, 30])
def test_a_misfit_lists_every_tensor_and_its_flags_mend_it(cli, count):
    large = {f"h.{i}.ln": np.float32([17.8]) for i in range(count)}
    folder("a", large | weights(1) | MASKS)
    make = "terms", "--like", "a", "--float-bound", 8, "--out", "t.toml"
    cli(*make)
    for command in (["check", "--terms", "t.toml", "a"], ["sum", "a", "a", "a", *make[3:5]]):
        done = cli(*command)
        assert done.status == 2
        assert all(name in done.err for name in large | MASKS)
        assert "17.8" not in done.err
        assert suggested(done) == ["--exclude", "*.mask", "--float-bound", "*.ln=64"]
    cli(*make, *suggested(done))
    assert cli("check", "--terms", "t.toml", "a").status == 0


def test_absent_and_unexpected_tensors_are_all_listed(cli, models):
    extra = {f"\x1b[2J.{i}.extra": np.ones(1) for i in range(12)}
    command = "sum", "b", "b", folder("d", weights(1) | extra), "--like", "base", "--float-bound", 8
    done = cli(*command)
    assert "absent: h.0.attn.mask, h.1.attn.mask" in done.err
    assert all(f"not expected: ?[2J.{i}.extra\n" in done.err for i in range(12))
    assert json.loads(cli(*command, *suggested(done)).out) == {"w": [5, -3]}
