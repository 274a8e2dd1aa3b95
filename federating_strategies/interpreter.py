"""The one interpreter of federated-language's building blocks.

It evaluates what has no placement at once, on canonical values. Placed values are opaque to it:
a strategy makes them, and says what the federated intrinsics mean.
"""

import functools
from dataclasses import dataclass
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import arithmetic, compiled, values
from federating_strategies.strategy import FederatingStrategy
from secure_agg_crypto.errors import InputError

_blocks = fl.framework
Scope = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Closure:
    block: fl.framework.Lambda
    scope: Scope


class Interpreter:
    """Without a strategy it runs the functions that are mapped over placed values."""

    def __init__(self, strategy: FederatingStrategy | None, allow_unsafe_ops: bool) -> None:
        self._strategy = strategy
        self._allow_unsafe_ops = allow_unsafe_ops
        self._local = self if strategy is None else Interpreter(None, allow_unsafe_ops)

    def evaluate(self, block: fl.framework.ComputationBuildingBlock, scope: Scope) -> Any:
        if isinstance(block, _blocks.Reference):
            if block.name not in scope:
                raise InputError(f"the computation uses {block.name!r}, which it does not define")
            return scope[block.name]
        if isinstance(block, _blocks.Selection):
            return self.evaluate(block.source, scope)[block.as_index()]
        if isinstance(block, _blocks.Struct):
            return tuple([self.evaluate(child, scope) for child in block.children()])
        if isinstance(block, _blocks.Call):
            function = self.evaluate(block.function, scope)
            argument = None if block.argument is None else self.evaluate(block.argument, scope)
            return self.call(function, argument)
        if isinstance(block, _blocks.Lambda):
            return Closure(block, dict(scope))
        if isinstance(block, _blocks.Block):
            scope = dict(scope)
            for name, local in block.locals:
                scope[name] = self.evaluate(local, scope)
            return self.evaluate(block.result, scope)
        if isinstance(block, _blocks.Literal):
            return values.from_python(block.value, block.type_signature, "a literal")
        if isinstance(block, _blocks.Intrinsic) and block.uri == "generic_zero":
            return arithmetic.zeros(block.type_signature)
        if isinstance(block, _blocks.Intrinsic | _blocks.CompiledComputation):
            return block
        raise InputError(f"a {type(block).__name__} block cannot be run; pass data as an argument")

    def call(self, function: Any, argument: Any) -> Any:
        if isinstance(function, Closure):
            scope = {**function.scope, function.block.parameter_name: argument}
            return self.evaluate(function.block.result, scope)
        if not (isinstance(function, _blocks.Intrinsic) and function.uri.startswith("federated_")):
            return self.call_local(function, argument)
        if self._strategy is None:
            raise InputError(f"{function.uri} cannot run inside a function that is itself placed")
        signature = function.type_signature
        return self._strategy.intrinsic(function.uri, argument, signature, self._local.call)

    def call_local(self, function: Any, argument: Any) -> Any:
        """Runs a compiled computation, or an intrinsic that has no placement."""
        if isinstance(function, _blocks.CompiledComputation):
            return compiled.runner(function, self._allow_unsafe_ops)(argument)
        call, result = self._local.call, function.type_signature.result
        match function.uri.split("_", 1):
            case ["sequence", "map"]:
                return [call(argument[0], element) for element in argument[1]]
            case ["sequence", "reduce"]:
                elements, zero, fold = argument
                return functools.reduce(lambda so_far, x: call(fold, (so_far, x)), elements, zero)
            case ["sequence", "sum"]:
                return arithmetic.total(argument, result)
            case ["generic" | "scalar", name] if name in arithmetic.OPERATORS:
                flat = values.flatten(arithmetic.apply(name, *argument))
                leaves = values.leaves(values.unflatten(flat, result), result)
                return values.unflatten([np.asarray(x, t.dtype) for _, x, t in leaves], result)
        raise InputError(f"the intrinsic {function.uri} is not supported")
