"""A node whose training takes no time. It answers in the clear too, to be compared with that."""

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp


def as_asked(message, context, call_next):
    if "secure-agg" not in message.content:
        return call_next(message, context)
    from secure_agg.flower import SecureMod  # A plain round must not pay for this import.

    return SecureMod()(message, context, call_next)


app = ClientApp(mods=[as_asked])


@app.train()
def train(message, context):
    number = context.node_config["partition-id"] + 1
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    arrays = ArrayRecord([weights + np.float32(number / 8)])
    metrics = MetricRecord({"num-examples": number})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
