"""What all parties of one protocol run must agree on."""

from dataclasses import dataclass
from functools import cached_property

from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.vectors.rings import Layout


@dataclass(frozen=True)
class Context:
    """One protocol run. Its `digest` goes into every message, derived key, signature and box."""

    protocol: str
    """The protocol's name, version and parameters."""
    clients: int
    layout: Layout
    roster: bytes
    task: bytes
    attempt: bytes
    round: int = 0
    run: int = 0
    """Counts the protocol runs of a round, from zero."""
    tensors: bytes = b""
    """A hash of the names, shapes, dtypes and bounds behind the layout."""
    computation: bytes = b""
    broadcast: bytes = b""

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
        )

    @property
    def round_id(self) -> str:
        """What is answered or released at most once, whatever the attempt or settings."""
        return f"{self.task.hex()}/{self.round}/{self.run}"
