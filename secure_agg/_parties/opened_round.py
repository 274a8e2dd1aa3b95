"""How a server opens a round and records its end, whatever carries the messages."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from secure_agg._records.server_record import ServerRecord
from secure_agg_crypto.errors import ProtocolError, TooFewClientsError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import ClientId
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.arrays import ArrayProgram
from secure_agg_crypto.rounds.client import announce
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening
from secure_agg_crypto.rounds.plan import RoundPlan, hash_of
from secure_agg_crypto.rounds.report import ReportBuilder, describe_partial
from secure_agg_crypto.rounds.revisions import Needs
from secure_agg_crypto.rounds.server import ServerSide
from secure_agg_crypto.rounds.steps import Program
from secure_agg_crypto.vectors.packing import Buffer

log = logging.getLogger("secure_agg")


class RoundName(NamedTuple):
    task: bytes
    round: int
    attempt: bytes


@dataclass(frozen=True, repr=False)
class RoundContent:
    """What a round computes: a sum of arrays, or a computation."""

    program: Program
    needs: Needs
    public: Sequence[Buffer]
    least_clients: int
    """The protocol must unmask no smaller sum."""
    max_corrupt: float
    """The protocol must withstand this share."""
    arrays: dict[str, Any] | None = None
    """The description of the terms."""
    computation: bytes = b""
    derived: bytes = b""
    agreed: bytes | None = None
    """See `Opening.agreed`."""

    @classmethod
    def of_arrays(cls, program: ArrayProgram) -> Self:
        limits = program.least_clients, program.max_corrupt
        return cls(program, program.needs, program.public, *limits, arrays=program.describe())


def plan_round(
    content: RoundContent,
    cohort: Cohort,
    protocol: Protocol,
    name: RoundName,
    *,
    require_all: bool,
    list_cohort: bool,
) -> tuple[RoundPlan, Opening]:
    """Settles the protocol and writes the opening. Any party gets the same from these arguments.

    Without `list_cohort`, members take the cohort to be all of the roster's clients.
    """
    least = len(cohort) if require_all else content.least_clients
    settled = cohort.settle(protocol, least, content.max_corrupt)
    listed = {"cohort": cohort.names} if list_cohort else {}
    announcement = announce(settled, content.arrays, content.needs, **listed)
    opening = Opening(*name, announcement, content.computation, content.public, content.agreed)
    return RoundPlan.opened(cohort, settled, opening, content.derived), opening


class OpenedRound:
    """The server's side of a planned round, with its entry in the record.

    The caller drives `side`, and does so inside `recording`.
    """

    def __init__(
        self,
        content: RoundContent,
        plan: RoundPlan,
        opening: Opening,
        keys: Keyring,
        record: ServerRecord,
        *,
        compute_first: bool = False,
        on_drop: Callable[[ClientId, str], None] | None = None,
    ) -> None:
        reporting = ReportBuilder(plan.cohort.names, time.perf_counter, on_drop=on_drop)
        self.side = ServerSide(
            plan, keys, content.program, reporting, opening=opening, compute_first=compute_first
        )
        self._record = record
        self._ended = False
        record.begin(plan, content.arrays or {"computation": hash_of([content.computation]).hex()})

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """If the round ends in this block, records how, and warns of a partial result."""
        try:
            yield
        except BaseException as failure:
            if not self._ended:
                self._ended = True
                self._record.failed(failure_of(failure))
            raise
        if (result := self.side.result) is not None and not self._ended:
            self._ended = True
            self._record.succeeded(result.report)
            if result.report.dropped:
                about = self.side.plan.title, describe_partial(result.report)
                log.warning("%s: %s", *about, extra={"about_result": True})


def failure_of(error: BaseException) -> str:
    """What members may know of why a round failed."""
    shareable = isinstance(error, ProtocolError | TooFewClientsError)
    return f"the round failed: {error}" if shareable else "the round failed at the server"
