"""The strategy, executor factory and execution contexts that run computations securely."""

import contextlib
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

import federated_language as fl

from federating_strategies import values
from federating_strategies.channels import ChannelGrid
from federating_strategies.executor import FederatingExecutor
from federating_strategies.simulation.hosts import Backend
from federating_strategies.staged.simulated import SimulatedStrategy
from secure_agg._scenario import scenario
from secure_agg._threads import wait_for
from secure_agg_crypto.checks import check_flag, check_integer
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.report import Observer, Report


class SecureAggregationStrategy(SimulatedStrategy):
    """Simulates every party, and runs each stage's secure sums as one protocol run.

    Give it to a `FederatingExecutor`. For most uses, `context` is simpler.

    Args:
        protocol: A protocol, or its name, such as "pairwise" or "two-server".
        num_clients: Needed only when no argument is placed at the clients.
        dropouts: When some clients leave the first stage of aggregation, by index: "before_keys",
            "before_shares", "before_upload" or "after_upload".
        allow_plain_aggregation: False refuses a computation that aggregates in the clear.
        backend: Where the clients run: "local", "ray" or a `Ray`.
        channels: The `ChannelGrid` that carries broadcasts and plain aggregates.
        observer: A function that is called for each protocol message.

    Attributes:
        last_report: The `Report` of the latest invocation that succeeded, or None.

    Raises:
        InputError: A setting is wrong.

    Example:
        >>> import asyncio
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> async def run(executor, counts):
        ...     function = await executor.create_value(total)
        ...     argument = await executor.create_value(counts, total.type_signature.parameter)
        ...     return await (await executor.create_call(function, argument)).compute()
        >>> strategy = sa.SecureAggregationStrategy(dropouts={3: "before_upload"})
        >>> int(asyncio.run(run(sa.FederatingExecutor(strategy), [1, 2, 3, 4])))
        6
        >>> strategy.last_report.dropped
        (3,)
    """

    def __init__(
        self,
        protocol: Protocol | str = "pairwise",
        num_clients: int | None = None,
        dropouts: Mapping[int, str] | None = None,
        *,
        allow_plain_aggregation: bool = True,
        backend: Backend | str = "local",
        channels: ChannelGrid | None = None,
        observer: Observer | None = None,
    ) -> None:
        setting = scenario(protocol, dropouts, backend, channels, observer)
        super().__init__(setting, num_clients, allow_plain_aggregation)


