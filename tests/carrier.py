"""The parties of a round that the test carries by hand, and forgeries by a lying server."""

import collections

import numpy as np

import secure_agg as sa
from deployment import Deployment
from secure_agg._parties.credentials import Credentials
from secure_agg_crypto.parties import ClientSet
from secure_agg_crypto.protocols.messages_pb2 import Envelope
from secure_agg_crypto.rounds import carried

NAMES = ("ann", "bob", "cat", "dan", "eve", "fay")
TERMS = sa.Terms(np.zeros(40, np.int64), max_input=2**32 - 1)
VALUES = dict(zip(NAMES, np.random.default_rng(1).integers(2**32, size=(6, 40)), strict=True))
KINDS = {
    "no roster": "pairwise",
    "pairwise": "pairwise",
    "two-server": "two-server",
    "paillier": sa.Paillier(2048),
    "prio3": "prio3",
}
PAIRWISE, WITH_AGGREGATOR = list(KINDS)[:2], list(KINDS)[2:]


def make_keys(folder):
    Deployment(folder, NAMES).close()
    return folder


def is_sum_of(result, names=NAMES):
    exact = result.value.tolist() == sum(VALUES[name] for name in names).tolist()
    return exact and result.report.included == tuple(names)


class Parties:
    """With `restart`, each client is made anew from its saved bytes for every message."""

    def __init__(self, kind, keys, folder=None, restart=False):
        self.kind, self.keys, self.folder, self.restart = kind, keys, folder, restart
        self.calls = collections.Counter()
        self.asked, self.replied = collections.defaultdict(list), collections.defaultdict(list)
        self.saved = collections.defaultdict(list)
        self.members = {name: self.client(name) for name in NAMES}
        if kind in WITH_AGGREGATOR:
            self.members["agg"] = sa.AggregatorRound(**self.identity("agg"))

    def identity(self, name):
        if self.kind == "no roster":
            return {}
        return {"roster": self.keys / "roster.toml", "key": self.keys / f"{name}.key"}

    def server(self, terms=TERMS, **options):
        options.setdefault("protocol", KINDS[self.kind])
        return sa.ServerRound(terms, NAMES, **self.identity("hub"), **options)

    def value(self, name, broadcast):
        return VALUES[name]

    def client(self, name, callback=None, **options):
        def counted(broadcast):
            self.calls[name] += 1
            return self.value(name, broadcast)

        options.setdefault("state", self.folder and self.folder / name)
        return sa.ClientRound(name, callback or counted, **self.identity(name), **options)

    def answer(self, name, request):
        reply = self.members[name].answer(request)
        self.asked[name].append(request)
        self.replied[name].append(reply)
        if self.restart and name != "agg":
            self.saved[name].append(self.members[name].save())
            self.members[name] = self.client(name, saved=self.saved[name][-1])
        return reply

    def stage(self, server, silent=()):
        for name, request in server.requests():
            if name not in silent:
                server.receive(name, self.answer(name, request))
        server.advance()

    def reach(self, stages):
        server = self.server()
        for _ in range(stages):
            self.stage(server)
        return server

    def finish(self, server=None):
        server = server or self.server()
        while server.result is None:
            self.stage(server)
        return server.result

    def forged(self, name, request, change):
        """The request as the server seals it after `change` has edited its message."""
        hubs = own = carried.MessageBox()
        if self.kind != "no roster":
            hub = Credentials.load("server", *self.identity("hub").values(), None)
            role = "aggregator" if name == "agg" else "clients"
            member = Credentials.load(role, *self.identity(name).values(), None)
            hubs = carried.MessageBox(hub.keyring().box(member.party), hub.roster)
            own = carried.MessageBox(member.keyring().box(hub.party), hub.roster)
        message = own.open(request)
        change(message)
        return hubs.close(message)


def without_the_last_survivor(message):
    envelope = Envelope.FromString(bytes(message.parts[2]))
    envelope.survivors.bitmap = ClientSet.of(range(len(NAMES) - 1), len(NAMES)).bitmap
    message.parts[2] = envelope.SerializeToString()


def damaged(data):
    """Cuts, and single changed bytes, all along the data."""
    for at in sorted({*range(10), *range(0, len(data), len(data) // 12), len(data) - 1}):
        yield data[:at]
        yield data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
    yield data + b"\0"
