"""A library that has dropped a private name gives a clear error."""

import pytest

import secure_agg as sa


def test_a_ray_that_cannot_be_kept_off_the_network_is_not_started(monkeypatch):
    ray = pytest.importorskip("ray")
    from secure_agg._ray.launcher import start_local

    monkeypatch.setattr(ray, "init", pytest.fail)
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(sa.InputError, match="lacks a private name.*start_api_server"):
        start_local()
