"""The strategy that hosts every placement."""

from collections.abc import Callable, Sequence
from typing import Any

import federated_language as fl

from federating_strategies import values
from federating_strategies.simulation.inputs import ClientInputs
from federating_strategies.simulation.loop import Scenario, simulate
from federating_strategies.staged.client_side import ClientProgram
from federating_strategies.staged.intrinsics import CLIENT_RESULT
from federating_strategies.staged.nodes import Kind, Node
from federating_strategies.staged.server_side import ServerProgram
from federating_strategies.staged.strategy import StagedStrategy
from secure_agg_crypto.checks import check_flag, check_integer
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.report import Report


class SimulatedStrategy(StagedStrategy):
    def __init__(
        self,
        scenario: Scenario,
        num_clients: int | None,
        allow_plain_aggregation: bool,
        on_report: Callable[[Report], None] | None = None,
    ) -> None:
        self.last_report: Report | None = None
        self._scenario = scenario
        self._clients = (
            None if num_clients is None else check_integer("num_clients", num_clients, least=0)
        )
        self._allow_plain_aggregation = check_flag(
            "allow_plain_aggregation", allow_plain_aggregation
        )
        self._on_report = on_report

    def client_input(self, value: Any, type_spec: fl.Type, path: str) -> ClientInputs:
        inputs = ClientInputs(values.client_members(value, type_spec, path))
        if self._clients is None:
            self._clients = inputs.count
        if inputs.count != self._clients:
            raise InputError(f"{path}: expected {self._clients} clients, found {inputs.count}")
        return inputs

    def compute(self, placed: Sequence[tuple[Node, fl.FederatedType]]) -> list[Any]:
        clients = self._clients or 0
        plan = self.plan(placed, clients)
        if plan.steps and self._clients is None:
            raise InputError("no argument is placed at the clients, so give num_clients")
        plain = [n for n in plan.disclosures if n.kind is Kind.PLAIN and n.label != CLIENT_RESULT]
        if plain and not self._allow_plain_aggregation:
            raise InputError(
                f"{plain[0].label} aggregates client values in the clear, and "
                "allow_plain_aggregation is False; use a secure sum or mean"
            )
        scenario = self._scenario if plan.steps else Scenario(self._scenario.protocol)
        shared = scenario.plan(
            clients,
            secure=bool(plan.sums),
            least=plan.least_clients(clients),
            max_corrupt=plan.max_corrupt,
        )
        sides = ServerProgram(plan, clients), ClientProgram(plan, range(clients))
        result = simulate(scenario, shared, *sides)
        results: list[Any] = result.value
        self.last_report = result.report
        if self._on_report is not None:
            self._on_report(self.last_report)
        return results
