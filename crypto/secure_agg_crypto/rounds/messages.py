"""What passes between the server and one member. A transport chooses the bytes for these.

Large parts are buffers that are passed on as they are, so nothing here copies a vector.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.vectors.packing import Buffer


@dataclass(frozen=True, repr=False)
class Opening:
    """The invitation to a round, from which a client derives its plan."""

    task: bytes
    round: int
    attempt: bytes
    announcement: Buffer
    """JSON: the protocol, and for arrays the terms."""
    computation: Buffer = b""
    public: Sequence[Buffer] = ()
    """The broadcast arrays, or a computation's unplaced arguments."""
    agreed: bytes | None = None
    """In a collection, whose parties each write their own opening: what stands for its hash."""

    @property
    def round_id(self) -> str:
        """What a client answers at most once, whatever the attempt or terms."""
        return f"{self.task.hex()}/{self.round}"


@dataclass(frozen=True, repr=False)
class Preview:
    """What a client needs of a step to start its protocol before the step's values arrive."""

    step: int
    secure: SumSpec
    broadcast_hash: bytes


@dataclass(frozen=True, repr=False, slots=True)
class StepValues:
    """Has a client compute its part in a step."""

    step: int
    broadcast: Buffer
    personal: Buffer


@dataclass(frozen=True, repr=False)
class ProtocolRun:
    protocol: Protocol
    context: Context
    cohort: Cohort | None = None


@dataclass(frozen=True, repr=False, slots=True)
class Request:
    """A client deals with the parts that are present in this order."""

    opening: Opening | None = None
    preview: Preview | None = None
    values: StepValues | None = None
    message: Message | None = None
    run: ProtocolRun | None = None
    """For the aggregator, which gets no opening."""


@dataclass(frozen=True, repr=False, slots=True)
class Reply:
    message: Message | None = None
    clear: Buffer = b""
    wiped: Sequence[str] = ()
    """The client's tensors that rounded to all zeros. Private: no transport carries it."""
