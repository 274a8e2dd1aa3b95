"""Five members whose rounds are carried by hand, and the cases that every setting runs."""

import contextlib
import dataclasses

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa
from noise_checks import assert_normal, gaussian_sigma, unit_vectors

NAMES = ("ann", "bob", "cat", "dan", "eve")
SIZE = 512
MODEL = np.full(SIZE, 5739.0)
STEPS = unit_vectors(5, SIZE) * [[0.5], [0.5], [0.9], [1], [1.5]]
CLIPPED = unit_vectors(5, SIZE) * [[0.5], [0.5], [0.9], [1], [1]]
COUNTS = np.random.default_rng(0).integers(10**5, size=(5, SIZE))


@dataclasses.dataclass
class Case:
    options: dict
    values: np.ndarray
    expected: np.ndarray
    weights: list | None = None
    clipped: int = 0

    @property
    def broadcast(self):
        return MODEL if self.options.get("updates") else None

    @property
    def terms(self):
        return sa.Terms(np.zeros_like(self.values[0]), mean=True, **self.options)

    def value(self, name):
        own = NAMES.index(name)
        return (
            sa.Weighted(self.values[own], self.weights[own]) if self.weights else self.values[own]
        )

    def simulate(self, **setting):
        options = {"broadcast": self.broadcast, **self.options, **setting}
        with self.warning():
            result = sa.secure_mean(self.values, self.weights, **options)
        self.check(result.value, result.report)

    def warning(self):
        """Twelve bits are too few for 1%. Noise has no error bound to warn of."""
        if "privacy" in self.options:
            return contextlib.nullcontext()
        return pytest.warns(RuntimeWarning, match="the error bound of .* is over 1%")

    def check(self, value, report):
        assert len(report.included) == 5
        assert report.clipped == self.clipped
        if privacy := self.options.get("privacy"):
            assert_normal(value - self.expected, report.noise_std)
            needed = gaussian_sigma(privacy.epsilon, privacy.delta) * (privacy.sensitivity or 1)
            assert needed < report.noise_std * 5 * (4 / 5) ** 0.5 < 1.15 * needed  # One is corrupt.
            assert 0.99 * privacy.epsilon < report.epsilon_after(1) <= privacy.epsilon
        else:  # The error is large enough to show that the bits were few.
            assert 1e-5 < np.abs(value - self.expected).max() <= report.error_bound < 0.01


WEIGHTS = [5, 6, 7, 8, 9]
CASES = {
    "bits": Case({"float_bound": 1, "bits": 12}, STEPS, STEPS.mean(0)),
    "weighted updates": Case(
        {"l2_bound": 1, "bits": 12, "updates": True, "max_weight": 9},
        MODEL + STEPS,
        MODEL + np.average(CLIPPED, 0, WEIGHTS),
        WEIGHTS,
        clipped=1,
    ),
    "private updates": Case(
        {"l2_bound": 1, "bits": 16, "updates": True, "privacy": sa.Privacy(3, 1e-5)},
        MODEL + STEPS,
        MODEL + CLIPPED.mean(0),
    ),
    "private counts": Case(
        {"privacy": sa.Privacy(1, 1e-5, sensitivity=100)}, COUNTS, COUNTS.mean(0)
    ),
}
FLOAT_CASES = {name: case for name, case in CASES.items() if name != "private counts"}


def computation_of(case):
    """It takes the model, the values and the weights."""
    tensor = fl.TensorType(np.float64, [SIZE])

    @fl.federated_computation(
        fl.FederatedType(tensor, fl.SERVER),
        fl.FederatedType(tensor, fl.CLIENTS),
        fl.FederatedType(np.int32, fl.CLIENTS),
    )
    def mean(model, value, weight):
        broadcast = None if case.broadcast is None else model
        weight = weight if case.weights else None
        return sa.federated_secure_mean(value, weight, broadcast=broadcast, **case.options)

    return mean


def carry(server, member, *, saved=False, silent=lambda name: False):
    """`member(name, **options)` makes a party. With `saved`, a client is made for each message."""
    members = {}
    while server.result is None:
        for name, request in server.requests():
            if silent(name):
                continue
            if name not in members:
                members[name] = member(name)
            server.receive(name, members[name].answer(request))
            if saved and name != "agg":
                members[name] = member(name, saved=members[name].save())
        server.advance()
    return server.result
