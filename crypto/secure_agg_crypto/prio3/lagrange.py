"""Polynomials as their values at the powers of a root of unity (the draft's "Lagrange Basis").

The results are the draft's, but each comes from the transform, with no division of a secret.
"""

import functools

import numpy as np

from secure_agg_crypto.prio3.field import Elements, Field, zeros


class Lagrange:
    """For polynomials of `n` values, a power of two. A matrix holds one in each column."""

    def __init__(self, field: Field, n: int) -> None:
        self._field, self._n = field, n
        root, nth = field.nth_root(n), pow(n, -1, field.modulus)
        self._nth = field.of([nth])
        self._nodes = self._from_one(field.of([root]))
        self._inverse_nodes = self._from_one(field.of([pow(root, -1, field.modulus)]))
        self._shifts = field.multiply(self._from_one(field.of([field.nth_root(2 * n)])), self._nth)
        self._last = field.subtract(zeros(n - 1), self._nodes[1:])

    def shift(self, polys: Elements) -> None:
        """Moves each value halfway to the next node: the new half of `double_evaluations`."""
        self._field.ntt(polys, self._inverse_nodes)
        self._field.ntt(polys, self._nodes, self._shifts)

    def extend(self, values: Elements) -> Elements:
        """Appends the value that makes the highest coefficient zero to the `n - 1` given."""
        return np.concatenate([values, self._field.dot(values[None], self._last)])

    def weights_at(self, x: Elements) -> Elements:
        """Any polynomial's value at `x` is the sum of its values with these weights."""
        powers = self._from_one(x)
        self._field.ntt(powers, self._inverse_nodes)
        return self._field.multiply(powers, self._nth, powers)

    def is_node(self, x: Elements) -> bool:
        return bool(np.array_equal(self._field.powers(x, zeros(self._n))[-1], self._nodes[0]))

    def _from_one(self, base: Elements) -> Elements:
        powers = zeros(self._n)
        powers[0, 0] = 1
        self._field.powers(base, powers[1:])
        return powers


lagrange = functools.lru_cache(maxsize=32)(Lagrange)
