"""A small Flower app, and ways to run it with and without secure aggregation."""

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from wire_grid import WireGrid

from secure_agg.flower import SecureGrid, SecureMod

NODES = (2, 3, 4, 5)
LIMITS = {"float_bound": 64, "max_weight": 100}
MODEL = {"w": np.array([0.5, -1.0, 2.0], np.float32), "b": np.array([[0.25, 1.0]])}
LARGE = {"w": np.linspace(-1, 1, 50_000, dtype=np.float32)}
"""Enough to travel as an array."""


def record(arrays):
    return ArrayRecord({key: Array(np.asarray(x)) for key, x in arrays.items()})


def arrays_in(held):
    return {key: x.numpy() for key, x in held.items()}


def step(node, arrays):
    return {
        key: (x * 0.75 + node / 7 if x.dtype.kind == "f" else x + node).astype(x.dtype)
        for key, x in arrays.items()
    }


def usual_metrics(node):
    return {"num-examples": node * node, "loss": 1 / node}


def grid_of(mod=None, *, nodes=NODES, train=step, metrics=usual_metrics, extra=None, configs=None):
    """`grid.calls` lists each time that the app itself ran."""
    calls, app = [], ClientApp(mods=[mod] if mod else [])

    def answer(message, context):
        node, kind = context.node_id, message.metadata.message_type
        calls.append((kind, node))
        content = RecordDict({"metrics": MetricRecord(metrics(node)), **(extra or {})})
        if kind.startswith("train"):
            content["arrays"] = record(train(node, arrays_in(message.content["arrays"])))
        return Message(content, reply_to=message)

    for register in (app.train(), app.train("more"), app.evaluate(), app.query(), app.query("a")):
        register(answer)
    grid = WireGrid(lambda: app, nodes, configs)
    grid.calls = calls
    return grid


def secured(policy=None, **app):
    return grid_of(SecureMod(policy), **app)


def messages_for(nodes, kind="train", model=MODEL):
    content = RecordDict({"arrays": record(model), "config": ConfigRecord({"rate": 0.1})})
    return [Message(content, node, kind) for node in nodes]


def ask(grid, kind="train", model=MODEL):
    """The contents and the errors of one round, by node."""
    replies = grid.send_and_receive(messages_for(grid.get_node_ids(), kind, model))
    contents = {x.metadata.src_node_id: x.content for x in replies if x.has_content()}
    return contents, {x.metadata.src_node_id: x.error.reason for x in replies if x.has_error()}


def ask_securely(grid, kind="train", model=MODEL, **options):
    return ask(SecureGrid(grid, **LIMITS | options), kind, model)


def assert_mean(contents, nodes, model=MODEL, atol=1e-5):
    """Exactly these nodes seem to have returned their weighted mean."""
    assert sorted(contents) == sorted(nodes)
    weights = [node * node for node in nodes]
    assert sum(x["metrics"]["num-examples"] for x in contents.values()) == sum(weights)
    for content in contents.values():
        assert abs(content["metrics"]["loss"] - sum(nodes) / sum(weights)) < 2**-32
        for key, found in arrays_in(content["arrays"]).items():
            mean = np.average([step(node, model)[key] for node in nodes], axis=0, weights=weights)
            np.testing.assert_allclose(found, mean, rtol=0, atol=atol)
        assert list(content["arrays"]) == list(model)
