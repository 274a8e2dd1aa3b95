"""Carries rounds between a client's driver and its link to the server."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

from secure_agg._grpc import old_releases, packets
from secure_agg._grpc.dialer import Dialer, ServerFailedError, ServerGone
from secure_agg._grpc.packets import Packet
from secure_agg._parties.client_driver import ClientDriver, ClientSetup
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.checks import quoted, reading
from secure_agg_crypto.errors import InputError, PrivateRefusalError, ProtocolError
from secure_agg_crypto.parties import ClientSet
from secure_agg_crypto.rounds.arrays import ArrayWork
from secure_agg_crypto.rounds.broadcasts import read_result
from secure_agg_crypto.rounds.client import Accept
from secure_agg_crypto.rounds.messages import Reply
from secure_agg_crypto.rounds.plan import RoundPlan, read_json
from secure_agg_crypto.rounds.steps import SitOutError, Workload
from secure_agg_crypto.structure.labelling import HasLabels, Labelled
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.vectors import scratch

_MAX_REPLAYS = 3
"""How often a round may start over. Each time runs the callback again."""
log = logging.getLogger("secure_agg")


@dataclasses.dataclass(frozen=True)
class Outcome(HasLabels):
    """The server's word on one round that a client was invited to."""

    round: int
    included: bool
    reason: str
    """Why the client is not in the result, if it is not."""
    contributors: tuple[str, ...] | None = dataclasses.field(default=None, compare=False)
    """The clients in the result, if this one is among them and the server says."""
    value: Any = dataclasses.field(default=None, compare=False, repr=False)
    """The result, if the server shares it."""
    clipped: int = dataclasses.field(default=0, compare=False)
    """How many of this client's own floats were clipped."""
    _labels: dataclasses.InitVar[Labelled | None] = dataclasses.field(default=None, kw_only=True)


class _Round(ClientDriver[Workload]):
    """The driver, with what the link must remember of its round."""

    sits_out = False
    replays: int = 0
    like: Structure | None = None


