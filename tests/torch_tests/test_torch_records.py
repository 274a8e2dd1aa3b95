"""Records of PyTorch's gradients, beside Opacus."""

import runpy

import pytest
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn

import secure_agg as sa
from private_training import check_training
from support import ROOT

EXAMPLES = ["private_torch.py", "private_opacus.py"]
FAINT = sa.Privacy(epsilon=1e6, delta=1e-5, sampling_rate=1)


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_example_trains(example, capsys):
    runpy.run_path(f"{ROOT}/examples/{example}", run_name="__main__")
    check_training(capsys.readouterr().out)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("example", EXAMPLES)
def test_the_sum_is_the_clipped_sum_of_opacus(example):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 3))
    images, labels, bound = torch.randn(900, 6), torch.randint(3, (900,)), 3
    gradients_at = runpy.run_path(f"{ROOT}/examples/{example}")["gradients_at"]
    rows = torch.arange(900).split([600, 299, 1])  # Three chunks, two and one.
    sites = [gradients_at(model, images[own], labels[own]) for own in rows]
    weights = dict(model.named_parameters())
    like = list(weights.values()) if "opacus" in example else weights
    total = sa.secure_sum(sites, like=like, l2_bound=bound, privacy=FAINT).value

    curator = DPOptimizer(
        torch.optim.SGD(model.parameters(), lr=0),
        noise_multiplier=0,
        max_grad_norm=bound,
        expected_batch_size=900,
    )
    logits = GradSampleModule(model, loss_reduction="sum")(images)
    nn.functional.cross_entropy(logits, labels, reduction="sum").backward()
    norms = torch.cat([x.flatten(1) for x in curator.grad_samples], dim=1).norm(dim=1)
    assert 100 < (norms > bound).sum() < 800
    curator.clip_and_accumulate()

    ours = total.values() if isinstance(total, dict) else total
    for found, weight in zip(ours, weights.values(), strict=True):
        torch.testing.assert_close(torch.tensor(found), weight.summed_grad, rtol=0, atol=0.05)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("narrow_like", [False, True])
def test_records_may_be_tensors_with_any_strides_and_a_graph(dtype, narrow_like):
    rows = torch.tensor([[3, 0.25], [4, -0.5]], dtype=dtype, requires_grad=True)
    sites = [sa.Records(2, lambda indices: rows[:, indices].T)] * 3
    like = torch.zeros(2, dtype=dtype if narrow_like else torch.float32)
    total = sa.secure_sum(sites, like=like, l2_bound=1, privacy=FAINT).value
    expected = torch.tensor([2.55, 0.9], dtype=like.dtype)
    torch.testing.assert_close(sa.cast_like(total, like), expected, rtol=0, atol=0.05)
