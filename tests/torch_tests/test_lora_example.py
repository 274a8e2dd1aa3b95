import runpy
import types

import pytest
import torch
from torch import nn

import secure_agg as sa
from support import ROOT

EXAMPLE = types.SimpleNamespace(**runpy.run_path(ROOT / "examples/lora.py"))


class TinyGpt(nn.Module):
    """It has GPT-2's names, and a constant mask that no bound would fit."""

    def __init__(self):
        super().__init__()
        self.wte, self.transformer, block = nn.Embedding(12, 12), nn.Module(), nn.Module()
        block.attn = nn.Module()
        block.attn.c_attn = nn.Linear(12, 12)
        block.attn.register_buffer("bias", torch.full((3,), -torch.inf))
        self.transformer.h = nn.ModuleList([block])

    def forward(self, tokens):
        return types.SimpleNamespace(logits=self.transformer.h[0].attn.c_attn(self.wte(tokens)))


def test_a_round_gives_the_mean_of_the_sites_products():
    model = EXAMPLE.add_adapters(TinyGpt())
    sites = [list(torch.randint(12, (count, 6))) for count in (1, 2, 3)]
    start, name = EXAMPLE.adapters(model), "transformer.h.0.attn.c_attn.lora_"
    values = [EXAMPLE.train(model, start, texts) for texts in sites]
    products = [x["model"][f"{name}B"] @ x["model"][f"{name}A"] for x in values]
    model.load_state_dict(start, strict=False)

    result = EXAMPLE.federate(model, sites)

    state = model.state_dict()
    expected = sum(x * n for n, x in enumerate(products, 1)) / 6
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(state[f"{name}B"] @ state[f"{name}A"], expected, rtol=0, atol=1e-6)
    assert list(result.value["model"]) == [f"{name}B"]
    losses = [x["loss"] * n / 6 for n, x in enumerate(values, 1)]
    assert result.value["loss"] == pytest.approx(sum(losses))
    whole = sa.cast_like(result.value["model"], state, partial=True)
    torch.testing.assert_close(whole, state, rtol=0, atol=0)
    assert all(whole[key].data_ptr() != state[key].data_ptr() for key in state)
