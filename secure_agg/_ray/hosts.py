"""Carries protocol messages to and from the actors, in batches of bounded size."""

import collections
import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import ray

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import Hosts, TimedReply
from secure_agg._ray.pool import LostError, Pool, result_of
from secure_agg._ray.shipping import ship
from secure_agg._ray.worker import portable
from secure_agg_crypto.identity.identities import PublicIdentity
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.rounds.messages import Request
from secure_agg_crypto.rounds.plan import RoundPlan
from secure_agg_crypto.rounds.steps import Workload

_BATCH_BYTES = 2**23
_SHARED_BYTES = 2**26
"""A call costs milliseconds, so where actors are few they share this much in larger batches."""
_BATCH_CLIENTS = 128
_IN_FLIGHT = 2


class RayHosts(Hosts):
    """Client `i` lives in actor `i % workers`. The clients of a lost actor have dropped."""

    def __init__(
        self,
        pool: Pool,
        workers: int | None,
        plan: RoundPlan,
        workload: Workload,
        grid: ChannelGrid,
    ) -> None:
        self._session = os.urandom(32)
        self.grid = grid.session(KeyStore(roster_digest=self._session), self._session)
        self._clients = len(plan.cohort)
        self._count = min(workers or pool.size(), self._clients)
        self._actors = dict(enumerate(pool.actors(self._count)))
        self._public: dict[int, PublicIdentity] = {}
        kinds = {tuple(pair): kind for pair, kind in grid.kinds.items()}
        try:
            self._on_each("open", lambda shard: [ship((plan, workload.shard(shard), kinds))])
            if plan.protocol.uses_identities:
                self._exchange_keys()
                if not plan.protocol.uses_aggregator:  # The clients verify each other.
                    self._on_each("exchange_keys", lambda _: [(), self._public])
        except BaseException:
            self.close()
            raise

    def prepare(self, *, uses_channel: bool, message_bytes: int) -> None:
        if uses_channel and not self._public:
            self._exchange_keys()
        room = max(_BATCH_BYTES, _SHARED_BYTES // self._count)
        self._batch = max(1, min(_BATCH_CLIENTS, room // (message_bytes + 1)))

    def ask(
        self,
        clients: Sequence[int],
        request: Callable[[int], Request],
        take: Callable[[int, TimedReply], None],
    ) -> None:
        queues = collections.defaultdict[int, collections.deque[int]](collections.deque)
        for client in clients:
            queues[client % self._count].append(client)
        running: dict[Any, int] = {}

        def submit(index: int) -> None:
            if (queue := queues[index]) and index in self._actors:
                batch = [queue.popleft() for _ in range(min(self._batch, len(queue)))]
                asked = {client: portable(request(client)) for client in batch}
                running[self._actors[index].invoke.remote("answer", self._session, asked)] = index

        for index in list(queues) * _IN_FLIGHT:
            submit(index)
        while running:
            (done,), _ = ray.wait(list(running))
            index = running.pop(done)
            answers = self._result(index, done) or {}
            submit(index)
            for client, answer in answers.items():
                take(client, answer)

    def close(self) -> None:
        for actor in self._actors.values():
            with contextlib.suppress(ray.exceptions.RayError):
                actor.invoke.remote("close", self._session)

    def _exchange_keys(self) -> None:
        operators = {party: self.grid.keys.public(party) for party in (SERVER, AGGREGATOR)}
        for found in self._on_each("exchange_keys", lambda shard: [shard, operators]):
            self._public |= found
        self.grid.keys.learn(self._public)

    def _on_each(self, method: str, arguments: Callable[[range], list[Any]]) -> list[Any]:
        calls = {
            index: actor.invoke.remote(
                method, self._session, *arguments(range(index, self._clients, self._count))
            )
            for index, actor in self._actors.items()
        }
        results = [self._result(index, call) for index, call in calls.items()]
        return [result for result in results if result is not None]

    def _result(self, index: int, call: Any) -> Any:
        try:
            return result_of(call)
        except LostError:
            self._actors.pop(index, None)
            return None
