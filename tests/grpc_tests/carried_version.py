"""Parties of rounds on a transport of one's own. It uses only the public API of release 0.2.

As a script: carried_version.py PORT KEY. It makes the calls of `Parties` that come from that port.
"""

import sys
from multiprocessing import connection

import numpy as np

import secure_agg as sa

CLIENTS = ("ann", "bob", "cat", "dan")
MODEL = {"single": np.float32([0.5, -1.25]), "double": np.array([[0.1]])}
TERMS = sa.Terms(MODEL, mean=True, float_bound=8, max_weight=10)


class Parties:
    """The parties of one round at a time. With no folder there is no roster."""

    def begin(self, folder):
        self.folder, self.aggregator = folder, None

    def _identity(self, name):
        if self.folder is None:
            return {}
        return {"roster": f"{self.folder}/roster.toml", "key": f"{self.folder}/{name}.key"}

    def open(self, protocol):
        protocol = sa.Paillier(2048) if protocol == "paillier" else protocol
        options = {"broadcast": MODEL, "protocol": protocol, **self._identity("hub")}
        self.server = sa.ServerRound(TERMS, list(CLIENTS), **options)

    def requests(self):
        return list(self.server.requests())

    def advance(self, replies):
        for name, reply in replies:
            self.server.receive(name, reply)
        self.server.advance()
        result = self.server.result
        return result and (result.value, result.report.included)

    def aggregate(self, request):
        if self.aggregator is None:
            self.aggregator = sa.AggregatorRound(**self._identity("agg"))
        return self.aggregator.answer(request)

    def answer(self, name, request, saved):
        """The n-th client, from 1, gives n times the model with the weight n + 0.5."""
        n = CLIENTS.index(name) + 1

        def scaled(model):
            return sa.Weighted({key: array * n for key, array in model.items()}, n + 0.5)

        options = {"policy": sa.Policy(terms=[TERMS]), "saved": saved, **self._identity(name)}
        client = sa.ClientRound(name, scaled, **options)
        return client.answer(request), client.save()

    def call(self, method, *arguments):
        return getattr(self, method)(*arguments)


if __name__ == "__main__":
    parties = Parties()
    with connection.Client(("127.0.0.1", int(sys.argv[1])), authkey=sys.argv[2].encode()) as caller:
        while call := caller.recv():
            caller.send(parties.call(*call))
