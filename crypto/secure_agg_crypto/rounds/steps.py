"""What a round is made of, whether it sums arrays or runs a computation.

A round is a list of steps. In each the server may send every client some bytes, and each client
may answer with bytes in the clear, with a vector for a secure sum, or with both.
"""

import abc
import types
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from secure_agg_crypto.encoding.codec import Decoded, Encoded, Encoding, RefusalBounds, Unprovable
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.privacy.accounting import Noise
from secure_agg_crypto.protocols.context import Claim
from secure_agg_crypto.rounds.revisions import Needs
from secure_agg_crypto.structure.labelling import Labelled
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Layout, Vector


@dataclass(frozen=True)
class SumSpec:
    """The agreed form of a step's secure sum."""

    layout: Layout
    tensors: bytes
    """A hash of the names, shapes, dtypes and rules behind the layout."""
    refusal_bounds: tuple[RefusalBounds, ...] = ()
    least_clip: float | None = None
    noises: tuple[Noise, ...] = ()
    exact: bool = True
    """Whether any of it is released without noise."""
    encodings: tuple[Encoding, ...] = field(default=(), compare=False, repr=False)

    def claims(self, protocol: str) -> tuple[Claim, ...]:
        """Raises unless a proof can show that an input keeps to the terms."""
        claims, segments = list[Claim](), 0
        for part in self.encodings:
            if isinstance(part.claims, Unprovable):
                raise InputError(f"the {protocol} protocol cannot prove ", *part.claims.reason)
            claims += (x._replace(segment=x.segment + segments) for x in part.claims)
            segments += len(part.layout)
        return tuple(claims)

    @classmethod
    def of(cls, *parts: Encoding) -> Self:
        layout = tuple(segment for part in parts for segment in part.layout)
        tensors = digest(Label.CONTENT, *(part.digest for part in parts))
        clip = min((x.least_clip for x in parts if x.least_clip is not None), default=None)
        noises = tuple(noise for part in parts for noise in part.noises)
        exact = any(part.layout and not part.noises for part in parts)
        bounds = tuple(part.refusal_bounds for part in parts)
        return cls(layout, tensors, bounds, clip, noises, exact, parts)


@dataclass(frozen=True)
class Step:
    """The server's side of one step."""

    aggregates: bool
    """Whether the step aggregates, and so fixes a set of survivors."""
    secure: SumSpec | None
    broadcast: Buffer = b""
    personal: Callable[[int], bytes] | None = None
    take: Callable[[int, Buffer], None] | None = None
    """Receives a client's bytes in the clear. `InputError` drops that client."""


class Summed(NamedTuple):
    total: Vector
    """Empty if the step has no secure sum."""
    included: tuple[int, ...]
    context: bytes = b""


class Finished(NamedTuple):
    value: Any
    decoded: Sequence[Decoded]
    """Each secure sum, for the report."""
    labels: Labelled | None = None
    """Makes the value with its pandas labels, if it has any."""


Reject = Callable[[int, str], None]
"""Deals with a client whose value in the clear turned out to be unusable."""
Program = Callable[[Reject], Generator[Step, Summed, Finished]]
"""What the server computes. It yields each step, and is sent what came of it."""


@dataclass(frozen=True, repr=False)
class Contribution:
    clear: bytes
    secure: SumSpec | None
    vector: Encoded
    inputs: Sequence[Array] = ()
    """The arrays behind the vector."""


class SitOutError(Exception):
    """The client gives nothing in this round, and is ready for the next."""


RandomnessFor = Callable[[SumSpec], Randomness]
"""A client's randomness for encoding its part in a sum."""


class Workload(abc.ABC):
    """What clients compute."""

    steps: int
    discloses = False
    """Whether clients send anything in the clear."""
    has_fixed_bounds = False
    """Whether it is an approved computation to which the server can pass no bound."""
    least_clip: float | None = None
    """The lowest bound at which any step clips, so that a client can refuse before it computes."""
    derived: bytes = b""
    """A hash of the values that every party must have computed alike, for the context."""
    needs: Needs = types.MappingProxyType({})
    """What an older server would do otherwise than these clients."""

    @abc.abstractmethod
    def step(
        self,
        client: int,
        index: int,
        broadcast: Buffer,
        personal: Buffer,
        randomness: RandomnessFor,
    ) -> Contribution:
        """Does a client's part in one step. Different clients may be in it at the same time."""

    def shard(self, clients: Sequence[int]) -> Self:
        """The same workload without other clients' data, to send to another process."""
        return self
