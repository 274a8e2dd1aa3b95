"""Where simulated clients run. A host holds their secrets and data, and answers with messages."""

import abc
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from federating_strategies.channels import Channel, ChannelGrid
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.protocols.roles import Responder
from secure_agg_crypto.rounds.steps import Contribution, Step, Workload
from secure_agg_crypto.vectors import threads
from secure_agg_crypto.vectors.rings import Vector

T = TypeVar("T")


@dataclass(frozen=True)
class Order:
    """What the server sends a client: a protocol message, a step's sealed values, or both."""

    request: Message | None
    packets: tuple[bytes, bytes] | None = None


@dataclass(frozen=True)
class Answer:
    reply: Message | None
    packet: bytes
    seconds: float


class ClientHost:
    """Runs clients. A client's value is computed when it is uploaded, and then let go."""

    def __init__(self, workload: Workload, grid: ChannelGrid) -> None:
        self._workload = workload
        self._grid = grid
        self._channel: Channel = grid["clients", "server"]
        self._roles: dict[int, Responder] = {}
        self._ready: dict[int, Vector] = {}

    def begin(self, step: int, run: tuple[Protocol, Context] | None) -> None:
        self._step = step
        self._run = run
        self._roles.clear()

    def answer(self, client: int, order: Order) -> Answer:
        start, packet, reply = time.perf_counter(), b"", None
        if order.packets is not None:
            received = [p and self._channel.open(SERVER, client, p) for p in order.packets]
            contribution = self._workload.step(client, self._step, *received)
            packet = contribution.clear and self._channel.seal(client, SERVER, contribution.clear)
            self._hold(client, contribution)
        if order.request is not None and self._run is not None:
            protocol, context = self._run
            if client not in self._roles:
                keys = self._grid.keys.keyring(client)
                ready = self._ready
                self._roles[client] = protocol.client(context, keys, lambda: ready.pop(client))
            reply = self._roles[client].receive(order.request)
        return Answer(reply, packet, time.perf_counter() - start)

    def _hold(self, client: int, contribution: Contribution) -> None:
        if self._run is not None:
            if contribution.secure is None or contribution.secure.tensors != self._run[1].tensors:
                raise ProtocolError(f"client {client} and the server disagree on what is summed")
            self._ready[client] = contribution.vector


class Hosts(abc.ABC):
    """All hosts of one simulated round."""

    grid: ChannelGrid
    """The grid as the server and the aggregator hold it."""

    @abc.abstractmethod
    def begin(self, step: Step, run: tuple[Protocol, Context] | None) -> None:
        """Calls `ClientHost.begin` on each host."""

    @abc.abstractmethod
    def ask(
        self,
        clients: Sequence[int],
        order: Callable[[int], Order],
        take: Callable[[int, Answer], None],
    ) -> None:
        """Has each client answer its order. The clients of a lost host stay silent."""

    @abc.abstractmethod
    def close(self) -> None: ...


class Backend(abc.ABC):
    """A place to run simulated clients."""

    @abc.abstractmethod
    def start(self, workload: Workload, clients: int, grid: ChannelGrid) -> Hosts: ...

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a function where clients run, as one that loads a client's data must."""
        return function(*arguments)


class Threads(Backend):
    """This process, with a thread for each core."""

    def start(self, workload: Workload, clients: int, grid: ChannelGrid) -> Hosts:
        return _LocalHosts(workload, grid.session())


class _LocalHosts(Hosts):
    def __init__(self, workload: Workload, grid: ChannelGrid) -> None:
        self.grid = grid
        self._host = ClientHost(workload, grid)

    def begin(self, step: Step, run: tuple[Protocol, Context] | None) -> None:
        self._host.begin(step.index, run)

    def ask(
        self,
        clients: Sequence[int],
        order: Callable[[int], Order],
        take: Callable[[int, Answer], None],
    ) -> None:
        def one(client: int) -> None:
            take(client, self._host.answer(client, order(client)))

        threads.for_each(one, clients, len(clients))

    def close(self) -> None:
        self._host.begin(0, None)
