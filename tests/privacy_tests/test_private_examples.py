"""The examples of DP-SGD that need no PyTorch."""

import re
import runpy

import numpy as np
import pytest

import secure_agg as sa
from private_training import check_training
from support import ROOT, python


def test_the_hospitals_train_and_spend_their_budget():
    shown = python(ROOT / "examples/private_hospitals.py")
    check_training(shown)
    spent = re.search(r"spent: epsilon (\S+) at delta 1e-05, over 20 uploads", shown)
    assert 2.9 < float(spent[1]) <= 3


def test_the_jax_example_trains(capsys):
    pytest.importorskip("jax")
    runpy.run_path(f"{ROOT}/examples/private_jax.py", run_name="__main__")
    check_training(capsys.readouterr().out)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_records_may_be_jax_arrays(dtype):
    jnp = pytest.importorskip("jax.numpy")
    rows = jnp.array([[3, 4], [0.25, -0.5]], dtype)
    sites = [sa.Records(2, lambda indices: rows[indices])] * 3
    faint = sa.Privacy(epsilon=1e6, delta=1e-5, sampling_rate=1)
    total = sa.secure_sum(sites, like=rows[0], l2_bound=1, privacy=faint).value
    assert total.dtype == rows.dtype
    np.testing.assert_allclose(total.astype(float), [2.55, 0.9], atol=0.05)
