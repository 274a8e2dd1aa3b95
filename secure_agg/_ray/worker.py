"""The actor that hosts a shard of clients. Their secret keys are made here, and stay here."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import ClientHost, TimedReply
from secure_agg._ray.shipping import unship
from secure_agg_crypto.identity.identities import PublicIdentity
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.rounds.messages import Reply, Request
from secure_agg_crypto.vectors import threads
from secure_agg_crypto.vectors.packing import Buffer

M = TypeVar("M", Request, Reply)
_WORTH_SHARING = 2**16


class _Shared:
    """Goes as an array, which Ray copies once, into shared memory, and arrives as a view."""

    def __init__(self, payload: Buffer) -> None:
        self._array = np.frombuffer(payload, np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return memoryview, (self._array,)


def portable(sent: M) -> M:
    """A view of a payload cannot be pickled."""
    if sent.message is None:
        return sent
    payload = sent.message.payload
    carried: Any = _Shared(payload) if len(payload) >= _WORTH_SHARING else bytes(payload)
    return dataclasses.replace(sent, message=Message(sent.message.header, carried))


class Worker:
    def __init__(self) -> None:
        self._rounds: dict[bytes, tuple[ClientHost, KeyStore]] = {}

    def invoke(self, method: str, *arguments: Any) -> tuple[Any, Exception | None, list[Warning]]:
        """Returns errors and warnings as values, so the caller sees them as if they were local."""
        threads.keep_to_one_core()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            try:
                result, error = getattr(self, method)(*arguments), None
            except Exception as raised:
                result, error = None, raised
        return result, error, [w.message for w in caught if isinstance(w.message, RuntimeWarning)]

    def call(self, shipped: bytes) -> Any:
        return unship(shipped)()

    def open(self, session: bytes, shipped: bytes) -> None:
        plan, workload, kinds = unship(shipped)
        keys = KeyStore(roster_digest=session)
        grid = ChannelGrid(kinds).session(keys, session)
        self._rounds[session] = ClientHost(plan, workload, grid), keys

    def exchange_keys(
        self, session: bytes, clients: Sequence[int], others: dict[int, PublicIdentity]
    ) -> dict[int, PublicIdentity]:
        keys = self._rounds[session][1]
        keys.learn(others)
        return {client: keys.public(client) for client in clients}

    def answer(self, session: bytes, requests: dict[int, Request]) -> dict[int, TimedReply]:
        host = self._rounds[session][0]
        answers = {client: host.answer(client, request) for client, request in requests.items()}
        return {c: TimedReply(portable(a.reply), a.seconds) for c, a in answers.items()}

    def close(self, session: bytes) -> None:
        self._rounds.pop(session, None)
