"""The server's side of a round. Its caller owns the loop, the transport and the clock.

The caller calls `advance`, sends `request(party)` to each party in `waiting`, hands the replies to
`receive`, and repeats until there is a `result`. The aggregator's requests come from
`consultations`, at the start of a stage and after each client's reply. A client that has not
answered when the caller advances has dropped, for good.

A round runs on one of two schedules:

| Schedule | Exchanges | Suits |
|---|---|---|
| Compute first | The opening, each step's values, then the protocol's stages | Standing links: no secret is made until the clients' work is done |
| Compute at upload | The protocol's stages alone. The opening and a preview ride with the first, the values with the upload | Few exchanges, and clients that hold no input between them |
"""  # noqa: E501

import collections
import itertools
from collections.abc import Generator, Iterable, Iterator

from secure_agg_crypto.errors import InputError, ProtocolError, SecureAggError, TooFewClientsError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.roles import ServerRole
from secure_agg_crypto.rounds import accuracy
from secure_agg_crypto.rounds.messages import (
    Opening,
    Preview,
    ProtocolRun,
    Reply,
    Request,
    StepValues,
)
from secure_agg_crypto.rounds.plan import RoundPlan, chain, hash_of
from secure_agg_crypto.rounds.report import ReportBuilder, Result
from secure_agg_crypto.rounds.steps import Finished, Program, Reject, Step, Summed, SumSpec

_MAX_CLEAR_BYTES = 2**31
_REASONS_SHOWN = 5


