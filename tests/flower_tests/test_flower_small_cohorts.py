"""Among four nodes, epsilon holds against one that takes its own noise off the model."""

import numpy as np
import pytest
from small_app import ask, secured

import secure_agg as sa
from secure_agg.flower import SecureGrid

GAUSSIAN_SIGMA = 0.6002
"""The least Gaussian noise for an epsilon of 8 at 1e-5 (Balle and Wang, 2018)."""


def test_the_other_nodes_noise_is_enough():
    grid = secured(sa.Policy(min_bound=1), train=lambda _, arrays: arrays)
    secure = SecureGrid(grid, l2_bound=1, privacy=sa.Privacy(8, 1e-5))
    noise = ask(secure, model={"w": np.zeros(2**16)})[0][2]["arrays"]["w"].numpy()
    others = noise.std() * 4 * np.sqrt(3 / 4)
    assert others / GAUSSIAN_SIGMA == pytest.approx(1.06, abs=0.03)  # Rényi accounting costs 6%.
