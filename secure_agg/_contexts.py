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
from secure_agg_crypto.checks import check_flag, check_integer
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.report import Observer, Report


class SecureAggregationStrategy(SimulatedStrategy):
    """Hosts every placement, and runs each stage's secure sums as one protocol run.

    The arguments are those of `context`. `last_report` describes the latest invocation.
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
    """A factory for federated-language's execution contexts. The arguments are `context`'s."""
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

    def __init__(self, factory: fl.framework.ExecutorFactory) -> None:
        super().__init__(factory, cardinality_inference_fn=_cardinalities)  # type: ignore[call-arg]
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


class AsyncSecureExecutionContext(_Installable, fl.framework.AsyncExecutionContext):
    """A computation called in it returns a coroutine."""


def context(
    protocol: Protocol | str = "pairwise",
    num_clients: int | None = None,
    dropouts: Mapping[int, str] | None = None,
    **settings: Any,
) -> SecureExecutionContext:
    """A context, for a `with` block, in which computations' secure sums use real cryptography.

    Args:
        protocol: A protocol, or its name.
        num_clients: Needed only when no argument is placed at the clients.
        dropouts: When some clients leave, by index, in the first stage of aggregation.
        **settings: `allow_plain_aggregation` (True), `allow_unsafe_ops` (False), and `backend`,
            `channels` and `observer` as in `secure_sum`. Or `remote`, an executor service's
            address, with its gRPC `credentials`.
    """
    return SecureExecutionContext(executor_factory(protocol, num_clients, dropouts, **settings))


def async_context(
    protocol: Protocol | str = "pairwise",
    num_clients: int | None = None,
    dropouts: Mapping[int, str] | None = None,
    **settings: Any,
) -> AsyncSecureExecutionContext:
    """Like `context`, but calls are awaited."""
    return AsyncSecureExecutionContext(
        executor_factory(protocol, num_clients, dropouts, **settings)
    )


def set_default_context(
    protocol: Protocol | str = "pairwise",
    num_clients: int | None = None,
    dropouts: Mapping[int, str] | None = None,
    **settings: Any,
) -> SecureExecutionContext:
    """Makes a `context` this thread's default, and returns it."""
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
