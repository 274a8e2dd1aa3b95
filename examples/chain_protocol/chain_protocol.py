"""A protocol in a package of its own. Each client boxes a mask's key for the next in a circle.

It shows the interface, and is too weak to use: no client may drop, and a client's two neighbours
and the server can together read its input.
"""

import dataclasses
import os

import secure_agg as sa
from secure_agg.protocols import (
    Message,
    Protocol,
    Responder,
    ServerRole,
    apply_masks,
    pack,
    unpack,
    zeros,
)

KIND = b"chain/1/mask-key"


@dataclasses.dataclass(frozen=True)
class Chain(Protocol):
    name = "chain"
    uses_identities = True
    min_clients: int = 3

    def client(self, context, keys, load):
        return Client(context, keys, load)

    def server(self, context, keys):
        return Server(context)


class Client(Responder):
    def __init__(self, context, keys, load):
        self.context, self.keys, self.load = context, keys, load
        self.mask_key = os.urandom(32)
        self.steps = [self.share, self.upload]

    def answer(self, request):
        if not self.steps:
            raise sa.ProtocolError("this client has already uploaded")
        return self.steps.pop(0)(request)

    def box(self, offset):
        return self.keys.box((self.keys.party + offset) % self.context.clients)

    def share(self, request):
        return Message(self.box(+1).seal(KIND, self.context.digest, self.mask_key))

    def upload(self, request):
        received = self.box(-1).open(KIND, self.context.digest, request.header)
        vector = self.load()
        apply_masks(self.context.layout, vector, add=[self.mask_key], subtract=[received])
        return Message(b"", pack(self.context.layout, vector))


class Server(ServerRole):
    def __init__(self, context):
        super().__init__(context)
        self.everyone = range(context.clients)
        self.boxes, self.uploads, self.sum = {}, 0, zeros(context.layout)

    def next_stage(self):
        if not self.stage:
            self.ask("keys", self.everyone)
        elif self.stage == "keys":
            self.require(len(self.boxes), len(self.everyone))
            self.ask("upload", self.everyone)
        else:
            self.require(self.uploads, len(self.everyone))
            self.finish(self.sum, self.everyone)

    def request(self, party):
        return Message(b"" if self.stage == "keys" else self.boxes[self.everyone[party - 1]])

    def accept(self, sender, reply):
        if self.stage == "keys":
            self.boxes[sender] = reply.header
            return
        layout = self.context.layout
        for segment, total, lanes in zip(
            layout, self.sum, unpack(layout, reply.payload), strict=True
        ):
            segment.ring.add(total, lanes)
        self.uploads += 1
