"""The proof system (the draft's "FLP Specification"), for circuits with one gadget of degree 2."""

import abc
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.prio3.field import Elements, Field, zeros
from secure_agg_crypto.prio3.gadgets import Gadget
from secure_agg_crypto.prio3.lagrange import lagrange


class Valid(abc.ABC):
    """A validity circuit. No gadget call here depends on another, so the draft's `eval` is in two
    halves: `wire` comes before the calls, and `eval` after them."""

    field: Field
    gadget: Gadget
    gadget_calls: int
    meas_len: int
    output_len = 1
    joint_rand_len = 0
    eval_output_len = 1
    largest = 1
    """The most that one measurement adds to an output."""

    @abc.abstractmethod
    def check(self, measurement: Any) -> NDArray[np.uint64]:
        """Raises `InputError` for a measurement that is not valid."""

    @abc.abstractmethod
    def encode(self, numbers: NDArray[np.uint64]) -> Elements:
        """Out of range, the numbers are not cut to fit: their proof fails."""

    @abc.abstractmethod
    def wire(self, meas: Elements, joint_rand: Elements, num_shares: int, wires: Elements) -> None:
        """Writes the gadget's inputs over zeros."""

    @abc.abstractmethod
    def eval(self, meas: Elements, outputs: Elements, num_shares: int) -> Elements:
        """From the gadget's outputs, a vector that is zero if the measurement is valid."""

    def truncate(self, meas: Elements) -> Elements:
        return meas[: self.output_len]


class Flp:
    def __init__(self, valid: Valid) -> None:
        self._valid, self._field, self._gadget = valid, valid.field, valid.gadget
        self._wire_poly_len = 1 << valid.gadget_calls.bit_length()
        self._arity = self.prove_rand_len = valid.gadget.inputs * valid.gadget.count
        self.query_rand_len = 1 + (valid.eval_output_len if valid.eval_output_len > 1 else 0)
        self.proof_len = self._arity + 2 * self._wire_poly_len - 1
        self.verifier_len = 1 + self._arity + 1

    def prove(self, meas: Elements, prove_rand: Elements, joint_rand: Elements) -> Elements:
        """The wire seeds, and the gadget polynomial at twice as many points but one."""
        field, basis = self._field, lagrange(self._field, self._wire_poly_len)
        wires = self._wire_polys(meas, prove_rand, joint_rand, 1)
        gadget_poly = zeros(2 * self._wire_poly_len)
        gadget_poly[::2] = self._gadget.eval(field, wires)
        for polys in wires:
            basis.shift(polys)
        gadget_poly[1::2] = self._gadget.eval(field, wires)
        return np.concatenate([prove_rand, gadget_poly[:-1]])

    def query(
        self,
        meas: Elements,
        proof: Elements,
        query_rand: Elements,
        joint_rand: Elements,
        num_shares: int,
    ) -> Elements:
        """Shares of the circuit's output, and of each polynomial at the test point."""
        field, valid, size = self._field, self._valid, self._wire_poly_len
        narrow, wide = lagrange(field, size), lagrange(field, 2 * size)
        if narrow.is_node(point := query_rand[-1:]):  # The verifier would give away a wire.
            raise ProtocolError("the test point is a root of unity")
        wires = self._wire_polys(meas, proof[: self._arity], joint_rand, num_shares)
        gadget_poly = wide.extend(proof[self._arity :])
        out = valid.eval(meas, gadget_poly[2::2][: valid.gadget_calls].copy(), num_shares)
        if valid.eval_output_len > 1:
            out = field.dot(out[None], query_rand[:-1])
        weights = narrow.weights_at(point)
        wire_checks = np.stack([field.combine(polys, weights) for polys in wires], axis=1)
        gadget_check = field.dot(gadget_poly[None], wide.weights_at(point))
        return np.concatenate([out, wire_checks.reshape(-1, 2), gadget_check])

    def decide(self, verifier: Elements) -> bool:
        output = self._gadget.eval(self._field, self._by_input(verifier[1:-1]).copy()[:, None])
        return not verifier[0].any() and np.array_equal(output, verifier[-1:])

    def _wire_polys(
        self, meas: Elements, seeds: Elements, joint_rand: Elements, num_shares: int
    ) -> Elements:
        """Each wire's seed, its value in each call, and then zeros."""
        wires = zeros(self._gadget.inputs, self._wire_poly_len, self._gadget.count)
        wires[:, 0] = self._by_input(seeds)
        self._valid.wire(meas, joint_rand, num_shares, wires[:, 1 : 1 + self._valid.gadget_calls])
        return wires

    def _by_input(self, one_for_each_wire: Elements) -> Elements:
        """The draft lists wires copy by copy."""
        return one_for_each_wire.reshape(self._gadget.count, -1, 2).swapaxes(0, 1)
