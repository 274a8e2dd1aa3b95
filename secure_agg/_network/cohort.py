"""One round as the server runs it, with the roster's members at the far end of the hub."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping

from secure_agg._network.hub import Hub
from secure_agg._network.packets import Packet
from secure_agg._network.terms import RoundTerms, describe_context
from secure_agg_crypto.errors import InputError, ProtocolError, TooFewClientsError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.rounds.report import Meter
from secure_agg_crypto.rounds.server import Deliver, Request, Run, explain
from secure_agg_crypto.rounds.steps import Cohort, Step
from secure_agg_crypto.vectors.rings import Vector

_MAX_CLEAR_BYTES = 2**31
log = logging.getLogger("secure_agg")


class NetworkCohort(Cohort):
    def __init__(
        self,
        hub: Hub,
        roster: Roster,
        keys: Keyring,
        terms: RoundTerms,
        timeout: float | None,
        cancelled: Callable[[], bool],
    ) -> None:
        self.meter = Meter([client.name for client in roster.clients])
        self._hub = hub
        self._keys = keys
        self._terms = terms
        self._timeout = timeout
        self._cancelled = cancelled
        self._present = set(range(len(roster.clients)))

    @contextlib.contextmanager
    def opened(self, opening: Packet) -> Iterator[None]:
        """Invites the clients, and at the end tells each how the round went for it."""
        self._opening = opening.frame.opening
        try:
            for _ in self._ask("join", dict.fromkeys(self._present, opening), 0):
                pass
            self._require("to join")
            yield
        except BaseException as failure:
            self._close(failure)
            raise
        self._close(None)

    def _close(self, failure: BaseException | None) -> None:
        shareable = isinstance(failure, ProtocolError | TooFewClientsError)
        cause = f"the round failed: {failure}" if shareable else "the round failed at the server"
        for client in range(len(self.meter.members)):
            included = failure is None and client in self._included
            reason = "" if included else self.meter.reasons.get(client, cause)
            closing = {"attempt": self._opening.attempt, "included": included, "reason": reason}
            self._hub.notify(client, Packet.of(closing=closing))

    def step(self, step: Step) -> tuple[Vector, tuple[int, ...]]:
        self._terms.bind(step.broadcast)
        packets = {
            c: Packet.of(
                step.broadcast, step.personal(c) if step.personal else b"", step=step.index
            )
            for c in self._present
        }
        for client, reply in self._ask("compute", packets, _MAX_CLEAR_BYTES if step.take else 0):
            self.meter.charge("compute", client, sent=reply.size)
            try:
                if step.take:
                    step.take(client, reply.payload)
            except InputError as error:
                self.reject(client, f"it sent a bad value: {error}")
        self._require("after computing")
        total: Vector = []
        self._included = tuple(sorted(self._present))
        if step.secure:
            protocol, context = self._terms.protocol, self._terms.context(step.index, step.secure)
            self._described = describe_context(context)
            self._max_payload = protocol.max_payload(context)
            total, self._included = Run(protocol, context, self._keys, self, self.meter).complete()
            self._present.intersection_update(self._included)
        if step.aggregates:
            self.meter.stages.append(self._included)
        return total, self._included

    def exchange(self, stage: str, clients: list[int], request: Request, deliver: Deliver) -> None:
        messages = {client: request(client) for client in clients if client in self._present}
        packets = {c: Packet.of(m.header, m.payload, request={}) for c, m in messages.items()}
        for client, reply in self._ask(stage, packets, self._max_payload):
            deliver(client, reply)
            del reply

    def ask_aggregator(self, stage: str, request: Message) -> Message:
        packet = Packet.of(self._described, request.header, request.payload, consult={})
        ((_, reply),) = self._timed(stage, {AGGREGATOR: packet}, self._max_payload)
        if isinstance(reply, str):
            raise ProtocolError(f"the aggregator failed in the {stage} stage: {reply}")
        return reply

    def _ask(
        self, stage: str, packets: Mapping[int, Packet], max_payload: int
    ) -> Iterator[tuple[int, Message]]:
        if stage in ("join", "compute"):
            self.meter.charge(stage, SERVER, sent=sum(packet.size for packet in packets.values()))
        for client, reply in self._timed(stage, packets, max_payload):
            if isinstance(reply, str):
                self.reject(client, f"{reply} ({stage} stage)")
            else:
                yield client, reply
            del reply

    def _timed(
        self, stage: str, packets: Mapping[int, Packet], max_payload: int
    ) -> Iterator[tuple[int, Message | str]]:
        """Charges the server's wait to the role that it waits for."""
        label, start = f"round {self._opening.round}, {stage}", time.perf_counter()
        joining = stage in ("join", "open")
        for party, reply in self._hub.ask(
            label, packets, max_payload, self._timeout, self._cancelled, joining=joining
        ):
            self.meter.charge(stage, party, time.perf_counter() - start)
            yield party, reply if isinstance(reply, str) else _message(reply)
            del reply
            start = time.perf_counter()

    def reject(self, client: int, reason: str) -> None:
        log.warning("%s dropped: %s", self.meter.members[client], reason)
        self._present.discard(client)
        self.meter.reasons[client] = reason

    def _require(self, where: str) -> None:
        least = self._terms.protocol.min_clients
        if len(self._present) < least:
            error = TooFewClientsError(len(self._present), least, len(self.meter.members), where)
            explain(error, self.meter)
            raise error


def _message(reply: Packet) -> Message:
    header, payload = reply.buffers
    return Message(bytes(header), payload)
