"""The example app and the manual's code, in one process."""

import importlib

from check_deployment import APP, compare_with_numpy
from flwr.app import Context, RecordDict
from wire_grid import WireGrid


def test_the_example_app_gives_the_plain_result(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(APP)
    client = importlib.import_module("regression.client_app").app
    server = importlib.import_module("regression.server_app").app
    configs = {10 + partition: {"partition-id": partition} for partition in range(4)}
    grid, saved = WireGrid(lambda: client, configs, configs), tmp_path / "model.npz"
    server(grid, Context(1, 0, {}, RecordDict(), {"rounds": 2, "output": str(saved)}))
    compare_with_numpy(saved, nodes=4, rounds=2)
    assert grid.exchanges == 2 * (4 + 4)  # In the clear, training and evaluation take one each.