class _Factory(fl.framework.ExecutorFactory):
    def __init__(
        self,
        protocol: Protocol | str = "pairwise",
        num_clients: int | None = None,
        dropouts: Mapping[int, str] | None = None,
        *,
        allow_plain_aggregation: bool = True,
        allow_unsafe_ops: bool = False,
        backend: Backend | str = "local",
        channels: ChannelGrid | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.last_report: Report | None = None
        self._scenario = scenario(protocol, dropouts, backend, channels, observer)
        self._clients = (
            None if num_clients is None else check_integer("num_clients", num_clients, least=0)
        )
        self._allow_plain_aggregation = check_flag(
            "allow_plain_aggregation", allow_plain_aggregation
        )
        self._allow_unsafe_ops = check_flag("allow_unsafe_ops", allow_unsafe_ops)

    def create_executor(self, cardinalities: Mapping[Any, int]) -> FederatingExecutor:
        self.last_report = None
        clients = cardinalities.get(fl.CLIENTS) if self._clients is None else self._clients
        plain = self._allow_plain_aggregation
        strategy = SimulatedStrategy(self._scenario, clients, plain, self._keep)
        return FederatingExecutor(strategy, allow_unsafe_ops=self._allow_unsafe_ops)

    def clean_up_executor(self, cardinalities: Mapping[Any, int]) -> None:
        """Each invocation has an executor of its own, so there is nothing to reset."""

    def _keep(self, report: Report) -> None:
        self.last_report = report


def executor_factory(
    protocol: Protocol | str = "pairwise",
    num_clients: int | None = None,
    dropouts: Mapping[int, str] | None = None,
    *,
    remote: str | None = None,
    credentials: Any = None,
    **settings: Any,
) -> fl.framework.ExecutorFactory:
    """Returns a factory of secure executors, for federated-language's own execution contexts.

    Each `SyncExecutionContext` of theirs keeps its threads and three open files until the process
    ends, so make one and use it again. `context` keeps none between calls.

    Args:
        protocol: A protocol, or its name, such as "pairwise" or "two-server".
        num_clients: Needed only when no argument is placed at the clients.
        dropouts: When some clients leave the first stage of aggregation, by index: "before_keys",
            "before_shares", "before_upload" or "after_upload".
        remote: HOST:PORT of an executor service to run calls in. It has its own protocol and
            settings, so only `num_clients` and `credentials` go with this.
        credentials: From `grpc.ssl_channel_credentials`, for a `remote` beyond loopback.
        **settings: `allow_plain_aggregation`, `allow_unsafe_ops`, `backend`, `channels` and
            `observer`, as in `context`.

    Raises:
        InputError: A setting is wrong, or does not go with the others.

    Example:
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> context = fl.framework.SyncExecutionContext(sa.executor_factory("two-server"))
        >>> with fl.framework.get_context_stack().install(context):
        ...     print(total([1, 2, 3]))
        6
    """
    if remote is None:
        if credentials is not None:
            raise InputError("credentials are for remote=, which is not given")
        return _Factory(protocol, num_clients, dropouts, **settings)
    local = [*settings, *["protocol"] * (protocol != "pairwise"), *["dropouts"] * bool(dropouts)]
    if local:
        raise InputError(f"{local[0]} cannot go with remote=: the service has its own settings")
    from secure_agg._service.remote import remote_factory

    return remote_factory(remote, num_clients=num_clients, credentials=credentials)


class _Installable:
    """Is the current context inside a `with` block."""

    executor_factory: Any

    def __init__(self) -> None:
        self._installs: list[contextlib.AbstractContextManager[Any]] = []

    @property
    def last_report(self) -> Report | None:
        """The report of the latest invocation, if it succeeded and ran here."""
        return getattr(self.executor_factory, "last_report", None)

    def __enter__(self) -> Self:
        self._installs.append(fl.framework.get_context_stack().install(self))
        self._installs[-1].__enter__()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._installs.pop().__exit__(None, None, None)


class SecureExecutionContext(_Installable, fl.framework.SyncExecutionContext):
    """A computation called in it returns its result."""

    def __init__(self, factory: fl.framework.ExecutorFactory) -> None:
        # SyncExecutionContext's own would start a loop and a thread that are never freed.
        _Installable.__init__(self)
        self._awaited = AsyncSecureExecutionContext(factory)

    @property
    def executor_factory(self) -> Any:
        return self._awaited.executor_factory

    def invoke(self, comp: Any, arg: Any) -> Any:
        return wait_for(lambda: self._awaited.invoke(comp, arg))


class AsyncSecureExecutionContext(_Installable, fl.framework.AsyncExecutionContext):
    """A computation called in it returns a coroutine."""

    def __init__(self, factory: fl.framework.ExecutorFactory) -> None:
        _Installable.__init__(self)
        fl.framework.AsyncExecutionContext.__init__(
            self, factory, cardinality_inference_fn=_cardinalities
        )


def context(
    protocol: Protocol | str = "pairwise",
    num_clients: int | None = None,
    dropouts: Mapping[int, str] | None = None,
    **settings: Any,
) -> SecureExecutionContext:
    """Returns a context, for a `with` block, in which secure sums use real cryptography.

    It simulates every party. After a call, its `last_report` is that call's `Report`.

    Args:
        protocol: A protocol, or its name, such as "pairwise" or "two-server".
        num_clients: Needed only when no argument is placed at the clients.
        dropouts: When some clients leave the first stage of aggregation, by index: "before_keys",
            "before_shares", "before_upload" or "after_upload".
        **settings: Any of those listed below.

    Raises:
        InputError: A setting is wrong, or does not go with the others.

    Example:
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> with sa.context() as context:
        ...     print(total([1, 2, 3]))
        6
        >>> context.last_report.included
        (0, 1, 2)

    The settings are:

    - `allow_plain_aggregation`: False refuses a computation that aggregates in the clear.
    - `allow_unsafe_ops`: True runs graphs that read or write files or call Python.
    - `backend`: Where the clients run: "local", "ray" or a `Ray`.
    - `channels`: The `ChannelGrid` that carries broadcasts and plain aggregates. Protocols take
      their keys from it, and seal their own messages.
    - `observer`: A function that is called for each protocol message.
    - `remote`: HOST:PORT of an executor service to run calls in. It has its own protocol and
      settings, so only `num_clients` and `credentials` go with this.
    - `credentials`: From `grpc.ssl_channel_credentials`, for a `remote` beyond loopback.

    A computation runs by these rules:

    - Each aggregation runs in the earliest stage that its inputs allow. A stage has one protocol
      run and one set of survivors, so a result of two stages can mix two sets.
    - Dropouts last for the call. In a client-placed result, a dropped client's entry is None.
    - If a secure sum's type leaves a size open, the clients first tell the server their shapes.
    - `+`, `-`, `*` and `/` work on matching structures, scalars and Python numbers. Integer
      overflow is an error.
    - Types have no labels, so clients' pandas objects are lined up with the first's. Other labels
      are an error in what is aggregated directly, and a warning in what a local computation reads.
      With loaders, or between machines, they go by position, with a warning: reindex to the public
      labels first.
    """
    return SecureExecutionContext(executor_factory(protocol, num_clients, dropouts, **settings))


def async_context(
    protocol: Protocol | str = "pairwise",
    num_clients: int | None = None,
    dropouts: Mapping[int, str] | None = None,
    **settings: Any,
) -> AsyncSecureExecutionContext:
    """Returns a context like that of `context`, in which calls are awaited.

    Args:
        protocol: A protocol, or its name, such as "pairwise" or "two-server".
        num_clients: Needed only when no argument is placed at the clients.
        dropouts: When some clients leave the first stage of aggregation, by index: "before_keys",
            "before_shares", "before_upload" or "after_upload".
        **settings: `allow_plain_aggregation`, `allow_unsafe_ops`, `backend`, `channels`,
            `observer`, `remote` and `credentials`, as in `context`.

    Raises:
        InputError: A setting is wrong, or does not go with the others.

    Example:
        >>> import asyncio
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> async def main():
        ...     with sa.async_context():
        ...         print(await total([1, 2, 3]))
        >>> asyncio.run(main())
        6
    """
    return AsyncSecureExecutionContext(
        executor_factory(protocol, num_clients, dropouts, **settings)
    )


def set_default_context(
    protocol: Protocol | str = "pairwise",
    num_clients: int | None = None,
    dropouts: Mapping[int, str] | None = None,
    **settings: Any,
) -> SecureExecutionContext:
    """Makes a `context` this thread's default, so that calls need no `with` block.

    Args:
        protocol: A protocol, or its name, such as "pairwise" or "two-server".
        num_clients: Needed only when no argument is placed at the clients.
        dropouts: When some clients leave the first stage of aggregation, by index: "before_keys",
            "before_shares", "before_upload" or "after_upload".
        **settings: `allow_plain_aggregation`, `allow_unsafe_ops`, `backend`, `channels`,
            `observer`, `remote` and `credentials`, as in `context`.

    Returns:
        The context, whose `last_report` describes the latest call.

    Raises:
        InputError: A setting is wrong, or does not go with the others.

    Example:
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> context = sa.set_default_context()
        >>> print(total([1, 2, 3]))
        6
        >>> fl.framework.set_no_default_context()
    """
    default = context(protocol, num_clients, dropouts, **settings)
    fl.framework.set_default_context(default)
    return default


def _cardinalities(value: Any, type_spec: fl.Type, path: str = "value") -> dict[Any, int]:
    """Unlike federated-language's, this matches dicts by key and quotes no value in errors."""
    if isinstance(type_spec, fl.FederatedType) and not type_spec.all_equal:
        return {type_spec.placement: len(values.client_members(value, type_spec, path))}
    found: dict[Any, int] = {}
    if isinstance(type_spec, fl.StructType):
        members = values.struct_elements(value, type_spec, path)
        for index, (name, member_type) in enumerate(type_spec.items()):
            found = (
                _cardinalities(members[index], member_type, f"{path}[{name or index!r}]") | found
            )
    return found
