"""Carries one round between the server's side of it and the members at the far end of the hub."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from secure_agg._grpc import packets
from secure_agg._grpc.hub import Hub
from secure_agg._grpc.member_link import StageLimits
from secure_agg._grpc.packets import Packet
from secure_agg._grpc.sampling import SAMPLING
from secure_agg_crypto.errors import ProtocolError, TooFewClientsError
from secure_agg_crypto.parties import AGGREGATOR, SERVER, ClientSet
from secure_agg_crypto.rounds.broadcasts import shared_result
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.rounds.revisions import Needs
from secure_agg_crypto.rounds.server import ServerSide
from secure_agg_crypto.terms.terms import DEFAULT_PRECISION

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


class ServerLoop:
    def __init__(self, hub: Hub, side: ServerSide, round_options: RoundOptions) -> None:
        self._hub = hub
        self._side = side
        self._round_options = round_options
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
                self._exchange(sorted(side.waiting))
                side.advance()
        except BaseException as failure:
            self._close(None, failure_of(failure))
            raise
        self._close(side.result, "the round went on without it")
        return side.result

    def _exchange(self, parties: list[int]) -> None:
        side, stage = self._side, self._side.stage
        if stage == "compute" and side.outdated and side.step.fall_back:
            log.warning(
                "round %d: float64 gets only %d bits, as secure-agg is too old at %s; upgrade it "
                "there, or give precision_bits",
                side.plan.round,
                DEFAULT_PRECISION,
                ", ".join(str(side.reporting.name(client)) for client in sorted(side.outdated)),
            )
        requests = {self._members[p]: packets.of_request(side.request(p)) for p in parties}
        if stage in ("join", "compute"):
            side.reporting.charge(stage, SERVER, sent=sum(x.size for x in requests.values()))
        label = f"round {side.plan.round}, {stage}"
        replies = self._hub.ask(
            label, requests, self._earlier, self._limits(parties), self._round_options.cancelled
        )
        with contextlib.closing(replies):  # A failure withdraws the requests that are still open.
            self._receive(stage, replies)
        if stage == "join":
            self._earlier = {member: [packet] for member, packet in requests.items()}
        elif stage == "compute" and self._earlier and not side.step.take:
            self._earlier = {m: [*self._earlier[m], packet] for m, packet in requests.items()}
        elif AGGREGATOR not in parties:
            self._earlier = {}

    def _receive(self, stage: str, replies: Iterable[tuple[int, Packet | str]]) -> None:
        side, start = self._side, time.perf_counter()
        for member, reply in replies:
            party = self._parties[member]
            # The server's wait is charged to the role that it waits for.
            side.reporting.charge(stage, party, time.perf_counter() - start)
            if not isinstance(reply, str):
                side.receive(party, packets.to_reply(reply, clear=stage == "compute"))
                if stage == "join" and not self._hub.revision(member):
                    side.outdated.add(party)
            elif party == AGGREGATOR:
                raise ProtocolError(f"the aggregator failed in the {stage} stage: {reply}")
            else:
                side.drop(party, f"{reply} ({stage} stage)")
            del reply
            if party != AGGREGATOR and AGGREGATOR in side.waiting:
                self._exchange([AGGREGATOR])
            start = time.perf_counter()

    def _limits(self, parties: list[int]) -> StageLimits:
        side, round_options = self._side, self._round_options
        needs = dict(SAMPLING) if side.plan.cohort.is_sample else {}
        if side.stage == "join":
            needs |= round_options.needs
        joining = side.stage in ("join", "open")
        everyone = round_options.require_all and AGGREGATOR not in parties
        timeout = round_options.gather_timeout if joining else round_options.timeout
        return StageLimits(side.max_payload, timeout, joining, needs, everyone)

    def _close(self, result: Result | None, cause: str) -> None:
        side, names = self._side, self._side.plan.cohort.names
        if not side.stage:  # A computation in which the clients have no part.
            return
        contributors = set(result.report.included if result else ())
        included = ClientSet.of((i for i, x in enumerate(names) if x in contributors), len(names))
        shared = shared_result(result) if result and self._round_options.share_result else None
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


def failure_of(error: BaseException) -> str:
    """What members may know of why a round failed."""
    shareable = isinstance(error, ProtocolError | TooFewClientsError)
    return f"the round failed: {error}" if shareable else "the round failed at the server"
