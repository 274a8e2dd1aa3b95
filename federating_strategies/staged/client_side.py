"""The clients' part in a plan. A client sends what the plan says, and has no way to send more."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import federated_language as fl

from federating_strategies import serialization, values
from federating_strategies.simulation.inputs import ClientInputs
from federating_strategies.staged.intrinsics import CLIENT_RESULT, ZIP
from federating_strategies.staged.labelled_inputs import LabelledInput
from federating_strategies.staged.nodes import Kind, Node, postorder
from federating_strategies.staged.plan import Plan, PlannedStep, joint_type
from federating_strategies.staged.sums import EncodingOf, SecureSum, StepEncoding
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.encoding.codec import Encoded
from secure_agg_crypto.errors import InputError, Party, ProtocolError
from secure_agg_crypto.parties import ClientId
from secure_agg_crypto.rounds.steps import Contribution, RandomnessFor, Workload
from secure_agg_crypto.vectors.packing import Buffer


@dataclass(frozen=True)
class _Slots:
    """Some values of one client, by number, and their type as a struct."""

    numbers: list[int]
    type: fl.StructType


@dataclass(frozen=True)
class _Script:
    """One step, free of the graph, so that it can go to a worker without the server's values."""

    shared: _Slots
    personal: _Slots
    inputs: list[tuple[int, LabelledInput]]
    calls: list[tuple[int, Any, list[int]]]
    clear: _Slots
    sums: list[tuple[SecureSum, list[int]]]

    @property
    def reads(self) -> set[int]:
        lists = [self.clear.numbers, *(c[2] for c in self.calls), *(s[1] for s in self.sums)]
        return {number for numbers in lists for number in numbers}


class ClientProgram(Workload):
    def __init__(self, plan: Plan, members: Sequence[ClientId], derived: bytes = b"") -> None:
        nodes = [node for step in plan.steps for node in step.at_clients]
        numbers = {node: number for number, node in enumerate(nodes)}
        self.steps = len(plan.steps)
        self.derived = derived
        self.discloses = bool(plan.disclosures)
        self._members = members
        aggregated, private = _aggregated(plan), plan.least_clients(len(members)) > 0
        self._scripts = [_script(step, numbers, aggregated, private) for step in plan.steps]
        self._inputs: dict[int, ClientInputs] = {
            numbers[node]: node.operation for node in nodes if node.kind is Kind.INPUT
        }
        self._needed_after = [
            set().union(*(script.reads for script in self._scripts[index + 1 :]))
            for index in range(len(self._scripts))
        ]
        self.encoding_of: EncodingOf = ArrayEncoding
        self._kept: dict[int, dict[int, Any]] = {}
        self._encodings: dict[int, StepEncoding] = {}

    def shard(self, clients: Sequence[int]) -> Self:
        program = copy.copy(self)
        program._inputs = {n: inputs.shard(clients) for n, inputs in self._inputs.items()}
        return program

    def step(
        self,
        client: int,
        index: int,
        broadcast: Buffer,
        personal: Buffer,
        randomness: RandomnessFor,
    ) -> Contribution:
        script, who = self._scripts[index], Party(self._members[client])
        slots = self._kept.pop(client, {})
        slots |= _receive(script.shared, broadcast) | _receive(script.personal, personal)
        try:
            for number, reader in script.inputs:
                slots[number] = reader.read(self._inputs[number].load(client))
            for number, function, arguments in script.calls:
                slots[number] = function(*[slots[argument] for argument in arguments])
        except InputError as error:
            raise type(error)(who, ", ", *error.parts) from None
        except Exception as error:
            error.add_note(f"raised at {who}")
            raise
        if kept := {n: slots[n] for n in self._needed_after[index] if n in slots}:
            self._kept[client] = kept
        clear = b""
        if script.clear.numbers:
            sent = tuple(slots[number] for number in script.clear.numbers)
            clear = serialization.to_bytes(sent, script.clear.type)
        if not script.sums:
            return Contribution(clear, None, Encoded())
        encoding = self._encoding(index, slots)
        operands = [slots[numbers[0]] for _, numbers in script.sums]
        inputs = values.flatten(tuple(operands))
        return Contribution(
            clear, encoding.spec, encoding.encode(operands, who, randomness(encoding.spec)), inputs
        )

    def _encoding(self, index: int, slots: dict[int, Any]) -> StepEncoding:
        sums = []
        for secure, (operand, *agreed) in self._scripts[index].sums:
            shapes = slots[agreed[0]] if agreed else None
            if agreed and [s.tolist() for s in shapes or ()] != [
                list(array.shape) for array in values.flatten(slots[operand])
            ]:
                raise ProtocolError(f"the server's shapes for {secure.uri} are not this client's")
            sums.append((secure, shapes))
        if index not in self._encodings:
            clients = len(self._members)
            self._encodings[index] = StepEncoding(
                [s.encoding(x, clients, self.encoding_of) for s, x in sums]
            )
        return self._encodings[index]


def _aggregated(plan: Plan) -> set[Node]:
    """The nodes that go into an aggregation with no local computation on the way."""
    ends = [n for step in plan.steps for n in (*step.clear, *step.secure)]
    operands = [
        n.dependencies[0] for n in ends if n.kind is not Kind.GATHER and n.label != CLIENT_RESULT
    ]
    return set(postorder(operands, (), lambda node: node.label == ZIP))


def _script(
    step: PlannedStep, numbers: dict[Node, int], aggregated: set[Node], private: bool
) -> _Script:
    def slots(nodes: Sequence[Node]) -> _Slots:
        return _Slots([numbers[node] for node in nodes], joint_type(nodes))

    def arguments(node: Node) -> list[int]:
        return [numbers[dependency] for dependency in node.dependencies]

    def reader(node: Node) -> LabelledInput:
        first = node.operation.at_hand(0) if node.operation else None
        return LabelledInput(
            node.type, node.label, first, aggregated=node in aggregated, private=private
        )

    return _Script(
        shared=slots(step.of(Kind.BROADCAST)),
        personal=slots(step.of(Kind.SCATTER)),
        inputs=[(numbers[node], reader(node)) for node in step.of(Kind.INPUT)],
        calls=[(numbers[node], node.operation, arguments(node)) for node in step.of(Kind.LOCAL)],
        clear=slots([node.dependencies[0] for node in step.clear]),
        sums=[(node.operation, arguments(node)) for node in step.secure],
    )


def _receive(slots: _Slots, data: Buffer) -> dict[int, Any]:
    if not slots.numbers:
        return {}
    try:
        received = serialization.from_bytes(bytes(data), slots.type)
    except InputError as error:
        raise ProtocolError(f"the server's values do not fit the computation: {error}") from None
    return dict(zip(slots.numbers, received, strict=True))
