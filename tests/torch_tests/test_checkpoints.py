"""What `secure-agg sum` writes, opened by the loader that wrote its inputs."""

import os

import pytest

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors_torch = pytest.importorskip("safetensors.torch")


def language_model():
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 32}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=2, tie_word_embeddings=True
    )
    return transformers.LlamaForCausalLM(config).to(torch.bfloat16)


def model_with_batch_norm():
    model = transformers.ResNetModel(
        transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    )
    for _ in range(torch.initial_seed() ** 2):
        model(torch.randn(2, 3, 16, 16))
    return model


@pytest.mark.parametrize("build", [language_model, model_with_batch_norm])
@pytest.mark.parametrize("first_shard_size", ["2KB", "1GB"])
def test_from_pretrained_opens_the_mean(cli, build, first_shard_size):
    states = []
    for seed, (name, size) in enumerate(zip("abc", [first_shard_size, "1GB", "3KB"], strict=True)):
        torch.manual_seed(seed)
        (model := build()).save_pretrained(name, max_shard_size=size)
        states.append(model.state_dict())
    done = cli("sum", *"abc", "--mean", "--float-bound", 4, "--out", "mean")
    assert done.status == 0, done.err
    assert sorted(os.listdir("mean")) == sorted(os.listdir("a"))
    assert ("model.safetensors.index.json" in os.listdir("mean")) == (first_shard_size == "2KB")
    loaded, problems = type(model).from_pretrained("mean", dtype="auto", output_loading_info=True)
    assert not any(problems.values())
    for name, tensor in loaded.state_dict().items():
        mean = sum(state[name].double() for state in states) / 3
        expected = mean if tensor.is_floating_point() else mean.round()
        rtol = 2**-7 if tensor.dtype == torch.bfloat16 else 0
        torch.testing.assert_close(tensor, expected.to(states[0][name].dtype), atol=4e-6, rtol=rtol)


def test_float8_is_named(cli):
    safetensors_torch.save_file({"w": torch.ones(4).to(torch.float8_e5m2)}, "a.safetensors")
    assert cli("sum", *["a.safetensors"] * 3, "--float-bound", 1).refuses("'w'", "F8_E5M2")
