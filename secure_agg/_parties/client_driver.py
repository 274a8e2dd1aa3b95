"""A client's part in one round, whatever carries the messages.

    driver = ClientDriver(setup, opening, accept, record)  # The plan and the keys. Checks floors.
    driver.agree()                                         # The policy, the name and the budget.
    reply = driver.answer(request)                         # Once for each request.
    driver.close("included")

No reply with anything in it is returned before the round is claimed in the record, so not even a
crash lets a round be answered twice. Each refusal goes on record. After one, the caller must ask
nothing more. The opening need not come from a server: the same checks hold for any.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from secure_agg._parties.consent import MemberConsent, RoundConsent, recording_bad_opening
from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.identities import Identity
from secure_agg_crypto.primitives.randomness import Ratchet
from secure_agg_crypto.rounds.accuracy import warn_of_input
from secure_agg_crypto.rounds.client import Accept, ClientSide, W, read_opening
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening, Reply, Request
from secure_agg_crypto.rounds.plan import hash_of
from secure_agg_crypto.rounds.steps import SumSpec


@dataclass(frozen=True, repr=False)
class ClientSetup:
    """What a client brings to each of its rounds."""

    name: str
    identity: Identity | None
    """None without a roster."""
    consent: MemberConsent
    cohort_of: Callable[[Any], Cohort]
    """Reads the round's clients from its announcement."""


class ClientDriver(Generic[W]):
    """Drives one round. `record` is None for a client that keeps none."""

    def __init__(
        self,
        setup: ClientSetup,
        opening: Opening,
        accept: Accept[W],
        record: RoundRecord | None,
        random: Ratchet | None = None,
    ) -> None:
        entries = Entries(record) if record else None
        with recording_bad_opening(entries, opening.round_id):
            self.plan, self.workload = read_opening(opening, setup.cohort_of, accept)
            number = self.plan.cohort.number_of(setup.name)
        keys = self.plan.cohort.keyring(number, setup.identity, random)
        self.consent = RoundConsent(setup.consent, self.plan, self.workload, entries)
        self.side = ClientSide(self.plan, keys, self.workload, self.consent)
        self.claimed = False
        self.name, self._record = setup.name, record
        self._computation = hash_of([opening.computation])
        self._agreed = False

    def agree(self) -> None:
        """Raises unless the client consents to the opening. No callback has run yet."""
        with self.consent.recording_refusals():
            self.consent.open(self._computation)
        self._agreed = True

    def resume(self, saved: Any, secure: SumSpec) -> None:
        """Goes on from what `side.save` gave. Its first answer has claimed the round."""
        self.side.resume(saved, secure)
        self.claimed = True

    def attach(self, record: RoundRecord | None) -> None:
        """For a client that opens its record anew for each message."""
        self._record = record
        self.consent.attach(Entries(record) if record else None)

    def claim(self) -> bool:
        """Takes the round for this driver. False if the record shows that another has it."""
        if not self.claimed:
            self.claimed = self._record is None or self._record.claim(self.plan.round_id)
        return self.claimed

    def answer(self, request: Request) -> Reply:
        """Returns a reply that may leave. Raises `SitOutError` if the client gives nothing."""
        with self._answering():
            reply = self.side.answer(request)
            warn_of_input(self.name, reply.wiped)
            if (reply.message or len(reply.clear)) and not self.claim():
                raise ProtocolError("another process has answered this round with this key")
            if len(reply.clear):
                self.consent.uploading()
        return reply

    def retrace(self, request: Request, secure: SumSpec) -> Reply:
        """Moves past a request whose answer is on record. See `ClientSide.retrace`."""
        with self._answering():
            return self.side.retrace(request, secure)

    def close(self, outcome: str, contributors: Sequence[str] | None = None) -> None:
        """Records how the round ended."""
        self.consent.close(outcome, contributors)

    def _answering(self) -> contextlib.AbstractContextManager[None]:
        if not self._agreed:
            raise ProtocolError("this client has not agreed to the round")
        return self.consent.recording_refusals()
