"""Builds the three roles of an aggregator protocol from its way of sharing an input."""

import abc
import dataclasses
import functools
from typing import ClassVar, Literal

from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.protocols import envelopes
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Ledger, Load, Protocol
from secure_agg_crypto.protocols.with_aggregator.aggregator import AggregatorRole
from secure_agg_crypto.protocols.with_aggregator.client import SubmittingClient
from secure_agg_crypto.protocols.with_aggregator.server import ForwardingServer
from secure_agg_crypto.protocols.with_aggregator.sharing import Sharing


@dataclasses.dataclass(frozen=True)
class AggregatedProtocol(Protocol):
    uses_aggregator: ClassVar[bool] = True

    @property
    def floor_enforcer(self) -> Literal["aggregator"]:
        return "aggregator"

    def clients_needed(self, clients: int) -> int:
        return self.min_clients

    @abc.abstractmethod
    def _sharing(self, context: Context, keys: Keyring, public_key: bytes | None) -> Sharing:
        """The sharing for the key that the server sent, or for None the server's own."""

    def expected_reply(self, context: Context, request: Message) -> Message | None:
        envelope = envelopes.read(context, request, "open", "forward", "release")
        if envelope.HasField("forward"):
            return envelopes.write(context, verdict={"client": envelope.forward.client})
        return envelopes.write(context, opened={}) if envelope.HasField("open") else None

    def client(self, context: Context, keys: Keyring, load: Load) -> SubmittingClient:
        sharing = functools.partial(self._sharing, context, keys)
        return SubmittingClient(context, keys, load, sharing)

    def server(self, context: Context, keys: Keyring) -> ForwardingServer:
        return ForwardingServer(context, self._sharing(context, keys, None), self.min_clients)

    def aggregator(self, context: Context, keys: Keyring, ledger: Ledger) -> AggregatorRole:
        sharing = functools.partial(self._sharing, context, keys)
        return AggregatorRole(context, keys, ledger, sharing, self.min_clients)
