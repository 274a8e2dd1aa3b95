"""Carries one round between the server's side of it and the members at the far end of the hub."""

import logging
import time
from collections.abc import Callable, Iterable

from secure_agg._network import packets
from secure_agg._network.hub import Hub
from secure_agg._network.member_link import Demands
from secure_agg._network.packets import Packet
from secure_agg_crypto.encoding.terms import DEFAULT_PRECISION
from secure_agg_crypto.errors import ProtocolError, TooFewClientsError
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.rounds.server import ServerSide


class ServerLoop:
    """`needs` names what the round uses that members of release 0.1 do not know."""

    def __init__(
        self,
        hub: Hub,
        side: ServerSide,
        timeout: float | None,
        cancelled: Callable[[], bool],
        needs: str = "",
    ) -> None:
        self._hub = hub
        self._side = side
        self._timeout = timeout
        self._cancelled = cancelled
        self._needs = needs

    def run(self) -> Result:
        """Runs the round, and at the end tells each client how it went for it."""
        side = self._side
        try:
            side.advance()
            while side.result is None:
                self._exchange(sorted(side.waiting))
                side.advance()
        except BaseException as failure:
            shareable = isinstance(failure, ProtocolError | TooFewClientsError)
            self._close((), f"the round failed{f': {failure}' if shareable else ' at the server'}")
            raise
        self._close(side.result.report.included, "the round went on without it")
        return side.result

    def _exchange(self, parties: list[int]) -> None:
        side, stage = self._side, self._side.stage
        if stage == "compute" and side.outdated and side.step.fall_back:
            logging.getLogger("secure_agg").warning(
                "round %d: float64 gets only %d bits, as secure-agg is too old at %s; upgrade it "
                "there, or give precision_bits",
                side.plan.round,
                DEFAULT_PRECISION,
                ", ".join(str(side.meter.name(client)) for client in sorted(side.outdated)),
            )
        requests = {party: packets.of_request(side.request(party)) for party in parties}
        if stage in ("join", "compute"):
            side.meter.charge(stage, SERVER, sent=sum(x.size for x in requests.values()))
        demands = Demands(
            max_payload=side.max_payload,
            timeout=self._timeout,
            joining=stage in ("join", "open"),
            needs=self._needs if stage == "join" else "",
        )
        label, start = f"round {side.plan.round}, {stage}", time.perf_counter()
        for party, reply in self._hub.ask(label, requests, demands, self._cancelled):
            # The server's wait is charged to the role that it waits for.
            side.meter.charge(stage, party, time.perf_counter() - start)
            if not isinstance(reply, str):
                if stage == "join" and not self._hub.revision(party):
                    side.outdated.add(party)
                side.receive(party, packets.to_reply(reply, clear=stage == "compute"))
            elif party == AGGREGATOR:
                raise ProtocolError(f"the aggregator failed in the {stage} stage: {reply}")
            else:
                side.drop(party, f"{reply} ({stage} stage)")
            del reply
            if party != AGGREGATOR and AGGREGATOR in side.waiting:
                self._exchange([AGGREGATOR])
            start = time.perf_counter()

    def _close(self, included: Iterable[object], cause: str) -> None:
        side, names = self._side, set(included)
        if not side.stage:  # A computation in which the clients have no part.
            return
        for client, name in enumerate(side.plan.cohort.names):
            reason = "" if name in names else side.meter.reasons.get(client, cause)
            closing = {"attempt": side.plan.attempt, "included": name in names, "reason": reason}
            self._hub.notify(client, Packet.of(closing=closing))
