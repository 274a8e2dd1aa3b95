"""The example app and the manual's code, in one process."""

import importlib

import numpy as np
from check_deployment import APP, compare_with_numpy
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig, strategy
from wire_grid import WireGrid

from deployment import Deployment
from test_docs import FLOWER_PAGE, blocks

NODES = range(10, 20)
ZEROS = np.zeros(4, np.float32)


def test_the_example_app_gives_the_plain_result(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(APP)
    client = importlib.import_module("regression.client_app").app
    server = importlib.import_module("regression.server_app").app
    configs = {10 + partition: {"partition-id": partition} for partition in range(4)}
    grid, saved = WireGrid(lambda: client, configs, configs), tmp_path / "model.npz"
    server(grid, Context(1, 0, {}, RecordDict(), {"rounds": 2, "output": str(saved)}))
    compare_with_numpy(saved, nodes=4, rounds=2)
    assert grid.exchanges == 2 * (4 + 4)  # In the clear, training and evaluation take one each.


def step(weights, node):
    return weights + np.float32(node / 100)


def train(message, context):
    weights = step(message.content["arrays"]["weights"].numpy(), context.node_id)
    arrays = ArrayRecord({"weights": Array(weights)})
    metrics = MetricRecord({"num-examples": context.node_id})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def evaluate(message, context):
    metrics = MetricRecord({"num-examples": context.node_id, "loss": 1.0})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


class LegacyClient(NumPyClient):
    def __init__(self, node):
        self.node = node

    def fit(self, parameters, config):
        return [step(parameters[0], self.node)], self.node, {}


def client_fn(context: Context):
    return LegacyClient(context.node_id).to_client()


def test_the_code_in_the_manual(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    plain = strategy.FedAvg(fraction_evaluate=0, initial_parameters=ndarrays_to_parameters([ZEROS]))
    context = LegacyContext(Context(1, 0, {}, RecordDict(), {}), ServerConfig(2), plain)
    names = {"client_fn": client_fn, "context": context}
    names["initial_arrays"] = ArrayRecord({"weights": Array(ZEROS)})

    def app_from(code):
        exec(code, names)
        if "client_fn" not in code:
            names["app"].train()(train)
            names["app"].evaluate()(evaluate)
        return names["app"]

    def serve(code, app, config=lambda node: {}):
        names["grid"] = WireGrid(lambda: app, NODES, {node: config(node) for node in NODES})
        names["result"] = None
        exec(code, names)
        record = names["result"].arrays if names["result"] else context.state["parameters"]
        return record.to_numpy_ndarrays()[0]

    def keys(node):
        return {"secure-agg-roster": "roster.toml", "secure-agg-key": f"n{node}.key"}

    mod, grid, legacy_mod, legacy, active, strict_mod, strict, budget_mod, private = blocks(
        FLOWER_PAGE, "python"
    )
    Deployment(tmp_path, [f"n{node}" for node in NODES]).close()
    found = [
        serve(grid, app_from(mod)),
        serve(legacy, app_from(legacy_mod)),
        serve(active, app_from(mod), keys),
        serve(strict, app_from(strict_mod)),
    ]
    np.testing.assert_allclose(found, 2 * np.average(NODES, weights=NODES) / 100, atol=1e-5)

    noisy = serve(private, app_from(budget_mod), lambda node: {"secure-agg-state": f"{node}.state"})
    report = names["grid"].last_report
    assert 0 < report.epsilon_after(2) <= 8
    assert np.abs(noisy - 2 * np.mean(NODES) / 100).max() < 10 * report.noise_std
