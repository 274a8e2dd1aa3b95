"""The server of an aggregator protocol. Its stages are open, upload and release.

A submission is added only once the aggregator has accepted its box. So the server holds the sum
and one submission, and a rejected one never has to be taken out again.
"""

from typing import Any

from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.parties import AGGREGATOR, ClientSet
from secure_agg_crypto.primitives import boxes
from secure_agg_crypto.protocols import envelopes
from secure_agg_crypto.protocols import messages_pb2 as pb
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.roles import ServerRole
from secure_agg_crypto.protocols.with_aggregator.sharing import (
    Sharing,
    box_digest,
    submissions_digest,
)
from secure_agg_crypto.vectors.rings import Vector


class ForwardingServer(ServerRole):
    def __init__(self, context: Context, sharing: Sharing, min_clients: int) -> None:
        super().__init__(context)
        self._sharing = sharing
        self._min_clients = min_clients
        self._sum: Vector = []
        self._accepted: dict[int, bytes] = {}
        self._pending: tuple[int, Any, bytes] | None = None

    def next_stage(self) -> None:
        match self.stage:
            case "":
                self.ask("open", [AGGREGATOR])
            case "open":
                self.ask("upload", range(self.context.clients))
            case "upload":
                self.require(len(self._accepted), self._min_clients)
                self.ask("release", [AGGREGATOR])
            case _:
                self.finish(self._sum, self._accepted)

    def request(self, party: int) -> Message:
        if self.stage == "release":
            members = ClientSet.of(self._accepted, self.context.clients).bitmap
            release = pb.Release(bitmap=members, submissions=submissions_digest(self._accepted))
            return envelopes.write(self.context, release=release)
        setup = pb.Setup(public_key=self._sharing.public_key)
        if self.stage == "open":
            return envelopes.write(self.context, open=setup)
        return envelopes.write(self.context, collect=setup)

    def accept(self, sender: int, reply: Message) -> Message | None:
        if sender != AGGREGATOR:
            return self._forward(sender, reply)
        if self.stage == "open":
            envelopes.read(self.context, reply, "opened")
        elif self.stage == "upload":
            self._take_verdict(envelopes.read(self.context, reply, "verdict").verdict)
        else:
            envelopes.read(self.context, reply, "released")
            self._sum = self._sharing.recover(reply.payload)
        return None

    def _forward(self, sender: int, reply: Message) -> Message:
        if self._pending is not None:
            raise RuntimeError("the carrier must deliver the aggregator's verdict first")
        if envelopes.read(self.context, reply, "submission").submission.client != sender:
            raise ProtocolError("the submission names another client")
        size = self._sharing.open_size + boxes.OVERHEAD + self._sharing.secret_size
        if len(reply.payload) != size:
            raise ProtocolError(f"expected a submission of {size} bytes, not {len(reply.payload)}")
        payload = memoryview(reply.payload)
        visible, box = payload[: self._sharing.open_size], payload[self._sharing.open_size :]
        examined, note = self._sharing.examine(sender, visible)
        self._pending = sender, examined, box_digest(box)
        return envelopes.write(
            self.context, b"".join([box, note]) if note else box, forward={"client": sender}
        )

    def _take_verdict(self, verdict: pb.Verdict) -> None:
        pending, self._pending = self._pending, None
        if pending is None or verdict.client != pending[0]:
            raise ProtocolError("the verdict is for another client")
        client, examined, box = pending
        if verdict.refusal:
            self.refusals[client] = f"the aggregator rejected it: {quoted(verdict.refusal)}"
        else:
            self._sharing.include(examined)
            self._accepted[client] = box
