"""Secure aggregation for federated computations and plain arrays.

The code has had no outside audit.
"""

import importlib
from typing import TYPE_CHECKING, Any

from federating_strategies.backends.jax.tracing import jax_computation
from federating_strategies.backends.tensorflow.tracing import tf_computation
from federating_strategies.channels import BoxChannel, Channel, ChannelGrid, PlaintextChannel
from federating_strategies.executor import FederatingExecutor
from federating_strategies.serialization import (
    deserialize_value,
    load_computation,
    save_computation,
    serialize_value,
)
from federating_strategies.strategy import FederatingStrategy
from secure_agg import _dense_only, _operators
from secure_agg._arrays import secure_mean, secure_sum
from secure_agg._casting import cast_like
from secure_agg._contexts import (
    SecureAggregationStrategy,
    async_context,
    context,
    executor_factory,
    set_default_context,
)
from secure_agg._inspection import computation_digest
from secure_agg._intrinsics import federated_secure_mean, federated_secure_modular_sum
from secure_agg._parties.aggregator_round import AggregatorRound
from secure_agg._parties.client_round import ClientRound
from secure_agg._parties.collected.collection import Collection
from secure_agg._parties.collected.releasing import release
from secure_agg._parties.collected.submitting import submit
from secure_agg._parties.server_round import ServerRound
from secure_agg._ray.backend import Ray
from secure_agg_crypto.errors import InputError, ProtocolError, SecureAggError, TooFewClientsError
from secure_agg_crypto.privacy.accounting import Privacy
from secure_agg_crypto.protocols.all_or_nothing.protocol import AllOrNothing
from secure_agg_crypto.protocols.pairwise.protocol import Pairwise
from secure_agg_crypto.protocols.with_aggregator.paillier import Paillier
from secure_agg_crypto.protocols.with_aggregator.prio3 import Prio3
from secure_agg_crypto.protocols.with_aggregator.two_server import TwoServer
from secure_agg_crypto.rounds.arrays import Weighted
from secure_agg_crypto.rounds.policy import Policy
from secure_agg_crypto.rounds.report import Report, Result
from secure_agg_crypto.structure.records import Records
from secure_agg_crypto.terms.terms import Terms

if TYPE_CHECKING:
    from secure_agg._grpc.aggregator import Aggregator
    from secure_agg._grpc.client import Client
    from secure_agg._grpc.server import Server
    from secure_agg._service.remote import RemoteExecutor

__all__ = [
    "Aggregator",
    "AggregatorRound",
    "AllOrNothing",
    "BoxChannel",
    "Channel",
    "ChannelGrid",
    "Client",
    "ClientRound",
    "Collection",
    "FederatingExecutor",
    "FederatingStrategy",
    "InputError",
    "Paillier",
    "Pairwise",
    "PlaintextChannel",
    "Policy",
    "Prio3",
    "Privacy",
    "ProtocolError",
    "Ray",
    "Records",
    "RemoteExecutor",
    "Report",
    "Result",
    "SecureAggError",
    "SecureAggregationStrategy",
    "Server",
    "ServerRound",
    "Terms",
    "TooFewClientsError",
    "TwoServer",
    "Weighted",
    "async_context",
    "cast_like",
    "computation_digest",
    "context",
    "deserialize_value",
    "executor_factory",
    "federated_secure_mean",
    "federated_secure_modular_sum",
    "jax_computation",
    "load_computation",
    "release",
    "save_computation",
    "secure_mean",
    "secure_sum",
    "serialize_value",
    "set_default_context",
    "submit",
    "tf_computation",
]

_NEED_GRPC = {
    "Aggregator": "_grpc.aggregator",
    "Client": "_grpc.client",
    "RemoteExecutor": "_service.remote",
    "Server": "_grpc.server",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _NEED_GRPC:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_NEED_GRPC[name]}"), name)


def __dir__() -> list[str]:
    return __all__


_dense_only.install()
_operators.install()
