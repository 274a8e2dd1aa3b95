"""The state machines of one run, joined in memory, for tests that play a party who deviates."""

import dataclasses
import os
import weakref

import secure_agg as sa
from secure_agg._records.record import RoundRecord
from secure_agg.protocols import AGGREGATOR, Context, Message
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.protocols.messages_pb2 import Envelope
from secure_agg_crypto.vectors.rings import Ring, Segment


def memory_record():
    """Closes once dropped. Python 3.13 would otherwise warn, in whichever test then runs."""
    record = RoundRecord()
    weakref.finalize(record, record._db.close)
    return record


def parse(message):
    return Envelope.FromString(message.header)


def edited(message, change):
    envelope = parse(message)
    change(envelope)
    return Message(envelope.SerializeToString(), message.payload)


class Parties:
    """Client `i` holds `[2**(i % 20), 7]`."""

    def __init__(self, protocol, clients=5, modulus=2**32, record=None):
        self.protocol = protocol.settle(clients)
        self.keys = KeyStore()
        self.ring = Ring(modulus)
        layout = (Segment(self.ring, 2, modulus - 1),)
        names = self.keys.roster_digest, os.urandom(16), os.urandom(16)
        self.context = Context(self.protocol.description, clients, layout, *names)
        self.server = self.protocol.server(self.context, self.keys.keyring(SERVER))
        self.parties = {index: self.client(index) for index in range(clients)}
        if self.protocol.uses_aggregator:
            self.parties[AGGREGATOR] = self.aggregator(record or memory_record())
        self.requests, self.replies = {}, {}

    def client(self, index, keys=None, **context):
        context = dataclasses.replace(self.context, **context)
        keyring = (keys or self.keys).keyring(index)
        vector = [self.ring.from_ints([2 ** (index % 20), 7])]
        return self.protocol.client(context, keyring, lambda: vector)

    def aggregator(self, record, **context):
        context = dataclasses.replace(self.context, **context)
        return self.protocol.aggregator(context, self.keys.keyring(AGGREGATOR), record)

    def write(self, payload=b"", **body):
        return Message(Envelope(context=self.context.digest, **body).SerializeToString(), payload)

    def answer(self, party):
        request = self.requests[self.server.stage, party] = self.server.request(party)
        reply = self.replies[self.server.stage, party] = self.parties[party].receive(request)
        return reply

    def deliver(self, party, reply):
        if (follow_up := self.server.receive(party, reply)) is not None:
            self.server.receive(AGGREGATOR, self.parties[AGGREGATOR].receive(follow_up))

    def reach(self, stage, silent=()):
        """Runs honestly until a stage opens. `silent` holds pairs of a stage and a client."""
        while self.server.stage != stage and self.server.total is None:
            for party in sorted(self.server.waiting):
                if (self.server.stage, party) not in silent:
                    self.deliver(party, self.answer(party))
            self.server.advance()
        return self

    def finish(self, silent=()):
        self.reach(None, silent)
        total = self.ring.to_ints(self.server.total[0])
        included = self.server.included
        expected = [sum(2 ** (i % 20) for i in included), 7 * len(included)]
        assert total == [number % self.ring.modulus for number in expected]
        return included


ACTIVE = sa.Pairwise(active=True, max_corrupt=0)
