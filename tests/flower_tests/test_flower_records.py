"""Flower's strategies average, and so take no sampled records."""

import numpy as np
import pytest
from small_app import secured

import secure_agg as sa
from secure_agg.flower import SecureGrid, SecureMod


def test_the_grid_and_the_mod_name_the_sampling_rate():
    options = {"l2_bound": 1, "privacy": sa.Privacy(1, 1e-5, sampling_rate=0.1)}
    with pytest.raises(sa.InputError, match="sampling_rate cannot go with Flower"):
        SecureGrid(secured(), **options)
    with pytest.raises(sa.InputError, match="sampling_rate cannot go with Flower"):
        SecureMod(sa.Policy(terms=[sa.Terms({"w": np.zeros(2)}, **options)]))
