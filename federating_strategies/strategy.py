"""The interface between the interpreter and the meaning of placed values."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import federated_language as fl

from federating_strategies import composites, values

Call = Callable[[Any, Any], Any]
"""`call(function, argument)` runs a function of the computation on an unplaced value."""


class FederatingStrategy(abc.ABC):
    """Decides how placed values are held, and what the federated intrinsics do to them.

    Unplaced values are NumPy arrays, tuples for structs and lists for sequences. A placed value is
    any object of the strategy's choice but a tuple. It may stand for work that is not done yet.

    Example:
        >>> import asyncio
        >>> class PlainSums(sa.FederatingStrategy):  # It hides nothing.
        ...     def place(self, value, type_spec, path):
        ...         return list(value)
        ...
        ...     def intrinsic(self, uri, argument, signature, call):
        ...         if uri != "federated_sum":
        ...             raise sa.InputError(f"{uri} is not supported")
        ...         return np.int32(sum(argument))
        ...
        ...     def compute(self, placed):
        ...         return [value for value, _ in placed]
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_sum(counts)
        >>> async def run(executor, counts):
        ...     function = await executor.create_value(total)
        ...     argument = await executor.create_value(counts, total.type_signature.parameter)
        ...     return await (await executor.create_call(function, argument)).compute()
        >>> int(asyncio.run(run(sa.FederatingExecutor(PlainSums()), [1, 2, 3])))
        6
    """

    @abc.abstractmethod
    def place(self, value: Any, type_spec: fl.FederatedType, path: str) -> Any:
        """Returns the strategy's own form of a caller's placed value.

        Args:
            value: One member for each client, or a single one if the type is all-equal.
            type_spec: Its federated type.
            path: Names the value in errors.

        Raises:
            InputError: The value does not fit the type.
        """

    @abc.abstractmethod
    def intrinsic(self, uri: str, argument: Any, signature: fl.FunctionType, call: Call) -> Any:
        """Returns a federated intrinsic's placed result.

        Args:
            uri: The intrinsic's name, such as "federated_sum".
            argument: Its argument, or a tuple of several.
            signature: Its type in this call.
            call: `call(function, argument)` runs a function of the computation on unplaced values.

        Raises:
            InputError: The strategy refuses this intrinsic.
        """

    @abc.abstractmethod
    def compute(self, placed: Sequence[tuple[Any, fl.FederatedType]]) -> list[Any]:
        """Ends an invocation, and does any work that was put off.

        Args:
            placed: The placed results, each with its type.

        Returns:
            For each result its member or, unless it is all-equal, a list with one for each client.
        """


def embed(strategy: FederatingStrategy, value: Any, type_spec: fl.Type, path: str) -> Any:
    """Turns a caller's value into the interpreter's."""
    if isinstance(type_spec, fl.FederatedType):
        return strategy.place(value, type_spec, path)
    if not isinstance(type_spec, fl.StructType) or composites.kind_of(value, type_spec):
        return values.from_python(value, type_spec, path)
    parts = [None] * len(type_spec) if value is None else value  # Data that is held elsewhere.
    members = zip(values.struct_elements(parts, type_spec, path), type_spec.items(), strict=True)
    return tuple(
        embed(strategy, member, member_type, f"{path}[{name or index!r}]")
        for index, (member, (name, member_type)) in enumerate(members)
    )


def materialize(strategy: FederatingStrategy, value: Any, type_spec: fl.Type) -> Any:
    """Turns the interpreter's value into a canonical one, computing all placed parts together."""
    leaves = [(leaf, leaf_type) for _, leaf, leaf_type in values.leaves(value, type_spec)]
    placed = [pair for pair in leaves if isinstance(pair[1], fl.FederatedType)]
    results = iter(strategy.compute(placed))
    flat = [next(results) if isinstance(t, fl.FederatedType) else leaf for leaf, t in leaves]
    return values.unflatten(flat, type_spec)
