"""How a server and its clients see each other, in one process or across machines.

A round is a list of steps. In each the server may send every client some bytes, and each client
may answer with bytes in the clear, with a vector for a secure sum, or with both.
"""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from secure_agg_crypto.encoding.codec import Encoding, RefusalBounds
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.rounds.report import Meter
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Layout, Vector


@dataclass(frozen=True)
class SumSpec:
    """The agreed form of a step's secure sum."""

    layout: Layout
    tensors: bytes
    refusal_bounds: tuple[RefusalBounds, ...]

    @classmethod
    def of(cls, *parts: Encoding) -> Self:
        layout = tuple(segment for part in parts for segment in part.layout)
        tensors = digest(Label.CONTENT, *(part.digest for part in parts))
        return cls(layout, tensors, tuple(part.refusal_bounds for part in parts))


@dataclass(frozen=True)
class Step:
    index: int
    aggregates: bool
    """Whether the step is a stage of aggregation, and so fixes a set of survivors."""
    secure: SumSpec | None
    broadcast: bytes = b""
    personal: Callable[[int], bytes] | None = None
    take: Callable[[int, Buffer], None] | None = None
    """Receives a client's bytes in the clear. `InputError` drops that client."""


@dataclass(frozen=True, repr=False)
class Contribution:
    clear: bytes
    secure: SumSpec | None
    vector: Vector


class Workload(abc.ABC):
    """What some clients compute."""

    @abc.abstractmethod
    def step(self, client: int, index: int, broadcast: Buffer, personal: Buffer) -> Contribution:
        """Does a client's part in one step. Different clients may be in it at the same time."""

    def shard(self, clients: Sequence[int]) -> Self:
        """The same workload without other clients' data, to send to another process."""
        return self


class Cohort(abc.ABC):
    """The clients of one round. One that drops stays dropped."""

    meter: Meter

    @abc.abstractmethod
    def step(self, step: Step) -> tuple[Vector, tuple[int, ...]]:
        """Returns the secure sum, empty if the step has none, and the clients that took part."""

    @abc.abstractmethod
    def reject(self, client: int, reason: str) -> None:
        """Deals with a client whose value in the clear turned out to be unusable."""
