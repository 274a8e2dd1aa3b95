import re
import runpy

import torch

from support import ROOT, python
from test_docs import TORCH_PAGE, run_page

EXAMPLE = ROOT / "examples/fedavg_torch.py"


def test_the_page_runs(cli, tmp_path):
    run_page(TORCH_PAGE, cli, tmp_path)


def test_a_sum_over_torch_distributed():
    example = ROOT / "examples/torch_distributed.py"
    assert python(example) == "sum: [6.0, 60.0]\n"
    page = (ROOT / "docs/own-transport.md").read_text("utf-8")
    assert re.search(r"def send\([^`]*", page)[0] in example.read_text("utf-8")


def test_the_example_equals_plain_averaging(tmp_path):
    shown = python(EXAMPLE, "--out", tmp_path / "model.pt")
    example = runpy.run_path(EXAMPLE)
    data = [example["digits"](rows) for rows in example["ROWS"].values()]
    state = example["new_model"]().state_dict()
    for rate in example["RATES"]:
        total = dict.fromkeys(state, 0)
        for images, labels in data:
            model = example["new_model"]()
            model.load_state_dict(state)
            example["train"](model, images, labels, rate)
            for key, tensor in model.state_dict().items():
                total[key] += tensor.double() * len(labels) / 1500
        total["1.num_batches_tracked"].round_()
        state = {key: total[key].to(state[key].dtype) for key in state}
    secure = torch.load(tmp_path / "model.pt", weights_only=True)
    torch.testing.assert_close(dict(secure), state, rtol=0, atol=1e-4)
    assert secure["1.num_batches_tracked"] == 55  # Far beyond the example's float_bound.
    assert float(shown.split()[-1]) > 0.8
