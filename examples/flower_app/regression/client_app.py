"""A node. Its config names its data with `partition-id`."""

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from secure_agg.flower import SecureMod

from . import task

app = ClientApp(mods=[SecureMod()])  # The nodes' changed line.


@app.train()
def train(message, context):
    x, y = task.load(context.node_config["partition-id"])
    weights = task.train(message.content["arrays"]["weights"].numpy(), x, y)
    arrays = ArrayRecord({"weights": Array(weights)})
    metrics = MetricRecord({"num-examples": len(x), "loss": task.loss(weights, x, y)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message, context):
    x, y = task.load(context.node_config["partition-id"])
    weights = message.content["arrays"]["weights"].numpy()
    metrics = MetricRecord({"num-examples": len(x), "loss": task.loss(weights, x, y)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
