"""Model folders whose settings differ, or whose weights are quantized."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import released
import secure_agg as sa
from deployment import CLIENTS

release_02 = released.release_02
MEAN = "--mean", "--float-bound", 8
CONFIG, ADAPTER, TOKENIZER = "config.json", "adapter_config.json", "tokenizer.json"
LABELS, REVERSED = {"id2label": {"0": "no", "1": "yes"}}, {"id2label": {"0": "yes", "1": "no"}}
POOLING = "1_Pooling/config.json"
MODULES = {"modules.json": [{"path": "", "type": "a.Body"}, {"path": "1_Pooling", "type": "a.P"}]}


def save(folder, files, number=1, tensors=None, name="model.safetensors"):
    (folder := Path(folder)).mkdir()
    safetensors.numpy.save_file(tensors or {"w": np.float32([number, 1])}, folder / name)
    for file, content in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        raw = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / file).write_bytes(raw)


def mean_in(folder):
    return safetensors.numpy.load_file(Path(folder, "model.safetensors"))["w"].tolist()


def three(cli, file, usual, odd):
    """Runs `sum`, and `check` of the odd folder against the terms of a usual one."""
    for number, (name, content) in enumerate(zip("abc", [usual, usual, odd], strict=True), 1):
        save(name, MODULES | {POOLING: {}, file: content}, number)
    assert cli("terms", "--like", "a", *MEAN, "--out", "t.toml").status == 0
    return cli("sum", *"abc", *MEAN, "--out", "out"), cli("check", "--terms", "t.toml", "c")


@pytest.mark.parametrize(
    ("file", "usual", "odd", "setting"),
    [
        (CONFIG, LABELS, REVERSED, "id2label"),
        (CONFIG, {"label2id": {"_a": 0, "_b": 1}}, {"label2id": {"_a": 1, "_b": 0}}, "label2id"),
        (
            CONFIG,
            {"text_config": {"rope_theta": 1}},
            {"text_config": {"rope_theta": 2}},
            "text_config.rope_theta",
        ),
        (CONFIG, {}, LABELS, "id2label"),
        (CONFIG, {"stride": 1}, {"stride": 2}, "stride"),
        (CONFIG, {}, {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type"),
        (TOKENIZER, {"normalizer": None}, {"normalizer": {"type": "Lowercase"}}, "normalizer"),
        (CONFIG, {"decoder": {"act": "relu"}}, {"decoder": {"act": "gelu"}}, "act"),
        (CONFIG, {"unheard_of": 0}, {"unheard_of": None}, "unheard_of"),
        (CONFIG, {"depths": [1, 2]}, {"depths": [2, 1]}, "depths"),
        (CONFIG, {"\x1b[2J": 1}, {"\x1b[2J": 2}, "content"),
        (ADAPTER, {"lora_alpha": 1}, {"lora_alpha": 4}, "lora_alpha"),
        (ADAPTER, {}, {"use_rslora": True}, "use_rslora"),
        (ADAPTER, {"alpha_pattern": {"_q": 1}}, {"alpha_pattern": {"_q": 2}}, "alpha_pattern"),
        (ADAPTER, {"init_lora_weights": True}, {"init_lora_weights": "pissa"}, "init_lora"),
        (TOKENIZER, {"model": {"vocab": {"_": 0}}}, {"model": {"vocab": {"_": 1}}}, "model.vocab"),
        (TOKENIZER, *({"added_tokens": [{"id": 9, "content": x}]} for x in "xy"), "added_tokens"),
        (
            "tokenizer_config.json",
            {"do_lower_case": True},
            {"do_lower_case": False},
            "do_lower_case",
        ),
        ("vocab.json", {"path": 0, "dtype": 1}, {"path": 1, "dtype": 0}, "content"),
        ("vocab.txt", b"a\nb\n", b"b\na\n", "content"),
        ("tokenizer.model", b"\n\r\n", b"\n\n", "content"),
        ("modeling_x.py", b"x = 1\n", b"x = 2\n", "content"),
        ("preprocessor_config.json", {"image_mean": [0.5]}, {"image_mean": [0.4]}, "image_mean"),
        (POOLING, {"pooling_mode_cls_token": True}, {"pooling_mode_cls_token": False}, "cls_token"),
        ("config_sentence_transformers.json", {"prompts": {"query": "q: "}}, {}, "prompts"),
    ],
)
def test_a_difference_in_meaning_is_refused_by_name(cli, file, usual, odd, setting):
    for done in three(cli, file, usual, odd):
        assert done.refuses("error: c ", file, setting), done.err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("file", "usual", "odd"),
    [
        (CONFIG, {"_name_or_path": "/a", "transformers_version": "4"}, {"dtype": "float32"}),
        (CONFIG, LABELS, {"id2label": {"1": "yes", "0": "no"}, "use_cache": False}),
        (CONFIG, {}, {"id2label": {"0": "LABEL_0"}, "quantization_config": None}),
        (CONFIG, {"a": 1}, b'\xef\xbb\xbf{\r\n"a": 1.0\r\n}\r\n'),
        (CONFIG, *({"vision_config": {"_name_or_path": x, "dropout": x}} for x in "ab")),
        ("preprocessor_config.json", {"size": 8}, {"size": {"height": 8, "width": 8}}),
        (TOKENIZER, *({"model": {"vocab": [["a", x]]}} for x in (-2.1, -2.1000000000000005))),
        (
            CONFIG,
            {"rope_theta": 1e4, "rope_scaling": None},
            {"rope_parameters": {"rope_theta": 10000, "rope_type": "default"}},
        ),
        (ADAPTER, {"target_modules": ["q", "v"]}, {"target_modules": ["v", "q"]}),
        (ADAPTER, {"base_model_name_or_path": "/a"}, {"use_dora": False, "qalora_group_size": 16}),
        (TOKENIZER, {"model": {"merges": ["a b"]}}, {"model": {"merges": [["a", "b"]]}}),
        (TOKENIZER, {"truncation": None}, {"truncation": {"max_length": 8}}),
        (
            "tokenizer_config.json",
            {"eos_token": "e", "errors": "replace"},
            {"eos_token": {"content": "e", "lstrip": False}, "vocab_file": "/a"},
        ),
        ("vocab.txt", b"a\nb\n", b"a\r\nb"),
        ("merges.txt", b"#version: 0.2\na b\n", b"#version: 0.2 - Trained\r\na b\r\n"),
        ("generation_config.json", {"top_k": 1}, {"top_k": 2}),
        ("LICENSE", b"one", b"other"),
    ],
)
def test_a_difference_that_means_nothing_passes(cli, file, usual, odd):
    for done in three(cli, file, usual, odd):
        assert done.status == 0, done.err
        assert "warning" not in done.err
    assert mean_in("out") == [2, 1]
    assert Path("out", POOLING).is_file()


def test_a_missing_file_is_named_and_hides_no_difference(cli):
    for name, files in {"bare": {}, "a": {CONFIG: LABELS}, "b": {CONFIG: REVERSED}}.items():
        save(name, files)
    assert "bare has no config.json" in cli("sum", "bare", "a", "a", *MEAN).err
    assert cli("sum", "bare", "a", "b", *MEAN).refuses("b and a", "id2label")
    assert cli("sum", *"aaa", "--like", "b", *MEAN).refuses("a and b", "id2label")


def test_a_default_that_only_some_versions_write_passes_with_a_warning(cli):
    for done in three(cli, CONFIG, {}, {"pooler_act": "tanh"}):
        assert done.status == 0
        assert "no pooler_act in config.json, so that was not checked" in done.err
    save("d", {CONFIG: {"pooler_act": "relu"}})
    assert cli("sum", *"acd", *MEAN).refuses('pooler_act: "relu" against "tanh"')


def test_modules_with_weights_of_their_own_are_not_copied(cli):
    save("a", MODULES | {POOLING: {}, "1_Pooling/model.safetensors": b""})
    assert "1_Pooling, modules.json" in cli("sum", *"aaa", *MEAN, "--out", "out").err
    assert [file.name for file in Path("out").iterdir()] == ["model.safetensors"]


@pytest.mark.parametrize("content", [b"{", b"[]", b"[" * 100_000, b'{"a": %s}' % (b"1" * 5000)])
def test_damaged_settings_are_refused(cli, content):
    save("a", {CONFIG: content})
    assert cli("sum", *"aaa", *MEAN).refuses(CONFIG, "damaged")


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: {"quantization_config": {"quant_method": "fp8"}}},
        {CONFIG: {"quantization": {"bits": 4}}},
        {CONFIG: {"text_config": {"quantization_config": {"bits": 4}}}},
        {"quantize_config.json": {}},
    ],
)
def test_a_quantized_folder_is_refused(cli, files):
    save("a", {})
    save("q", files)
    assert cli("sum", *"aaq", *MEAN).refuses("q is quantized")
    assert cli("terms", "--like", "q", *MEAN).refuses("q is quantized")


@pytest.mark.parametrize(
    ("codes", "dtype", "scales"),
    [
        ("l.qweight", "int32", "l.scales"),
        ("l.weight", "uint8", "l.weight.absmax"),
        ("l.weight", "float16", "l.weight.quant_state.bitsandbytes__nf4"),
        ("l.weight", "int8", "l.SCB"),
        ("l.weight", "uint32", "l.scales"),
        ("l.weight_packed", "int32", "l.weight_scale"),
        ("l.up_blocks", "uint8", "l.up_scales"),
    ],
)
def test_codes_with_scales_are_refused_even_in_a_lone_file(cli, codes, dtype, scales):
    save("q", {}, tensors={codes: np.ones(2, dtype), scales: np.float32([1])})
    save("bare", {}, tensors={codes: np.ones(2, dtype), "x": np.float32([1])})
    for path in ("q", "q/model.safetensors"):
        assert cli("sum", *[path] * 3, *MEAN).refuses("is quantized")
    assert cli("sum", *["bare"] * 3, *MEAN).status == 0


def test_an_adapter_for_a_quantized_base_is_averaged_with_a_warning(cli):
    base, factors = {"quantization_config": {"bits": 4}}, {"q.lora_A.weight": np.float32([1])}
    save("a", {CONFIG: base}, tensors=factors, name="adapter_model.safetensors")
    for done in (cli("sum", *"aaa", *MEAN), cli("terms", "--like", "a", *MEAN)):
        assert done.status == 0
        assert "not the mean of their product" in done.err


def test_the_digests_are_stable_and_part_of_the_terms(cli):
    save("a", {ADAPTER: {"lora_alpha": 4.0}})
    save("b", {ADAPTER: {"lora_alpha": 1}})
    shown = [cli("terms", "--like", x, *MEAN, "--out", f"{x}.toml").out for x in "ab"]
    assert shown[0].splitlines()[-1] != shown[1].splitlines()[-1]
    assert cli("terms", "--from", "a.toml").out == shown[0]
    terms = sa.Terms.load("a.toml")
    texts = {"lora_alpha": b"4", "*": b"unset"}
    digests = {name: hashlib.sha256(text).hexdigest()[:16] for name, text in texts.items()}
    assert terms.model_settings == {ADAPTER: digests}
    server = sa.ServerRound(sa.Terms.load("b.toml"), ["x", "y", "z"])
    client = sa.ClientRound("x", lambda _: None, policy=sa.Policy(terms=[terms]))
    with pytest.raises(sa.ProtocolError, match=r"adapter_config\.json differs in lora_alpha"):
        client.answer(dict(server.requests())["x"])


@pytest.mark.parametrize("bad", ["x", {"a": "b"}, {"a": {"b": "c"}}, {"\n": {}}, {1: {}}])
def test_malformed_digests_are_refused(bad):
    with pytest.raises(sa.InputError, match="model_settings"):
        sa.Terms(0, model_settings=bad)


def test_serve_refuses_a_template_with_other_settings(cli, deployment):
    save("a", {CONFIG: LABELS})
    save("b", {CONFIG: REVERSED})
    cli("terms", "--like", "a", *MEAN, "--out", "t.toml")
    party = "--roster", deployment.roster, "--key", deployment.key("hub")
    files = "--terms", "t.toml", "--like", "b", "--out", "out"
    assert cli("serve", *party, "--listen", deployment.address, *files).refuses("id2label")


@pytest.mark.parametrize("policy", [(), ("--terms", "old.toml")])
def test_old_members_old_terms_and_python_take_part_and_an_odd_folder_does_not(
    deployment, release_02, monkeypatch, policy
):
    monkeypatch.chdir(deployment.folder)
    Path("command.py").write_text("from secure_agg._cli.main import main\nmain()")
    for number, name in enumerate(CLIENTS, 1):
        save(name, {CONFIG: REVERSED if name == "dan" else LABELS}, number)
    release_02.run("command.py", "terms", "--like", "ann", *MEAN, "--out", "old.toml")
    party = "--roster", deployment.roster, "--connect", deployment.address, "--terms", "old.toml"
    old = release_02.start("command.py", "join", "ann", "--key", deployment.key("ann"), *party)
    deployment.callback(old.communicate)
    deployment.callback(old.kill)
    deployment.command("join", "bob", "bob", *policy)
    python = deployment.client("cat", policy=sa.Policy(terms=[sa.Terms.load("old.toml")]))
    deployment.threads.submit(python.run, lambda _: {"w": np.float32([3, 1])})
    odd = deployment.command("join", "dan", "dan", *policy)
    server = deployment.command(
        "serve", "hub", "--terms", "old.toml", "--like", "bob", "--out", "m"
    )
    shown = server.communicate(timeout=120)[1]
    assert server.returncode == 0, shown
    assert mean_in("m") == [2, 1]
    assert "settings were not checked at ann, where" in shown
    assert "config.json differs from the agreed model's in id2label" in odd.communicate()[1]
    assert odd.returncode == 2
