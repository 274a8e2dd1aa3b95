import os

import pytest

from http_tests.served import Served


@pytest.fixture(autouse=True)
def no_outside_proxy(monkeypatch):
    for name in [x for x in os.environ if x.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def served(deployment):
    return Served(deployment).listen()
