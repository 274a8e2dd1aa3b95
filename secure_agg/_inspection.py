"""What a computation would do, read from the computation alone. Nothing in it is run."""

import hashlib
from collections.abc import Sequence
from typing import Any

import federated_language as fl

from federating_strategies import compiled, values
from federating_strategies.interpreter import Interpreter
from federating_strategies.staged.nodes import Node
from federating_strategies.staged.plan import Plan
from federating_strategies.staged.strategy import StagedStrategy
from federating_strategies.strategy import materialize


def computation_digest(computation: Any) -> str:
    """Returns the SHA-256, in hex, by which a client's operator approves a computation.

    Args:
        computation: One with declared parameter types, or its `Computation` message.

    Raises:
        InputError: It is neither.

    Example:
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> digest = sa.computation_digest(total)
        >>> len(digest), digest == sa.computation_digest(total.to_proto())
        (64, True)
    """
    return hashlib.sha256(compiled.canonical_bytes(computation)).hexdigest()


def plan_of(computation: Any) -> Plan:
    block, strategy = compiled.parse(computation).block, _Planner()
    interpreter, signature = (
        _PlanningInterpreter(strategy, allow_unsafe_ops=False),
        block.type_signature,
    )
    argument = None
    if signature.parameter is not None:
        flat = [
            strategy.place(None, t, path) if isinstance(t, fl.FederatedType) else None
            for path, _, t in values.leaves(None, signature.parameter)
        ]
        argument = values.unflatten(flat, signature.parameter)
    result = interpreter.call(interpreter.evaluate(block, {}), argument)
    materialize(strategy, result, signature.result)
    return strategy.found


class _PlanningInterpreter(Interpreter):
    """Unplaced values cannot change a plan, so None stands for each."""

    def call_local(self, function: Any, argument: Any) -> Any:
        result = function.type_signature.result
        return values.unflatten([None] * len(values.leaves(None, result)), result)


class _Planner(StagedStrategy):
    def server_input(self, value: Any, type_spec: fl.Type, path: str) -> None:
        return None

    def compute(self, placed: Sequence[tuple[Node, fl.FederatedType]]) -> list[Any]:
        self.found = self.plan(placed, 0)
        return [None] * len(placed)
