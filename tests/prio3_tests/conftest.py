import pytest

from secure_agg_crypto.vectors import kernel


@pytest.fixture(params=["kernel", "integers"])
def route(request, monkeypatch):
    if request.param == "integers":
        monkeypatch.setattr(kernel, "level", lambda: None)
    elif kernel.level() is None:
        pytest.skip("the kernel is not in use")
