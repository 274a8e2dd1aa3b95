"""One round of Flower's SecAgg+ in one process.

Arguments: CLIENTS VALUES NEIGHBOURS THRESHOLD DROPOUTS, then each client's weight.
"""

import json
import logging
import sys
import time

import numpy as np
from flwr import app, common, server
from flwr.client.mod import secaggplus_mod
from flwr.compat.common import recorddict_compat
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.workflow import SecAggPlusWorkflow, constant
from flwr.supercore.task_identity import TaskIdentity

SETUP, SHARE_KEYS = 1, 2


def blank_context(node):
    return app.Context(1, node, {}, app.RecordDict(), {})


def byte_count(item):
    if isinstance(item, bytes):
        return len(item)
    return sum(byte_count(part) for part in item) if isinstance(item, list) else 0


class InProcessGrid:
    """Flower's transport as plain calls. The first `dropouts` clients leave after sharing keys."""

    def __init__(self, rows, weights, dropouts):
        self.rows, self.weights, self.dropouts = rows, weights, dropouts
        self.states = {node: blank_context(node) for node in range(len(rows))}
        self.exchanges = self.received = 0

    def send_and_receive(self, messages, timeout=None):
        self.exchanges += 1
        replies = []
        for message in messages:
            node = message.metadata.dst_node_id
            if node < self.dropouts and self.exchanges > SHARE_KEYS:
                replies.append(app.Message(app.Error(0, "gone"), reply_to=message))
                continue
            if self.exchanges == SETUP:  # Clients write to a record that they all were sent.
                own = {
                    n: app.ConfigRecord(dict(r)) for n, r in message.content.config_records.items()
                }
                message.content = app.RecordDict(own)
            replies.append(secaggplus_mod(message, self.states[node], self.fit))
            records = replies[-1].content.config_records.values()
            self.received += byte_count([item for record in records for item in record.values()])
        return replies

    def fit(self, message, context):
        model = common.ndarrays_to_parameters([self.rows[context.node_id]])
        fitted = common.FitRes(
            common.Status(common.Code.OK, ""), model, self.weights[context.node_id], {}
        )
        return app.Message(recorddict_compat.fitres_to_recorddict(fitted, False), reply_to=message)


def main(clients, values, neighbours, threshold, dropouts, *weights):
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    rows = np.random.default_rng(0).uniform(-1, 1, (clients, values)).astype(np.float32)
    grid, registry = InProcessGrid(rows, weights, dropouts), server.SimpleClientManager()
    for node in grid.states:
        registry.register(GridClientProxy(node, grid, 1))
    context = server.LegacyContext(blank_context(0), None, server.strategy.FedAvg(), registry)
    start_model = common.ndarrays_to_parameters([np.zeros(1, np.float32)])
    state = context.state
    state[constant.MAIN_PARAMS_RECORD] = recorddict_compat.parameters_to_arrayrecord(
        start_model, True
    )
    state[constant.MAIN_CONFIGS_RECORD] = app.ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    began = time.perf_counter()
    SecAggPlusWorkflow(neighbours + 1, threshold)(grid, context)
    seconds = time.perf_counter() - began
    (found,) = state[constant.MAIN_PARAMS_RECORD].to_numpy_ndarrays()
    error = np.abs(found - np.average(rows[dropouts:], 0, weights[dropouts:])).max()
    upload = grid.received / (clients - dropouts)
    print(json.dumps({"seconds": seconds, "upload": upload, "error": float(error)}))


main(*map(int, sys.argv[1:]))
