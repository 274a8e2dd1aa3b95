"""federated-language's executor interface, over the interpreter and a strategy."""

import asyncio
from typing import Any

import federated_language as fl

from federating_strategies import compiled, values
from federating_strategies.interpreter import Interpreter
from federating_strategies.strategy import FederatingStrategy, embed, materialize
from secure_agg_crypto.checks import check_flag
from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.structure.containers import contents


class FederatedValue(fl.framework.ExecutorValue):
    """A value in a `FederatingExecutor`."""

    def __init__(
        self, strategy: FederatingStrategy, value: Any, type_spec: fl.Type, *, computed: bool
    ) -> None:
        self._strategy = strategy
        self._value = value
        self._type = type_spec
        self._computed = computed  # Whether it is canonical, as a call's result is.

    @property
    def type_signature(self) -> fl.Type:
        return self._type

    @property
    def reference(self) -> Any:
        """The value as the interpreter holds it."""
        if not self._computed:
            return self._value
        flat = [
            self._strategy.place(x, t, path) if isinstance(t, fl.FederatedType) else x
            for path, x, t in values.leaves(self._value, self._type)
        ]
        return values.unflatten(flat, self._type)

    def select(self, index: int) -> "FederatedValue":
        member, member_type = self._value[index], self._type[index]
        return FederatedValue(self._strategy, member, member_type, computed=self._computed)

    async def compute(self) -> Any:
        if fl.framework.type_contains(self._type, lambda t: isinstance(t, fl.FunctionType)):
            raise InputTypeError(f"a value of type {self._type} holds a function; call it")
        value = self._value
        if not self._computed:
            value = await asyncio.to_thread(materialize, self._strategy, value, self._type)
        return values.to_python(value, self._type)


class FederatingExecutor(fl.framework.Executor):
    """Evaluates computations, and leaves placed values to a strategy. A call is one invocation.

    Args:
        strategy: What the placements and the federated intrinsics mean.
        allow_unsafe_ops: Run graphs that read or write files or call Python.

    Raises:
        InputError: `allow_unsafe_ops` is not a switch. The methods raise it for a value of the
            wrong type, and for a computation that is refused or fails.

    Example:
        >>> import asyncio
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> async def run(executor, counts):
        ...     function = await executor.create_value(total)
        ...     argument = await executor.create_value(counts, total.type_signature.parameter)
        ...     return await (await executor.create_call(function, argument)).compute()
        >>> int(asyncio.run(run(sa.FederatingExecutor(sa.SecureAggregationStrategy()), [1, 2, 3])))
        6
    """

    def __init__(self, strategy: FederatingStrategy, *, allow_unsafe_ops: bool = False) -> None:
        self._strategy = strategy
        self._allow_unsafe_ops = check_flag("allow_unsafe_ops", allow_unsafe_ops)
        self._interpreter = Interpreter(strategy, allow_unsafe_ops)

    def close(self) -> None:
        """Nothing outlives a call, so there is nothing to release."""

    async def create_value(self, value: Any, type_spec: Any = None) -> FederatedValue:
        type_spec = getattr(value, "type_signature", None) if type_spec is None else type_spec
        type_spec = None if type_spec is None else fl.to_type(type_spec)
        if isinstance(value, fl.framework.IntrinsicDef):
            value = fl.framework.Intrinsic(value.uri, type_spec)
        if type_spec is None and not hasattr(value, "DESCRIPTOR"):
            raise InputTypeError(f"give the type of this {type(value).__name__}")
        if type_spec is None or isinstance(type_spec, fl.FunctionType):
            return await asyncio.to_thread(self._computation, value, type_spec)
        return self._wrap(embed(self._strategy, value, type_spec, "value"), type_spec)

    async def create_call(
        self, comp: FederatedValue, arg: FederatedValue | None = None
    ) -> FederatedValue:
        signature = comp.type_signature
        if not isinstance(signature, fl.FunctionType):
            raise InputTypeError(f"expected a function to call, found {signature}")
        expected, found = signature.parameter, None if arg is None else arg.type_signature
        if (expected is None) != (found is None) or (
            found is not expected and not expected.is_assignable_from(found)
        ):
            raise InputTypeError(f"expected an argument of type {expected}, found {found}")

        def invoke() -> Any:
            result = self._interpreter.call(comp.reference, None if arg is None else arg.reference)
            return materialize(self._strategy, result, signature.result)

        result = await asyncio.to_thread(invoke)
        return FederatedValue(self._strategy, result, signature.result, computed=True)

    async def create_struct(self, elements: Any) -> FederatedValue:
        items = named_members(elements)
        type_spec = fl.StructType([(name, member.type_signature) for name, member in items])
        return self._wrap(tuple(member.reference for _, member in items), type_spec)

    async def create_selection(self, source: FederatedValue, index: int) -> FederatedValue:
        type_spec = source.type_signature
        if not isinstance(type_spec, fl.StructType):
            raise InputTypeError(f"expected a struct to select from, found {type_spec}")
        if not 0 <= index < len(type_spec):
            raise InputError(f"index {index} is outside a struct of length {len(type_spec)}")
        return source.select(index)

    def _computation(self, computation: Any, type_spec: fl.Type | None) -> FederatedValue:
        parsed = compiled.parse(computation)
        found = parsed.block.type_signature
        declared = type_spec is None or type_spec is getattr(computation, "type_signature", None)
        if not declared and not fl.to_type(type_spec).is_assignable_from(found):
            raise InputTypeError(f"expected a computation of type {type_spec}, found {found}")
        parsed.check(self._allow_unsafe_ops)
        value = self._interpreter.evaluate(parsed.block, {})
        return self._wrap(value, found if type_spec is None else type_spec)

    def _wrap(self, value: Any, type_spec: fl.Type) -> FederatedValue:
        return FederatedValue(self._strategy, value, type_spec, computed=False)


def named_members(elements: Any) -> list[tuple[str | None, Any]]:
    """Reads the argument of `create_struct`, whose members may be pairs of a name and a value."""
    if (found := contents(elements)) is not None:
        return [x if isinstance(x, tuple) else (name, x) for name, x in found.items()]
    positional, named = fl.framework.unpack_args_from_struct(elements)  # Its unexported struct.
    return [*((None, member) for member in positional), *named.items()]
