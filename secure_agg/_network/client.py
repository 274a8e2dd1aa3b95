"""A client of rounds between machines."""

import asyncio
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any

from secure_agg._network import packets
from secure_agg._network.approval import Approval
from secure_agg._network.member import Member
from secure_agg._network.packets import Packet
from secure_agg._network.record import RoundRecord
from secure_agg._network.threads import in_thread
from secure_agg_crypto.checks import check_integer, quoted
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.rounds.accuracy import warn_of_input
from secure_agg_crypto.rounds.arrays import CallbackWork
from secure_agg_crypto.rounds.client import Accept, ClientSide, read_opening
from secure_agg_crypto.rounds.messages import Reply
from secure_agg_crypto.rounds.plan import Cohort
from secure_agg_crypto.rounds.policy import DEFAULT_BOUND_SETS, BoundBudget
from secure_agg_crypto.rounds.steps import Workload

log = logging.getLogger("secure_agg")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The server's word on one round that a client took part in."""

    round: int
    included: bool
    reason: str
    """Why the client is not in the result, if it is not."""


class Client(Member):
    """Dials the server and takes part in its rounds, on one connection.

    A failed check of the server, or an input that does not fit, raises and closes the client.
    Missing a deadline does neither: the client is in the next round again.
    """

    _placement = "clients"

    def __init__(
        self,
        roster: StrPath,
        key: StrPath,
        connect: str,
        *,
        state: StrPath | None = None,
        timeout: float | None = None,
        passphrase: str | None = None,
        max_bound_sets: int = DEFAULT_BOUND_SETS,
    ) -> None:
        """The other arguments are those of `Aggregator`.

        Args:
            max_bound_sets: How many different sets of bounds the server may test values against.
        """
        self._budget = BoundBudget(
            check_integer("max_bound_sets", max_bound_sets, least=1, most=2**63)
        )
        self._round: ClientSide | None = None
        self._deferred: Packet | None = None
        super().__init__(roster, key, connect, state=state, timeout=timeout, passphrase=passphrase)

    def run(self, callback: Callable[[Any], Any], *, rounds: int | None = None) -> list[Outcome]:
        """Answers `Server.sum` and `Server.mean`, for so many rounds or until the server closes.

        `callback` gets the round's broadcast or None, and returns a value or a `Weighted`.
        """
        if not callable(callback):
            raise InputError("run takes a function from the broadcast to this client's value")
        return self._take_part(functools.partial(CallbackWork, callback), rounds)

    def run_computations(
        self,
        data: Any,
        approved: Iterable[str] | str,
        *,
        rounds: int | None = None,
        allow_disclosure: bool = False,
        allow_unsafe_ops: bool = False,
    ) -> list[Outcome]:
        """Answers `Server.run`, for so many rounds or until the server closes.

        Args:
            data: This client's value for the client-placed parameter, or a tuple if there are
                several, or a function that loads it for each round.
            approved: The digests of the computations that may run.
            rounds: The most rounds to take part in.
            allow_disclosure: Warning: lets a computation send this client's values in the clear,
                as plain aggregates, select keys, shapes or client-placed results. With select,
                a lying server can also give each client a model of its own.
            allow_unsafe_ops: Warning: lets graphs read and write this machine's files.
        """
        switches = allow_disclosure, allow_unsafe_ops
        return self._take_part(Approval(self._keys.party, data, approved, *switches), rounds)

    async def run_async(self, callback: Callable[[Any], Any], **options: Any) -> list[Outcome]:
        """`run` for asyncio, with a plain or an async callback. Cancelling it closes the client."""
        loop = asyncio.get_running_loop()
        awaited: list[Any] = []

        def call(broadcast: Any) -> Any:
            value = callback(broadcast)
            if not inspect.iscoroutine(value):
                return value
            awaited[:] = [asyncio.run_coroutine_threadsafe(value, loop)]
            return awaited[0].result()

        def stop() -> None:
            self.close()
            for future in awaited:
                future.cancel()

        return await in_thread(functools.partial(self.run, call, **options), stop)

    async def run_computations_async(
        self, data: Any, approved: Iterable[str] | str, **options: Any
    ) -> list[Outcome]:
        work = functools.partial(self.run_computations, data, approved, **options)
        return await in_thread(work, self.close)

    def _take_part(self, accept: Accept[Workload], rounds: int | None) -> list[Outcome]:
        rounds = None if rounds is None else check_integer("rounds", rounds, least=1, most=2**63)
        outcomes: list[Outcome] = []
        with self._session() as record:
            while len(outcomes) != rounds:
                packet, self._deferred = self._deferred or self._dialer.receive(self._lost), None
                if self._round is None:
                    if packet is None:
                        break
                    self._open(packet, accept, record)
                elif outcome := self._continue(self._round, packet):
                    log.info("round %d: %s", outcome.round, outcome.reason or "included")
                    outcomes.append(outcome)
                    self._round = None
                del packet
        return outcomes

    def _open(self, packet: Packet, accept: Accept[Workload], record: RoundRecord) -> None:
        if packet.kind == "opening":
            opening = packet.frame.opening
            # On disk before any answer, so that not even a crash lets a round be answered twice.
            if record.claim(f"{opening.task.hex()}/{opening.round}"):
                self._answer(packet, functools.partial(self._join, accept))
                return
            log.warning("refused round %d, which this client has already answered", opening.round)
            self._decline(packet, ProtocolError("it has already answered this round"))
        elif packet.frame.ticket:
            self._decline(packet, ProtocolError("it restarted, and waits for the next round"))

    def _join(self, accept: Accept[Workload], opening: Packet) -> Packet:
        cohort = Cohort.of_roster(self._roster)
        plan, workload = read_opening(packets.to_opening(opening), lambda _: cohort, accept)
        self._round = ClientSide(plan, self._keys, workload, self._budget.spend)
        log.info("round %d: taking part", self._round.plan.round)
        return packets.of_reply(Reply())

    def _continue(self, current: ClientSide, packet: Packet | None) -> Outcome | None:
        number = current.plan.round
        if packet is None or packet.kind == "opening":
            self._deferred = packet
            return Outcome(number, False, "the round ended with no word from the server")
        if packet.kind != "closing":
            self._answer(packet, functools.partial(self._reply, current))
        elif (closing := packet.frame.closing).attempt == current.plan.attempt:
            return Outcome(number, closing.included, quoted(closing.reason))
        return None

    def _reply(self, current: ClientSide, request: Packet) -> Packet:
        reply = current.answer(packets.to_request(request))
        warn_of_input(current.plan.cohort.name_of(self._keys.party), reply.wiped)
        return packets.of_reply(reply)

    def _answer(self, request: Packet, work: Callable[[Packet], Packet]) -> None:
        try:
            self._dialer.reply(request, work(request))
        except Exception as error:
            self._round = None
            self._decline(request, error)
            raise

    def _lost(self) -> None:
        if self._round is not None:
            number, self._round = self._round.plan.round, None
            raise ProtocolError(f"the server restarted in the middle of round {number}")
