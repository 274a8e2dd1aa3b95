"""A federated computation between machines. Each party interprets it, hosting only itself."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import federated_language as fl

from federating_strategies import serialization, values
from federating_strategies.compiled import Parsed
from federating_strategies.interpreter import Interpreter
from federating_strategies.simulation.inputs import ClientInputs, is_loader
from federating_strategies.staged.nodes import Node
from federating_strategies.staged.plan import Plan
from federating_strategies.staged.strategy import StagedStrategy
from federating_strategies.strategy import FederatingStrategy, embed, materialize
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.report import Report
from secure_agg_crypto.rounds.steps import SitOutError
from secure_agg_crypto.vectors.packing import Buffer

Placed = Sequence[tuple[Node, fl.FederatedType]]
RunPlan = Callable[[Plan, bytes, bytes], tuple[list[Any], Report]]
"""Runs a plan, given the unplaced arguments and the hash of the unplaced results."""


class _Recorder(Interpreter):
    """Hashes what it computes without a placement, so that parties notice if they differ."""

    def __init__(self, strategy: FederatingStrategy, allow_unsafe_ops: bool) -> None:
        super().__init__(strategy, allow_unsafe_ops)
        self.derived = hashlib.sha256()

    def call_local(self, function: Any, argument: Any) -> Any:
        result = super().call_local(function, argument)
        self.derived.update(serialization.to_bytes(result, function.type_signature.result))
        return result


class ServerStrategy(StagedStrategy):
    """Hosts the server. It has no call with which to ask a client for a value."""

    def __init__(self, clients: int, run: RunPlan, allow_unsafe_ops: bool) -> None:
        self._clients = clients
        self._run = run
        self._interpreter = _Recorder(self, allow_unsafe_ops)

    def invoke(self, parsed: Parsed, signature: fl.FunctionType, given: Any) -> tuple[Any, Report]:
        argument = None
        self._public = b""
        if signature.parameter is not None:
            argument = embed(self, given, signature.parameter, "value")
            leaves = _unplaced(values.leaves(argument, signature.parameter))
            self._public = serialization.to_bytes(tuple(x for _, x, _ in leaves), _joint(leaves))
        elif given is not None:
            raise InputError("this computation takes no argument")
        result = self._interpreter.call(self._interpreter.evaluate(parsed.block, {}), argument)
        result = materialize(self, result, signature.result)
        return values.to_python(result, signature.result), self._report

    def client_input(self, value: Any, type_spec: fl.Type, path: str) -> None:
        if value is not None:
            raise InputError(f"{path} is the clients' own data; pass None in its place")

    def compute(self, placed: Placed) -> list[Any]:
        plan, derived = self.plan(placed, self._clients), self._interpreter.derived.digest()
        results, self._report = self._run(plan, self._public, derived)
        return results


class ClientStrategy(StagedStrategy):
    """Hosts one client. It ends with the plan, whose steps the client takes when it is asked."""

    def __init__(self, client: int, clients: int, allow_unsafe_ops: bool) -> None:
        self.takes_public_values = False
        self._client = client
        self._clients = clients
        self._interpreter = _Recorder(self, allow_unsafe_ops)

    def prepare(self, parsed: Parsed, public: Buffer, data: Any) -> tuple[Plan, bytes]:
        signature, argument = parsed.block.type_signature, None
        if signature.parameter is not None:
            leaves = values.leaves(None, signature.parameter)
            unplaced = iter(serialization.from_bytes(bytes(public), _joint(_unplaced(leaves))))
            self.takes_public_values = bool(_unplaced(leaves))
            own = [path for path, _, t in leaves if _is_client_data(t)]
            load = functools.cache(lambda: _by_path(data() if is_loader(data) else data, own))
            flat = [
                self.place(load, t, path) if isinstance(t, fl.FederatedType) else next(unplaced)
                for path, _, t in leaves
            ]
            argument = values.unflatten(flat, signature.parameter)
        result = self._interpreter.call(self._interpreter.evaluate(parsed.block, {}), argument)
        materialize(self, result, signature.result)
        return self._plan, self._interpreter.derived.digest()

    def client_input(self, value: Any, type_spec: fl.Type, path: str) -> ClientInputs:
        return ClientInputs({self._client: lambda: value()[path]})

    def server_input(self, value: Any, type_spec: fl.Type, path: str) -> None:
        return None

    def compute(self, placed: Placed) -> list[Any]:
        self._plan = self.plan(placed, self._clients)
        return [None] * len(placed)


def _is_client_data(type_spec: fl.Type) -> bool:
    return isinstance(type_spec, fl.FederatedType) and not type_spec.all_equal


def _unplaced(leaves: list[tuple[str, Any, fl.Type]]) -> list[tuple[str, Any, fl.Type]]:
    return [leaf for leaf in leaves if not isinstance(leaf[2], fl.FederatedType)]


def _joint(leaves: list[tuple[str, Any, fl.Type]]) -> fl.StructType:
    return fl.StructType([(None, leaf_type) for _, _, leaf_type in leaves])


def _by_path(data: Any, paths: list[str]) -> dict[str, Any]:
    if data is None:
        raise SitOutError
    if len(paths) == 1:
        return {paths[0]: data}
    if not isinstance(data, tuple | list) or len(data) != len(paths):
        raise InputError(f"the data must be a tuple with an entry for each of {', '.join(paths)}")
    return dict(zip(paths, data, strict=True))
