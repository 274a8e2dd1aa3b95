"""Builds the three roles of an aggregator protocol from its scheme."""

import abc
import dataclasses
import functools
from typing import ClassVar

from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.primitives.randomness import Random
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import Ledger, Load, Protocol
from secure_agg_crypto.protocols.with_aggregator.aggregator import AggregatorRole
from secure_agg_crypto.protocols.with_aggregator.client import SubmittingClient
from secure_agg_crypto.protocols.with_aggregator.scheme import Scheme
from secure_agg_crypto.protocols.with_aggregator.server import ForwardingServer


@dataclasses.dataclass(frozen=True)
class AggregatedProtocol(Protocol):
    uses_aggregator: ClassVar[bool] = True

    @abc.abstractmethod
    def _scheme(self, context: Context, random: Random, public_key: bytes | None) -> Scheme:
        """The scheme for the key that the server sent, or for None the server's own."""

    def client(self, context: Context, keys: Keyring, load: Load) -> SubmittingClient:
        scheme = functools.partial(self._scheme, context, keys.random)
        return SubmittingClient(context, keys, load, scheme)

    def server(self, context: Context, keys: Keyring) -> ForwardingServer:
        return ForwardingServer(context, self._scheme(context, keys.random, None), self.min_clients)

    def aggregator(self, context: Context, keys: Keyring, ledger: Ledger) -> AggregatorRole:
        scheme = functools.partial(self._scheme, context, keys.random)
        return AggregatorRole(context, keys, ledger, scheme, self.min_clients)
