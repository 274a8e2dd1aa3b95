"""A simulated round: every party does all its cryptography, and messages pass in memory."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import Answer, Backend, Order, Threads
from secure_agg._network.record import RoundRecord
from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import InputError, TooFewClientsError
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.report import Meter, Observer
from secure_agg_crypto.rounds.server import Deliver, Request, Run
from secure_agg_crypto.rounds.steps import Cohort, Step, SumSpec, Workload
from secure_agg_crypto.vectors.rings import Vector

_ANSWERED_STAGES = {
    "before_keys": (),
    "before_shares": ("keys",),
    "before_upload": ("keys", "shares"),
    "after_upload": ("keys", "shares", "upload"),
}


@dataclass(frozen=True)
class Scenario:
    """The settings of simulated rounds."""

    protocol: Protocol
    dropouts: Mapping[int, str] = field(default_factory=dict)
    grid: ChannelGrid = field(default_factory=ChannelGrid)
    backend: Backend = field(default_factory=Threads)
    observer: Observer | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.dropouts, Mapping):
            raise InputError("dropouts must map a client's index to the moment that it drops")
        for client, moment in self.dropouts.items():
            check_integer("a client's index in dropouts", client, least=0)
            if not isinstance(moment, str) or moment not in _ANSWERED_STAGES:
                raise InputError(
                    f"client {client} cannot drop {moment!r}; use {', '.join(_ANSWERED_STAGES)}"
                )

    def never_uploads(self) -> set[int]:
        return {client for client, moment in self.dropouts.items() if moment != "after_upload"}


class Simulation(Cohort):
    """The scenario's dropouts happen in the first stage of aggregation."""

    def __init__(self, scenario: Scenario, workload: Workload, clients: int) -> None:
        if absent := [client for client in scenario.dropouts if client >= clients]:
            raise InputError(f"dropouts names client {absent[0]}, but there are {clients} clients")
        self.meter = Meter(range(clients), scenario.observer)
        self._scenario = scenario
        self._clients = clients
        self._task = os.urandom(16)
        self._gone: set[int] = set()
        self._hosts = scenario.backend.start(workload, clients, scenario.grid)
        self._channel = self._hosts.grid["clients", "server"]
        self._record: RoundRecord | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._hosts.close()
        if self._record is not None:
            self._record.close()

    def step(self, step: Step) -> tuple[Vector, tuple[int, ...]]:
        self._step = step
        total, included = self._secure(step, step.secure) if step.secure else self._plain(step)
        self._gone = set(range(self._clients)).difference(included)
        if step.aggregates:
            self._gone.update(self._scenario.dropouts)
            self.meter.stages.append(included)
        return total, included

    def reject(self, client: int, reason: str) -> None:
        raise InputError(f"client {client}: {reason}")  # The caller gave this client's data.

    def exchange(self, stage: str, clients: list[int], request: Request, deliver: Deliver) -> None:
        def order(client: int) -> Order:
            return Order(request(client), self._packets(client) if stage == "upload" else None)

        def take(client: int, answer: Answer) -> None:
            self._take(stage, client, answer)
            if answer.reply is not None:
                deliver(client, answer.reply)

        self._hosts.ask(self._present(stage, clients), order, take)

    def ask_aggregator(self, stage: str, request: Message) -> Message:
        start = time.perf_counter()
        reply = self._aggregator.receive(request)
        self.meter.charge(stage, AGGREGATOR, time.perf_counter() - start)
        return reply

    def _secure(self, step: Step, spec: SumSpec) -> tuple[Vector, tuple[int, ...]]:
        protocol, keys = self._scenario.protocol.settle(self._clients), self._hosts.grid.keys
        context = Context(
            protocol=protocol.description,
            clients=self._clients,
            layout=spec.layout,
            roster=keys.roster_digest,
            task=self._task,
            attempt=os.urandom(16),
            run=step.index,
            tensors=spec.tensors,
            broadcast=digest(Label.CONTENT, step.broadcast),
        )
        self._hosts.begin(step, (protocol, context))
        if protocol.uses_aggregator:
            self._record = self._record or RoundRecord()
            self._aggregator = protocol.aggregator(context, keys.keyring(AGGREGATOR), self._record)
        return Run(protocol, context, keys.keyring(SERVER), self, self.meter).complete()

    def _plain(self, step: Step) -> tuple[Vector, tuple[int, ...]]:
        answered = []

        def take(client: int, answer: Answer) -> None:
            self._take("plain", client, answer)
            answered.append(client)

        self._hosts.begin(step, None)
        clients = self._present("upload", list(range(self._clients)))
        self._hosts.ask(clients, lambda client: Order(None, self._packets(client)), take)
        if self._clients and not answered:
            raise TooFewClientsError(0, 1, self._clients, "to answer")
        return [], tuple(sorted(answered))

    def _present(self, stage: str, clients: list[int]) -> list[int]:
        if self._step.aggregates:
            for client, moment in self._scenario.dropouts.items():
                if stage not in _ANSWERED_STAGES[moment]:
                    self._gone.add(client)
                    self.meter.reasons[client] = f"it dropped {moment.replace('_', ' ')}"
        return [client for client in clients if client not in self._gone]

    def _packets(self, client: int) -> tuple[bytes, bytes]:
        step, start = self._step, time.perf_counter()
        parts = step.broadcast, step.personal(client) if step.personal else b""
        if not any(parts):
            return parts
        shared, personal = (part and self._channel.seal(SERVER, client, part) for part in parts)
        size = len(shared) + len(personal)
        self.meter.charge("broadcast", SERVER, time.perf_counter() - start, size)
        return shared, personal

    def _take(self, phase: str, client: int, answer: Answer) -> None:
        self.meter.charge(phase, client, answer.seconds, len(answer.packet))
        if answer.packet and self._step.take:
            self._step.take(client, self._channel.open(client, SERVER, answer.packet))
