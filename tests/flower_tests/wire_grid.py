"""Flower in one process. Every message and context goes through its bytes, as when deployed."""

import contextlib
import types

from flwr.app import Context, Error, Message, RecordDict
from flwr.common import serde
from flwr.proto import message_pb2
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1


def _carried(message, seen=None):
    proto = serde.message_to_proto(message)
    data = proto.SerializeToString()
    if seen is not None:
        seen(data)
    return serde.message_from_proto(type(proto).FromString(data))


def send_over(link, messages):
    """The replies of the process at the other end of a connection, which runs `answer_over`."""
    replies = []
    for message in messages:
        _send(link, message)
        replies.append(_receive(link))
    return replies


def answer_over(link, grid):
    with contextlib.suppress(EOFError):
        while True:
            _send(link, *grid.send_and_receive([_receive(link)]))


def _send(link, message):
    link.send_bytes(serde.message_to_proto(message).SerializeToString())


def _receive(link):
    return serde.message_from_proto(message_pb2.Message.FromString(link.recv_bytes()))


class WireGrid(Grid):
    """`make_app` is called anew for each message, so nothing survives but `Context.state`."""

    run = types.SimpleNamespace(run_id=1)

    def __init__(self, make_app, nodes, configs=None):
        self.make_app, self.exchanges, self.replies = make_app, 0, []
        self.seen = self.replies.append
        self.silent = lambda node, exchange: False
        self.forgets = lambda node, exchange: False
        self.contexts = {
            node: serde.context_to_proto(
                Context(1, node, (configs or {}).get(node, {}), RecordDict(), {})
            )
            for node in nodes
        }

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, *, timeout=None):
        messages, replies = list(messages), []
        self.exchanges += bool(messages)
        for message in map(_carried, messages):
            node = message.metadata.dst_node_id
            if self.silent(node, self.exchanges):
                continue
            context = serde.context_from_proto(self.contexts[node])
            try:
                reply = self.make_app()(message, context)
            except Exception as error:
                reply = Message(Error(2, repr(error)), reply_to=message)
            if not self.forgets(node, self.exchanges):
                self.contexts[node] = serde.context_to_proto(context)
            replies.append(_carried(reply, self.seen))
        return replies

    def set_run(self, run):
        raise NotImplementedError

    create_message = push_messages = pull_messages = set_run