class ServerSide:
    """`request` may be called from several threads at once, and the other methods from one.

    Args:
        opening: None if the clients have the plan already.
        reject: What the program does with an unusable value. By default its client drops.
    """

    def __init__(
        self,
        plan: RoundPlan,
        keys: Keyring,
        program: Program,
        reporting: ReportBuilder,
        *,
        opening: Opening | None = None,
        compute_first: bool = False,
        reject: Reject | None = None,
    ) -> None:
        self.plan = plan
        self.program = program
        """The caller may put another in its place until the join stage closes."""
        self.reporting = reporting
        self.stage = ""
        self.waiting: set[int] = set()
        self.step = Step(False, None)
        self.result: Result | None = None
        self._wiped: dict[str, None] = {}
        self._keys = keys
        self._opening = opening
        self._compute_first = compute_first
        self._present = set(range(len(plan.cohort)))
        self._joined: set[int] = set()
        self._previewed: set[int] = set()
        self._index = -1
        self._broadcasts = b""
        self._role: ServerRole | None = None
        self._follow_up: Message | None = None
        self._queued: collections.deque[tuple[int, Message]] = collections.deque()
        """Replies that wait while the aggregator deals with an earlier one."""
        self._aggregator_replies = 0
        self._stages = self._run(reject or self.drop)
        self._ended = False

    @property
    def max_payload(self) -> int:
        """The most bytes that a reply in this stage carries beside its header."""
        clear = _MAX_CLEAR_BYTES if self.step.take and self._sends_values else 0
        run = self._protocol_run if self._role else None
        return clear + (run.protocol.max_payload(run.context) if run else 0)

    def advance(self) -> None:
        """Closes the stage, and opens the next or finishes. A failure is permanent."""
        self._check_running()
        self._ended = True
        if AGGREGATOR in self.waiting:
            raise ProtocolError(f"the aggregator did not answer in the {self.stage} stage")
        for client in sorted(self.waiting):
            self.drop(client, f"it did not answer ({self.stage} stage)")
        try:
            next(self._stages, None)
        except SecureAggError as error:
            if isinstance(error, TooFewClientsError):
                for client, reason in itertools.islice(
                    self.reporting.reasons.items(), _REASONS_SHOWN
                ):
                    error.add_note(f"client {self.reporting.name(client)}: {reason}")
            error.named(self.plan.cohort.name_of)
            raise
        self._ended = self.result is not None

    def request(self, party: int) -> Request:
        message = None
        if self._role is not None:
            with self.reporting.timing(self.stage):
                follow_up = self._follow_up if party == AGGREGATOR else None
                message = follow_up or self._role.request(party)
            self.reporting.passed(self.stage, SERVER, party, message)
        if party == AGGREGATOR:
            return Request(message=message, run=self._protocol_run)
        values = None
        if self._sends_values:
            personal = self.step.personal(party) if self.step.personal else b""
            values = StepValues(self._index, self.step.broadcast, personal)
        starting = message is not None and not self._compute_first and party not in self._previewed
        opening = None if party in self._joined else self._opening
        return Request(opening, self._preview if starting else None, values, message)

    def consultations(self) -> Iterator[Request]:
        """Yields the aggregator's requests, the next once `receive` has the reply to the last.

        It stops when the aggregator owes nothing, or when a request is left unanswered.
        """
        asked_after = None
        while AGGREGATOR in self.waiting and asked_after != self._aggregator_replies:
            asked_after = self._aggregator_replies
            yield self.request(AGGREGATOR)

    def receive(self, party: int, reply: Reply) -> None:
        """A client's wrong reply drops that client. The aggregator's ends the round."""
        self._check_running()
        if party not in self.waiting:
            return
        self.waiting.remove(party)
        if party == AGGREGATOR:
            self._aggregator_replies += 1
        else:
            self._joined.add(party)
            self._previewed.add(party)
            self._wiped |= dict.fromkeys(reply.wiped)
            if self._sends_values and not self._take_clear(party, reply):
                return
        if self._role is not None:
            message = reply.message or Message(b"")
            masked = self.stage == "upload" and self.plan.protocol.uploads_masked_vector
            layout = self._role.context.layout if masked and party != AGGREGATOR else None
            self.reporting.passed(self.stage, party, SERVER, message, layout)
            (self._queued.appendleft if party == AGGREGATOR else self._queued.append)(
                (party, message)
            )
            while self._queued and AGGREGATOR not in self.waiting:
                self._deliver(self._role, *self._queued.popleft())

    def drop(self, client: int, reason: str) -> None:
        self.waiting.discard(client)
        if client in self._present:
            self._present.remove(client)
            self.reporting.dropped(client, reason)

    @property
    def _sends_values(self) -> bool:
        if self._role is None:
            return self._index >= 0
        return self.stage == "upload" and not self._compute_first

    def _check_running(self) -> None:
        if self._ended:
            raise ProtocolError("the server has ended this round")

    def _take_clear(self, client: int, reply: Reply) -> bool:
        self.reporting.charge(self.stage, client, sent=len(reply.clear))
        try:
            if self.step.take:
                self.step.take(client, reply.clear)
        except InputError as error:
            self.drop(client, f"it sent a bad value: {error}")
            return False
        return True

    def _deliver(self, role: ServerRole, sender: int, message: Message) -> None:
        self._follow_up = None
        try:
            with self.reporting.timing(self.stage):
                self._follow_up = role.receive(sender, message)
        except ProtocolError as error:
            if sender == AGGREGATOR:  # For a client the role has noted why, and goes on.
                self._ended = True
                raise error.named(self.plan.cohort.name_of) from None
        if self._follow_up is not None:
            self.waiting.add(AGGREGATOR)

    def _run(self, reject: Reject) -> Generator[None, None, None]:
        """Pauses whenever a stage is open."""
        program = self.program
        steps = program(reject)
        step = _next_step(steps, None)  # A program that cannot start, or has no step, asks nobody.
        if self._compute_first and isinstance(step, Step):
            if step.secure is not None:  # What the protocol refuses, nobody need compute.
                self.plan.context(0, step.secure, b"")
            yield from self._ask_everyone("join", "to join")
            if self.program is not program:
                steps = self.program(reject)
                step = _next_step(steps, None)
        while isinstance(step, Step):
            step = _next_step(steps, (yield from self._run_step(step)))
        self.result = Result(step.value, self.reporting.report(step.decoded), _labels=step.labels)
        accuracy.warn_of_result(step.decoded, list(self._wiped))

    def _run_step(self, step: Step) -> Generator[None, None, Summed]:
        self.step, self._index = step, self._index + 1
        self.reporting.disclosed |= step.take is not None
        broadcast_hash = hash_of([step.broadcast])
        self._broadcasts = chain(self._broadcasts, broadcast_hash)
        if self._compute_first:
            yield from self._ask_everyone("compute", "after computing")
        elif step.secure is None:
            yield from self._ask_everyone("plain", "to answer")
        summed = Summed([], tuple(sorted(self._present)))
        if step.secure is not None:
            self._preview = Preview(self._index, step.secure, broadcast_hash)
            summed = yield from self._run_protocol(step.secure)
            self._present.intersection_update(summed.included)
        if step.aggregates:
            self.reporting.aggregations.append(summed.included)
        return summed

    def _ask_everyone(self, stage: str, where: str) -> Generator[None, None, None]:
        self._open(stage, self._present)
        yield
        total = len(self.plan.cohort)
        least = self.plan.protocol.min_clients if self._compute_first else min(total, 1)
        if len(self._present) < least:
            raise TooFewClientsError(len(self._present), least, total, where)

    def _run_protocol(self, secure: SumSpec) -> Generator[None, None, Summed]:
        context = self.plan.context(self._index, secure, self._broadcasts)
        self._protocol_run = ProtocolRun(self.plan.protocol, context, self.plan.cohort)
        role = self._role = self.plan.protocol.server(context, self._keys)
        self._previewed = set()
        self.reporting.protocol_runs += 1
        while True:
            for client, refusal in role.refusals.items():
                fault = role.faults.get(client)
                self.drop(client, str(fault.named(self.plan.cohort.name_of)) if fault else refusal)
            closing, start = role.stage, self.reporting.clock()
            role.advance()
            self.reporting.charge(closing or role.stage, SERVER, self.reporting.clock() - start)
            if role.total is not None:
                self._role = None
                return Summed(role.total, role.included, context.digest)
            self._open(role.stage, role.waiting)
            yield

    def _open(self, stage: str, parties: Iterable[int]) -> None:
        self.stage = stage
        self.waiting = {party for party in parties if party in self._present or party == AGGREGATOR}
        self.reporting.asked = len(self.waiting)


def _next_step(steps: Generator[Step, Summed, Finished], summed: Summed | None) -> Step | Finished:
    try:
        return steps.send(summed) if summed else next(steps)
    except StopIteration as end:
        finished: Finished = end.value
        return finished
