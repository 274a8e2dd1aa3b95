"""Steps a protocol's server through its stages, over any carrier of messages."""

import itertools
import threading
import time
import typing
from collections.abc import Callable

from secure_agg_crypto.errors import ProtocolError, TooFewClientsError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.report import Meter, Transfer
from secure_agg_crypto.vectors.rings import Vector

Request = Callable[[int], Message]
Deliver = Callable[[int, Message], None]
_REASONS_SHOWN = 5


class Carrier(typing.Protocol):
    def exchange(self, stage: str, clients: list[int], request: Request, deliver: Deliver) -> None:
        """Sends each client its request, and delivers the replies that come in time."""

    def ask_aggregator(self, stage: str, request: Message) -> Message:
        """Returns the aggregator's reply, or raises."""


class Run:
    """One protocol run, as the server sees it."""

    def __init__(
        self, protocol: Protocol, context: Context, keys: Keyring, carrier: Carrier, meter: Meter
    ) -> None:
        self._server = protocol.server(context, keys)
        self._masked_layout = context.layout if protocol.uploads_masked_vector else None
        self._carrier = carrier
        self._meter = meter
        self._lock = threading.RLock()

    def complete(self) -> tuple[Vector, tuple[int, ...]]:
        """Returns the sum and the clients that are in it."""
        server = self._server
        self._meter.protocol_runs += 1
        while (total := self._advance()) is None:
            self._asked = len(server.waiting)
            if AGGREGATOR in server.waiting:
                self._consult(server.request(AGGREGATOR))
            else:
                clients = sorted(server.waiting)
                self._carrier.exchange(server.stage, clients, self._request, self._deliver)
        return total, server.included

    def _advance(self) -> Vector | None:
        server, start = self._server, time.perf_counter()
        closing = server.stage
        for client, reason in server.refusals.items():
            self._meter.reasons.setdefault(client, self._meter.with_names(reason))
        try:
            server.advance()
        except TooFewClientsError as error:
            error.where = self._meter.with_names(error.where)
            explain(error, self._meter)
            raise
        except ProtocolError as error:
            raise ProtocolError(self._meter.with_names(str(error))) from None
        self._meter.charge(closing or server.stage, SERVER, time.perf_counter() - start)
        return server.total

    def _request(self, client: int) -> Message:
        start = time.perf_counter()
        request = self._server.request(client)
        self._meter.charge(self._server.stage, SERVER, time.perf_counter() - start, request.size)
        self._observe(SERVER, client, request)
        return request

    def _deliver(self, sender: int, reply: Message) -> None:
        self._meter.charge(self._server.stage, sender, sent=reply.size)
        with self._lock:
            self._observe(sender, SERVER, reply)
            start = time.perf_counter()
            try:
                follow_up = self._server.receive(sender, reply)
            except ProtocolError:
                if sender == AGGREGATOR:
                    raise
                follow_up = None  # The server has noted why, and goes on without this client.
            self._meter.charge(self._server.stage, SERVER, time.perf_counter() - start)
            if follow_up is not None:
                self._consult(follow_up)

    def _consult(self, request: Message) -> None:
        self._meter.charge(self._server.stage, SERVER, sent=request.size)
        self._observe(SERVER, AGGREGATOR, request)
        self._deliver(AGGREGATOR, self._carrier.ask_aggregator(self._server.stage, request))

    def _observe(self, sender: int, recipient: int, message: Message) -> None:
        if self._meter.observer is not None:
            stage = self._server.stage
            layout = self._masked_layout if stage == "upload" and sender >= 0 else None
            names = self._meter.name(sender), self._meter.name(recipient)
            with self._lock:
                self._meter.observer(Transfer(stage, *names, self._asked, message, layout))


def explain(error: TooFewClientsError, meter: Meter) -> None:
    """Adds to the error why the first few clients left."""
    for client, reason in itertools.islice(meter.reasons.items(), _REASONS_SHOWN):
        error.add_note(f"client {meter.members[client]}: {reason}")
