"""The parties of a collection, in this process."""

import numpy as np

import secure_agg as sa
from deployment import CLIENTS

TERMS = sa.Terms({"cases": np.zeros(2, int), "cost": 0.0}, name="May", float_bound=100)
VALUES = {x: {"cases": np.array([i, 10 * i]), "cost": i / 4} for i, x in enumerate(CLIENTS, 1)}
PROTOCOLS = ["all-or-nothing", "two-server"]


class Parties:
    def __init__(self, deployment, terms=TERMS, **shared):
        self.deployment, self.terms, self.shared = deployment, terms, shared

    def files(self, name):
        return {"roster": self.deployment.roster, "key": self.deployment.key(name)}

    def open(self, **options):
        return sa.Collection(self.terms, **self.files("hub") | self.shared | options)

    def submit(self, name, value=None, *, terms=None, **options):
        value = VALUES[name] if value is None else value
        return sa.submit(terms or self.terms, value, **self.files(name) | self.shared | options)

    def release(self, request, **options):
        return sa.release(self.terms, request, **self.files("agg") | options)

    def finish(self):
        """Each step is that of a server that has just restarted."""
        self.open().close()
        while (request := self.open().request()) is not None:
            self.open().receive(self.release(request))
        return self.open().result

    def collect(self, values):
        for name, value in values.items():
            self.open().add(self.submit(name, value))
        return self.finish()
