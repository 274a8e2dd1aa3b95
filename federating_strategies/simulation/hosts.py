"""Where simulated clients run. A host holds their secrets and data, and answers with messages."""

import abc
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from federating_strategies.channels import Channel, ChannelGrid
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.rounds.client import ClientSide
from secure_agg_crypto.rounds.messages import Reply, Request, StepValues
from secure_agg_crypto.rounds.plan import RoundPlan
from secure_agg_crypto.rounds.steps import Workload
from secure_agg_crypto.vectors import threads
from secure_agg_crypto.vectors.packing import Buffer

T = TypeVar("T")


class TimedReply(NamedTuple):
    reply: Reply
    seconds: float


def convert_values(request: Request, convert: Callable[[bytes], Buffer]) -> Request:
    """Takes the request's values into a channel, or out of it."""
    values = request.values
    if values is None or not (len(values.broadcast) or len(values.personal)):
        return request
    parts = [convert(bytes(x)) if len(x) else b"" for x in (values.broadcast, values.personal)]
    return dataclasses.replace(request, values=StepValues(values.step, *parts))


class ClientHost:
    """Runs some of a round's clients. What they send in the clear goes through the grid."""

    def __init__(self, plan: RoundPlan, workload: Workload, grid: ChannelGrid) -> None:
        self._plan = plan
        self._workload = workload
        self._keys = grid.keys
        self._channel: Channel = grid["clients", "server"]
        self._sides: dict[int, ClientSide] = {}

    def answer(self, client: int, request: Request) -> TimedReply:
        start, channel = time.perf_counter(), self._channel
        if client not in self._sides:
            self._sides[client] = ClientSide(self._plan, self._keys.keyring(client), self._workload)
        request = convert_values(request, lambda packet: channel.open(SERVER, client, packet))
        reply = self._sides[client].answer(request)
        if reply.clear:
            reply = dataclasses.replace(
                reply, clear=channel.seal(client, SERVER, bytes(reply.clear))
            )
        return TimedReply(reply, time.perf_counter() - start)


class Hosts(abc.ABC):
    """All hosts of one simulated round."""

    grid: ChannelGrid
    """The grid as the server and the aggregator hold it."""

    def prepare(self, *, uses_channel: bool, message_bytes: int) -> None:  # noqa: B027
        """Called before each stage, with about how much passes to and from one client."""

    @abc.abstractmethod
    def ask(
        self,
        clients: Sequence[int],
        request: Callable[[int], Request],
        take: Callable[[int, TimedReply], None],
    ) -> None:
        """Has each client answer its request. The clients of a lost host stay silent."""

    def close(self) -> None:  # noqa: B027
        """Ends the round."""


class Backend(abc.ABC):
    """A place to run simulated clients."""

    @abc.abstractmethod
    def start(self, plan: RoundPlan, workload: Workload, grid: ChannelGrid) -> Hosts: ...

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a function where clients run, as one that loads a client's data must."""
        return function(*arguments)


class Threads(Backend):
    """This process, with a thread for each core."""

    def start(self, plan: RoundPlan, workload: Workload, grid: ChannelGrid) -> Hosts:
        return _LocalHosts(plan, workload, grid.session())


class _LocalHosts(Hosts):
    def __init__(self, plan: RoundPlan, workload: Workload, grid: ChannelGrid) -> None:
        self.grid = grid
        self._host = ClientHost(plan, workload, grid)

    def ask(
        self,
        clients: Sequence[int],
        request: Callable[[int], Request],
        take: Callable[[int, TimedReply], None],
    ) -> None:
        def one(client: int) -> None:
            take(client, self._host.answer(client, request(client)))

        threads.for_each(one, clients, len(clients))
