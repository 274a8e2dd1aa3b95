"""The server's part in a plan."""

from collections.abc import Generator, Sequence
from typing import Any

from federating_strategies import serialization
from federating_strategies.staged.nodes import Kind, Node, RejectedError, postorder
from federating_strategies.staged.plan import Plan, PlannedStep, joint_type
from federating_strategies.staged.sums import EncodingOf, StepEncoding
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.encoding.codec import Decoded
from secure_agg_crypto.rounds.steps import Finished, Reject, Step, Summed
from secure_agg_crypto.vectors.packing import Buffer


class ServerProgram:
    """A round's program. Its value is the list of the plan's outputs."""

    def __init__(self, plan: Plan, clients: int) -> None:
        self.encoding_of: EncodingOf = ArrayEncoding
        self._plan = plan
        self._clients = clients
        self._values: dict[Node, Any] = {}
        self._decoded: list[Decoded] = []

    def __call__(self, reject: Reject) -> Generator[Step, Summed, Finished]:
        self._reject = reject
        for step in self._plan.steps:
            yield from self._run_step(step)
        return Finished(self._evaluate(self._plan.outputs), self._decoded)

    def _evaluate(self, nodes: Sequence[Node]) -> list[Any]:
        for node in postorder(nodes, self._values):
            self._values[node] = node.operation if node.kind is Kind.INPUT else self._apply(node)
        return [self._values[node] for node in nodes]

    def _apply(self, node: Node) -> Any:
        arguments = [self._values[dependency] for dependency in node.dependencies]
        try:
            return node.operation(*arguments)
        except RejectedError as error:
            reasons = error.reasons
        for client, reason in reasons.items():
            self._reject(client, reason)
            del arguments[0][client]
        return node.operation(*arguments)

    def _sources(self, nodes: Sequence[Node]) -> tuple[Any, ...]:
        return tuple(self._evaluate([node.dependencies[0] for node in nodes]))

    def _run_step(self, step: PlannedStep) -> Generator[Step, Summed, None]:
        shared, personal = step.of(Kind.BROADCAST), step.of(Kind.SCATTER)
        entries, personal_type = self._sources(personal), joint_type(personal)
        clear_type, received = joint_type(step.clear), {}
        encoding = self._encoding(step)

        def scatter(client: int) -> bytes:
            return serialization.to_bytes(tuple(entry[client] for entry in entries), personal_type)

        def take(client: int, data: Buffer) -> None:
            received[client] = serialization.from_bytes(bytes(data), clear_type)

        broadcast = b""
        if shared:
            broadcast = serialization.to_bytes(self._sources(shared), joint_type(shared))
        total, included, context = yield Step(
            step.aggregates,
            encoding.spec if step.secure else None,
            broadcast,
            scatter if personal else None,
            take if step.clear else None,
        )
        for position, node in enumerate(step.clear):
            self._values[node] = {client: received[client][position] for client in included}
        sums, parts = encoding.decode(
            total, len(included), context, [node.type for node in step.secure]
        )
        self._values.update(zip(step.secure, sums, strict=True))
        self._decoded += parts

    def _encoding(self, step: PlannedStep) -> StepEncoding:
        sums = []
        for node in step.secure:
            shapes = self._sources(node.dependencies[1:]) or [None]
            sums.append(node.operation.encoding(shapes[0], self._clients, self.encoding_of))
        return StepEncoding(sums)
