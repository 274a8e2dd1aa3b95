"""The parts of a circuit that are not affine (the draft's "FLP Gadgets"). Both have degree 2.

A gadget takes all its calls at once. It is `count` copies of a subcircuit, and gets a matrix for
each of the subcircuit's `inputs`, with a row for each call and a column for each copy. In the
Lagrange basis, evaluating it on polynomials is the same as on their values.
"""

from dataclasses import dataclass
from typing import ClassVar

from secure_agg_crypto.prio3.field import Elements, Field


@dataclass(frozen=True)
class ParallelSum:
    """`ParallelSum(Mul(), count)`. With a count of 1 it is `Mul`."""

    count: int
    inputs: ClassVar[int] = 2

    def eval(self, field: Field, wires: Elements) -> Elements:
        return field.dot(wires[0], wires[1])


class BitCheck:
    """`PolyEval` of x**2 - x, which is zero for a bit."""

    count = inputs = 1

    def eval(self, field: Field, wires: Elements) -> Elements:
        return field.subtract(field.dot(wires[0], wires[0]), wires[0])


Gadget = ParallelSum | BitCheck
