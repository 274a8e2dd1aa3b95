"""Sampled records on a real local Ray."""

import os

import numpy as np
import pytest

import secure_agg as sa
from sampled_rounds import terms

ray = pytest.importorskip("ray")


def test_each_actor_samples_and_clips_its_own_records(request):
    def site(own, driver=os.getpid()):  # noqa: B008
        def values(indices):
            assert os.getpid() != driver
            return 5 * np.eye(400)[indices + 100 * own]

        return sa.Records(100, values)

    request.addfinalizer(ray.shutdown)
    clients = [site(0), site(1), lambda: site(2), lambda: site(3)]
    result = sa.secure_sum(clients, terms=terms(np.zeros(400), 0.5), backend=sa.Ray(workers=2))
    taken = result.value.round().reshape(4, 100)
    assert np.abs(result.value - taken.ravel()).max() < 8 * result.report.noise_std < 0.1
    assert set(taken.ravel()) == {0, 1}
    assert 135 < taken.sum() < 265
    assert len({row.astype(int).tobytes() for row in taken}) == 4