class ClientLoop:
    """Outlasts each `run`, since the opening of the next round may be what ends one."""

    def __init__(self, setup: ClientSetup, max_skips: int = 0, *, stay: bool = False) -> None:
        self._stay = stay
        self._max_skips, self._skips = max_skips, 0
        self._setup = setup
        self._round: _Round | None = None
        self._deferred: Packet | None = None
        self.last_cohort: list[str] = []
        """The clients that were invited to the round of the latest outcome."""

    @scratch.keeping()
    def run(
        self, dialer: Dialer, record: RoundRecord, accept: Accept[Workload], rounds: int | None
    ) -> list[Outcome]:
        self._dialer, self._record = dialer, record
        outcomes: list[Outcome] = []
        while len(outcomes) != rounds:
            try:
                packet, self._deferred = self._deferred or dialer.receive(), None
            except ProtocolError as error:
                if self._round is not None and isinstance(error, ServerFailedError):
                    outcome = _cut_short(self._round.plan, "the server failed")
                    outcomes.append(self._finish(self._round, outcome))
                error.outcomes = outcomes  # type: ignore[attr-defined]
                raise
            if self._round is None:
                if packet is None:
                    break
                if isinstance(packet, Packet):
                    self._open(packet, accept)
            elif isinstance(packet, Packet) and _opens(packet, self._round.plan):
                self._reopen(self._round, packet, accept)
            elif ended := self._continue(self._round, packet):
                outcomes.append(self._finish(self._round, ended))
            del packet
        return outcomes

    def _finish(self, current: _Round, outcome: Outcome) -> Outcome:
        log.info("round %d: %s", outcome.round, outcome.reason or "included")
        self._round, self.last_cohort = None, list(map(str, current.plan.cohort.names))
        current.close(_summary(outcome), outcome.contributors)
        return dataclasses.replace(outcome, clipped=current.consent.clipped)

    def _reopen(self, current: _Round, packet: Packet, accept: Accept[Workload]) -> None:
        """A round can start over until something has left, or the client has sat it out."""
        if current.claimed or current.sits_out or current.replays == _MAX_REPLAYS:
            current.sits_out = True
            self._decline(packet, "it has already answered this round")
        else:
            current.close("opened again by the server")
            self._round = None
            self._open(packet, accept, current.replays + 1)

    def _open(self, packet: Packet, accept: Accept[Workload], replays: int = 0) -> None:
        if packet.kind != "opening":
            if packet.frame.ticket:
                reason = "it restarted, and waits for the next round"
                self._dialer.reply(packet, Packet.of(declined=reason, restarted=True))
            return
        opening = packets.to_opening(packet)
        if self._record.has_answered(opening.round_id):
            log.warning("refused round %d, which this client has already answered", opening.round)
            self._decline(packet, "it has already answered this round")
            return
        with self._staying_after_refusal(opening.round), self._leaving_on_failure(packet):
            current = self._round = _Round(self._setup, opening, accept, self._record)
            current.side.streams = True
            current.replays, workload = replays, current.workload
            current.like = workload.terms.like if isinstance(workload, ArrayWork) else None
            try:
                current.agree()
            except (InputError, PrivateRefusalError) as error:
                if self._skip(current, packet, error):
                    return
                raise
            log.info("round %d: taking part", opening.round)
            self._dialer.reply(packet, packets.of_reply(Reply()))

    def _continue(self, current: _Round, packet: Packet | ServerGone | None) -> Outcome | None:
        if isinstance(packet, ServerGone):
            return _cut_short(current.plan, packet.reason)
        if packet is None or packet.kind == "opening":
            self._deferred = packet
            return Outcome(
                current.plan.round, False, "the round ended with no word from the server"
            )
        if packet.kind in ("closing", "result"):
            return _read_closing(current.plan, packet, current.like)
        with self._leaving_on_failure(packet):
            try:
                self._answer(current, packet)
            except SitOutError:
                current.sits_out = True
                self._decline(packet, "it sat this round out")
        return None

    def _answer(self, current: _Round, packet: Packet) -> None:
        if current.sits_out:
            raise SitOutError
        with current.consent.recording_refusals():
            request = packets.to_request(packet)
            old_releases.follow_precision(packet, current.workload, len(current.plan.cohort))
        try:
            reply = current.answer(request)
        except SitOutError:
            raise
        except Exception as error:
            if packet.kind == "step" and self._skip(current, packet, error):
                return
            raise
        self._dialer.reply(packet, packets.of_reply(reply))

    def _skip(self, current: _Round, request: Packet, error: Exception) -> bool:
        """Sits the round out, if the failure is this client's own and the budget allows."""
        if _blames_server(error) or self._skips == self._max_skips:
            return False
        self._skips += 1
        current.sits_out = True
        log.warning(
            "round %d: sitting out (skip %d of %d) after %s: %s",
            *(current.plan.round, self._skips, self._max_skips),
            *(type(error).__name__, quoted(str(error))),
        )
        self._dialer.reply(request, packets.refusal(error))
        return True

    @contextlib.contextmanager
    def _staying_after_refusal(self, number: int) -> Iterator[None]:
        """An opening is judged without the input, so any number of refusals tell nothing of it."""
        try:
            yield
        except ProtocolError as error:
            if not (self._stay and _blames_server(error)):
                raise
            log.warning("refused round %d, and staying for the next: %s", number, error)

    @contextlib.contextmanager
    def _leaving_on_failure(self, request: Packet) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._round = None
            # An input that is found unfit at the opening can be mended in time.
            returning = request.kind == "opening" and isinstance(error, InputError)
            self._dialer.reply(request, packets.refusal(error, returning=returning))
            raise

    def _decline(self, request: Packet, reason: str) -> None:
        self._dialer.reply(request, Packet.of(declined=reason))


def _blames_server(error: Exception) -> bool:
    return isinstance(error, ProtocolError) and not isinstance(error, PrivateRefusalError)


def _opens(packet: Packet, plan: RoundPlan) -> bool:
    if packet.kind != "opening":
        return False
    opening = packets.to_opening(packet)
    return (opening.round_id, opening.attempt) == (plan.round_id, plan.attempt)


def _cut_short(plan: RoundPlan, cause: str) -> Outcome:
    return Outcome(plan.round, False, f"{cause} in the middle of the round")


def _read_closing(plan: RoundPlan, packet: Packet, like: Structure | None) -> Outcome | None:
    closing = getattr(packet.frame, packet.kind)
    if closing.attempt != plan.attempt:
        return None
    contributors = value = labelled = None
    if closing.contributors:
        found = ClientSet(closing.contributors, len(plan.cohort))
        contributors = tuple(str(x) for i, x in enumerate(plan.cohort.names) if i in found)
    if packet.kind == "result":
        with reading("the server's result"):
            value, labelled = read_result(read_json(packet.buffers[0]), packet.buffers[1], like)
    reason = quoted(closing.reason)
    return Outcome(plan.round, closing.included, reason, contributors, value, _labels=labelled)


def _summary(outcome: Outcome) -> str:
    return "included" if outcome.included else f"not included: {outcome.reason}"
