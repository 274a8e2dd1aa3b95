"""What all parties of one protocol run must agree on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.vectors.rings import Layout


class Claim(NamedTuple):
    """What the terms demand of a run of values in one segment."""

    segment: int
    start: int
    length: int
    largest: int
    """Each value is from 0 to this."""
    total: int | None = None
    """The most that they add up to."""


@dataclass(frozen=True)
class Context:
    """One protocol run. Its `digest` goes into every message, derived key, signature and box.

    A protocol's roles are given it as `context`.

    Args:
        protocol: The protocol's name, version and parameters.
        clients: The number of clients in the cohort.
        layout: The segments of the summed vector, each with a `ring` and a `length`.
        roster: The digest of the cohort.
        task: Identifies the task that the round belongs to.
        attempt: Tells this try at the round from any other.
        round: The round's number.
        run: Counts the protocol runs of a round, from zero.
        tensors: A hash of the names, shapes, dtypes and bounds behind the layout.
        computation: A hash of the terms or the computation, and of the public values.
        broadcast: A hash of what the server has broadcast.
        claims: For a protocol that `proves_inputs`, what each input must satisfy. Each has a
            `segment`, a `start` and a `length`, the `largest` value, and any `total`.

    Example:
        >>> import dataclasses
        >>> from secure_agg.protocols import Context
        >>> first = Context("chain/1", 3, layout=(), roster=b"r", task=b"t", attempt=b"1")
        >>> retry = dataclasses.replace(first, attempt=b"2")
        >>> retry.digest == first.digest, retry.round_id == first.round_id
        (False, True)
    """

    protocol: str
    clients: int
    layout: Layout
    roster: bytes
    task: bytes
    attempt: bytes
    round: int = 0
    run: int = 0
    tensors: bytes = b""
    computation: bytes = b""
    broadcast: bytes = b""
    claims: tuple[Claim, ...] = ()

    @cached_property
    def digest(self) -> bytes:
        rings = [n for s in self.layout for n in (s.ring.modulus, s.length, s.largest)]
        return digest(
            Label.CONTEXT,
            self.protocol,
            self.task,
            self.round,
            self.run,
            self.attempt,
            self.roster,
            self.clients,
            self.tensors,
            self.computation,
            self.broadcast,
            *rings,
            *(str(tuple(claim)) for claim in self.claims),
        )

    @property
    def round_id(self) -> str:
        """What is answered or released at most once, whatever the attempt or settings."""
        return f"{self.task.hex()}/{self.round}/{self.run}"
