"""Carries one round between the server's side of it and the members at the far end of the hub."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from secure_agg._grpc import packets
from secure_agg._grpc.hub import Hub
from secure_agg._grpc.member_link import StageLimits
from secure_agg._grpc.old_releases import PrecisionFallback
from secure_agg._grpc.packets import Packet
from secure_agg._grpc.sampling import SAMPLING
from secure_agg._parties.opened_round import failure_of
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.parties import AGGREGATOR, SERVER, ClientSet
from secure_agg_crypto.rounds.broadcasts import shared_result
from secure_agg_crypto.rounds.messages import Request
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.rounds.revisions import Needs, needs_of_protocol, unmet
from secure_agg_crypto.rounds.server import ServerSide

log = logging.getLogger("secure_agg")


@dataclass(frozen=True)
class RoundOptions:
    """How the server runs one round."""

    timeout: float | None
    gather_timeout: float | None
    cancelled: Callable[[], bool]
    needs: Needs = field(default_factory=dict)
    """What the round uses that older clients do not know."""
    require_all: bool = False
    share_result: bool = False
    published: Callable[[Result], Result] = lambda result: result
    """Gives all of a result that is shared."""


class ServerLoop:
    def __init__(self, hub: Hub, side: ServerSide, round_options: RoundOptions) -> None:
        self._hub = hub
        self._side = side
        self._round_options = round_options
        self._fallback = PrecisionFallback(hub, side)
        self._earlier: dict[int, list[Packet]] = {}
        """What a client that restarts must be sent again. It can until it has sent a key."""
        self._members = dict(enumerate(map(hub.party_of, side.plan.cohort.names)))
        """The number in the roster of each party of the round."""
        self._members[AGGREGATOR] = AGGREGATOR
        self._parties = {member: party for party, member in self._members.items()}

    def run(self) -> Result:
        """Runs the round, and at the end tells each client how it went for it."""
        side = self._side
        try:
            side.advance()
            while side.result is None:
                self._consult()
                if side.waiting:
                    self._exchange(sorted(side.waiting))
                side.advance()
        except BaseException as failure:
            self._close(None, failure_of(failure))
            raise
        self._close(side.result, "the round went on without it")
        return side.result

    def _exchange(self, clients: list[int]) -> None:
        side, stage = self._side, self._side.stage
        requests = self._ask((client, side.request(client)) for client in clients)
        if stage == "join":
            self._check_aggregator()
            self._fallback.choose_program()
            self._earlier = {member: [packet] for member, packet in requests.items()}
        elif stage == "compute" and self._earlier and not side.step.take:
            self._earlier = {m: [*self._earlier[m], packet] for m, packet in requests.items()}
        else:
            self._earlier = {}

    def _check_aggregator(self) -> None:
        """One that is here already is judged before the clients compute, and any other later."""
        protocol, hub = self._side.plan.protocol, self._hub
        here = protocol.uses_aggregator and hub.is_connected(AGGREGATOR)
        if here and (lacking := unmet(needs_of_protocol(protocol.name), hub.revision(AGGREGATOR))):
            raise ProtocolError(f"the aggregator's secure-agg is too old for {lacking}; upgrade it")

    def _consult(self) -> None:
        for request in self._side.consultations():
            self._ask([(AGGREGATOR, request)])

    def _ask(self, requests: Iterable[tuple[int, Request]]) -> dict[int, Packet]:
        """Sends each party its request and takes the replies. Returns what each member was sent."""
        side, stage = self._side, self._side.stage
        sent = {self._members[p]: self._fallback.mark(packets.of_request(x)) for p, x in requests}
        if stage in ("join", "compute"):
            side.reporting.charge(stage, SERVER, sent=sum(x.size for x in sent.values()))
        label, limits = f"round {side.plan.round}, {stage}", self._limits(AGGREGATOR in sent)
        replies = self._hub.ask(label, sent, self._earlier, limits, self._round_options.cancelled)
        with contextlib.closing(replies):  # A failure withdraws the requests that are still open.
            self._receive(stage, replies)
        return sent

    def _receive(self, stage: str, replies: Iterable[tuple[int, Packet | str]]) -> None:
        side, start = self._side, time.perf_counter()
        for member, reply in replies:
            party = self._parties[member]
            # The server's wait is charged to the role that it waits for.
            side.reporting.charge(stage, party, time.perf_counter() - start)
            if not isinstance(reply, str):
                side.receive(party, packets.to_reply(reply, clear=stage == "compute"))
                if stage == "join":
                    self._fallback.joined(party, member)
            elif party == AGGREGATOR:
                raise ProtocolError(f"the aggregator failed in the {stage} stage: {reply}")
            else:
                side.drop(party, f"{reply} ({stage} stage)")
            del reply
            if party != AGGREGATOR:
                self._consult()
            start = time.perf_counter()

    def _limits(self, of_aggregator: bool) -> StageLimits:
        side, round_options = self._side, self._round_options
        needs = dict(SAMPLING) if side.plan.cohort.is_sample else {}
        if side.stage == "join":
            needs |= round_options.needs
        elif of_aggregator:
            needs |= needs_of_protocol(side.plan.protocol.name)
        joining = side.stage in ("join", "open")
        everyone = round_options.require_all and not of_aggregator
        timeout = round_options.gather_timeout if joining else round_options.timeout
        return StageLimits(side.max_payload, timeout, joining, needs, everyone)

    def _close(self, result: Result | None, cause: str) -> None:
        side, names = self._side, self._side.plan.cohort.names
        if not side.stage:  # A computation in which the clients have no part.
            return
        contributors = set(result.report.included if result else ())
        included = ClientSet.of((i for i, x in enumerate(names) if x in contributors), len(names))
        options = self._round_options
        shared = (
            shared_result(options.published(result)) if result and options.share_result else None
        )
        for client, name in enumerate(names):
            member, closing = self._members[client], {"attempt": side.plan.attempt}
            if client not in included:
                notice = Packet.of(
                    closing={**closing, "reason": side.reporting.reasons.get(client, cause)}
                )
            else:
                fields = {**closing, "included": True, "contributors": included.bitmap}
                notice = Packet.of(closing=fields)
                if shared and self._hub.revision(member):
                    notice = Packet.of(*shared(self._hub.revision(member)), result=fields)
                elif shared:
                    log.warning("the secure-agg of %s is too old to be sent the result", name)
            self._hub.notify(member, notice)
