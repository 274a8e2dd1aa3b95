"""Protocols from outside the package: sound ones, and ones with a chosen flaw."""

import dataclasses
import hashlib
import importlib.util
import os

import numpy as np

import secure_agg as sa
from secure_agg.protocols import (
    AGGREGATOR,
    Message,
    Protocol,
    Responder,
    ServerRole,
    apply_masks,
    pack,
    unpack,
    zeros,
)
from support import ROOT

KIND = b"toy/1/seed"


@dataclasses.dataclass(frozen=True)
class Toy(Protocol):
    """Clients box their mask's seed for the aggregator. It is sound but for its one `flaw`."""

    name = "toy"
    uses_aggregator = True
    flaw: str = ""
    min_clients: int = 3

    def client(self, context, keys, load):
        return ToyClient(self.flaw, context, keys, load)

    def server(self, context, keys):
        return ToyServer(self, context)

    def aggregator(self, context, keys, ledger):
        return ToyAggregator(self.flaw, context, keys)


class OpaqueToy(Toy):
    uploads_masked_vector = False


def mask(flaw, layout, seeds):
    total = zeros(layout)
    for seed in seeds if flaw != "plaintext" else ():
        one = zeros(layout)
        apply_masks(layout, one, [seed])
        for segment, lanes, part in zip(layout, total, one, strict=True):
            ring = segment.ring
            if flaw == "modulo bias" and not ring.binary:
                raw = hashlib.shake_128(seed).digest(part.nbytes)
                part = np.frombuffer(raw, ring.lane) % ring.lane.type(ring.modulus)
            if flaw == "stuck bit" and ring.wide:
                part[:, 1] &= ~np.uint64(4)
            if flaw == "periodic mask":
                part = part[np.arange(len(part)) % 10_000]
            ring.add(lanes, part)
    return total


def add(layout, total, vector):
    for segment, lanes, other in zip(layout, total, vector, strict=True):
        segment.ring.add(lanes, other)


class ToyClient(Responder):
    def __init__(self, flaw, context, keys, load):
        self.flaw, self.context, self.keys, self.load = flaw, context, keys, load
        self.vector = None

    def answer(self, request):
        flaw, context = self.flaw, self.context
        if request.header != context.digest:
            raise (KeyError if flaw == "client crashes" else sa.ProtocolError)("out of turn")
        if self.vector is not None and flaw != "answers twice":
            raise sa.ProtocolError("it has uploaded")
        self.vector = self.vector or self.load()
        seed = {
            "fixed mask": bytes([self.keys.party]) * 32,
            "shared mask": context.digest,
        }.get(flaw, os.urandom(32))
        masked = mask(flaw, context.layout, [seed])
        add(context.layout, masked, self.vector)
        box = self.keys.box(AGGREGATOR).seal(KIND, context.digest, seed)
        return Message(box, pack(context.layout, masked))


class ToyAggregator(Responder):
    def __init__(self, flaw, context, keys):
        self.flaw, self.context, self.keys = flaw, context, keys

    def answer(self, request):
        context, (listed, _, boxes) = self.context, request.header.partition(b"|")
        if not listed or max(listed) >= context.clients or len(boxes) % len(listed):
            raise sa.ProtocolError("malformed")
        size = len(boxes) // len(listed)
        seeds = [
            self.keys.box(client).open(KIND, context.digest, boxes[i * size : (i + 1) * size])
            for i, client in enumerate(listed)
        ]
        return Message(context.digest, pack(context.layout, mask(self.flaw, context.layout, seeds)))


class ToyServer(ServerRole):
    def __init__(self, protocol, context):
        super().__init__(context)
        self.flaw, self.least = protocol.flaw, protocol.min_clients
        self.boxes, self.sum = {}, zeros(context.layout)

    def next_stage(self):
        everyone = range(self.context.clients)
        if not self.stage or self.flaw == "never ends":
            self.ask("upload", everyone)
        elif self.stage == "upload":
            self.require(len(self.boxes), 1 if self.flaw == "no minimum" else self.least)
            self.ask("release", [AGGREGATOR])
        else:
            if self.flaw == "no high lane" and self.context.layout[0].ring.wide:
                self.sum[0][:, 1] = 0
            self.finish(self.sum, everyone if self.flaw == "counts dropouts" else self.boxes)

    def request(self, party):
        if party != AGGREGATOR:
            return Message(self.context.digest)
        return Message(bytes(self.boxes.keys()) + b"|" + b"".join(self.boxes.values()))

    def accept(self, sender, reply):
        layout = self.context.layout
        if self.flaw == "server crashes" and not reply.payload:
            raise IndexError("no payload")
        vector = unpack(layout, reply.payload)
        if sender != AGGREGATOR:
            self.boxes[sender] = reply.header
            add(layout, self.sum, vector)
            return
        if reply.header != self.context.digest and self.flaw != "unbound":
            raise sa.ProtocolError("another context")
        for segment, lanes, other in zip(layout, self.sum, vector, strict=True):
            segment.ring.subtract(lanes, other)


def released_plugin():
    path = ROOT / "examples/chain_protocol/chain_protocol.py"
    spec = importlib.util.spec_from_file_location("chain_protocol", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Chain()


class TwiceToy(Toy):
    """Sends the aggregator two messages in a row."""

    name = "twice"

    def server(self, context, keys):
        return RepeatingServer(self, context)


class RepeatingServer(ToyServer):
    """Consults the aggregator twice in a row after each upload, and twice for the release."""

    owed = 0

    def accept(self, sender, reply):
        if sender != AGGREGATOR:
            super().accept(sender, reply)
            self.owed = 2
        elif self.stage == "upload":
            self.owed -= 1
        elif self.owed:
            return super().accept(sender, reply)
        else:
            self.owed = 1
        return self.request(AGGREGATOR) if self.owed else None
