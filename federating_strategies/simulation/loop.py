"""A simulated round: messages pass in memory, and chosen clients fall silent."""

import contextlib
import os
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import (
    Backend,
    Hosts,
    Threads,
    TimedReply,
    convert_values,
)
from secure_agg_crypto.checks import check_integer, shown
from secure_agg_crypto.errors import InputError, Party
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.protocols.interface import Protocol, at_least
from secure_agg_crypto.rounds.aggregator import AggregatorSide, MemoryLedger
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Request
from secure_agg_crypto.rounds.plan import RoundPlan
from secure_agg_crypto.rounds.report import Observer, ReportBuilder, Result
from secure_agg_crypto.rounds.server import ServerSide
from secure_agg_crypto.rounds.steps import Program, Workload
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import packed_size

_ANSWERED_STAGES = {
    "before_keys": (),
    "before_shares": ("keys",),
    "before_upload": ("keys", "shares"),
    "after_upload": ("keys", "shares", "upload", "plain"),
}


@dataclass(frozen=True)
class Scenario:
    """The settings of simulated rounds. Dropouts happen in the first aggregation."""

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
                    Party(client),
                    f" cannot drop {shown(moment)}; use {', '.join(_ANSWERED_STAGES)}",
                )

    def never_uploads(self) -> set[int]:
        return {client for client, moment in self.dropouts.items() if moment != "after_upload"}

    def plan(
        self, clients: int, *, secure: bool = True, least: int = 0, max_corrupt: float = 0
    ) -> RoundPlan:
        """The plan that all parties share. With no `secure` sum, any number of clients will do."""
        if absent := [client for client in self.dropouts if client >= clients]:
            raise InputError(f"dropouts names client {absent[0]}, but there are {clients} clients")
        cohort = Cohort(range(clients), self.grid.keys.roster_digest)
        protocol = self.protocol
        if secure:
            protocol = at_least(protocol, least).withstanding(clients, max_corrupt).settle(clients)
        return RoundPlan(cohort, protocol, os.urandom(16), 0, os.urandom(16))


@scratch.keeping()
def simulate(scenario: Scenario, plan: RoundPlan, program: Program, workload: Workload) -> Result:
    with contextlib.closing(scenario.backend.start(plan, workload, scenario.grid)) as hosts:
        return _Loop(scenario, plan, program, hosts).run()


class _Loop:
    def __init__(self, scenario: Scenario, plan: RoundPlan, program: Program, hosts: Hosts) -> None:
        keys = hosts.grid.keys
        self._reporting = ReportBuilder(plan.cohort.names, time.perf_counter, scenario.observer)
        self._side = ServerSide(
            plan, keys.keyring(SERVER), program, self._reporting, reject=_reject
        )
        self._aggregator = AggregatorSide(lambda _: keys.keyring(AGGREGATOR), MemoryLedger())
        self._dropouts = scenario.dropouts
        self._hosts = hosts
        self._channel = hosts.grid["clients", "server"]
        self._lock = threading.Lock()

    def run(self) -> Result:
        side = self._side
        side.advance()
        while side.result is None:
            self._consult()
            self._drop_out()
            step = side.step
            uses_channel = bool(step.broadcast or step.personal or step.take)
            size = len(step.broadcast) * (side.stage in ("upload", "plain"))
            size += packed_size(step.secure.layout) if step.secure and side.stage == "upload" else 0
            self._hosts.prepare(uses_channel=uses_channel, message_bytes=size)
            self._hosts.ask(sorted(side.waiting), self._request, self._take)
            side.advance()
        return side.result

    def _drop_out(self) -> None:
        side, past = self._side, bool(self._reporting.aggregations)
        if side.waiting and (past or side.step.aggregates):
            for client, moment in self._dropouts.items():
                if past or side.stage not in _ANSWERED_STAGES[moment]:
                    side.drop(client, f"it dropped {moment.replace('_', ' ')}")

    def _request(self, client: int) -> Request:
        def seal(data: bytes) -> bytes:
            with self._reporting.timing("broadcast"):
                packet = self._channel.seal(SERVER, client, data)
            self._reporting.charge("broadcast", SERVER, sent=len(packet))
            return packet

        return convert_values(self._side.request(client), seal)

    def _take(self, client: int, timed: TimedReply) -> None:
        reply, stage = timed.reply, self._side.stage
        self._reporting.charge(stage, client, timed.seconds)
        if reply.clear:
            clear = self._channel.open(client, SERVER, bytes(reply.clear))
            self._reporting.charge(stage, client, sent=len(reply.clear) - len(clear))
            reply = replace(reply, clear=clear)
        with self._lock:
            self._side.receive(client, reply)
            self._consult()

    def _consult(self) -> None:
        for request in self._side.consultations():
            with self._reporting.timing(self._side.stage, AGGREGATOR):
                reply = self._aggregator.answer(request)
            self._side.receive(AGGREGATOR, reply)


def _reject(client: int, reason: str) -> None:
    raise InputError(Party(client), f": {reason}")  # The caller gave this client's data.
