"""An executor whose values live in an executor service."""

import asyncio
import collections
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import federated_language as fl

from federating_strategies import serialization, values
from federating_strategies.executor import named_members
from federating_strategies.serialization import decoding
from federating_strategies.serialization import executor_pb2 as pb
from secure_agg_crypto.errors import InputError, InputTypeError, ProtocolError

if TYPE_CHECKING:
    import grpc

    from secure_agg._service.connection import Connection


class RemoteExecutor(fl.framework.Executor):
    """Runs computations in the `secure-agg executor-service` at HOST:PORT.

    The service is a simulation, and sees every client's data. It frees a value once this process
    drops it, and all of them on `close`.

    Args:
        address: HOST:PORT.
        cardinalities: `{fl.CLIENTS: n}`, unless the computations have no clients.
        credentials: From `grpc.ssl_channel_credentials`. Needed beyond loopback.

    Raises:
        InputError: The address or a count is wrong, or credentials are wrong or missing.
        ProtocolError: The service cannot be reached, or its reply is malformed.

    Example:
        >>> import asyncio, subprocess, sysconfig
        >>> async def echo(address):
        ...     executor = sa.RemoteExecutor(address)
        ...     print(await (await executor.create_value(7, np.int32)).compute())
        ...     executor.close()
        >>> program = sysconfig.get_path("scripts") + "/secure-agg"
        >>> command = [program, "executor-service", "--listen", "127.0.0.1:0"]
        >>> with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        ...     try:
        ...         asyncio.run(echo(service.stdout.readline().strip()))
        ...     finally:
        ...         service.terminate()
        7

    It never retries. The service's gRPC status becomes an error as follows:

    - `INVALID_ARGUMENT` is an `InputError`: a malformed request, a wrong type, a value out of
      range, or a refused or failing graph.
    - `RESOURCE_EXHAUSTED` is one too, for a limit of the service.
    - So is `NOT_FOUND`: the executor or value was disposed of or idle too long, or the service
      restarted. The next call opens a new executor. Disposing of what is gone succeeds.
    - `ABORTED` is the protocol's own `TooFewClientsError` or `ProtocolError`.
    - `INTERNAL`, whose details the service logs, is a `ProtocolError`. So is `UNAVAILABLE`, which
      means that the connection or TLS failed.

    The service itself never answers `UNAVAILABLE` or `FAILED_PRECONDITION`, which TFF retries
    without end. TFF does retry while the service is down.
    """

    def __init__(
        self,
        address: str,
        cardinalities: Mapping[Any, int] | None = None,
        *,
        credentials: "grpc.ChannelCredentials | None" = None,
    ) -> None:
        self._connection = _connect(address, credentials)
        request = pb.GetExecutorRequest()
        for placement, count in (cardinalities or {}).items():
            _check_count(count)
            request.cardinalities.add(cardinality=count).placement.uri = placement.uri
        self._id = self._connection.call_briefly("GetExecutor", request).executor
        self._dropped: collections.deque[pb.ValueRef] = collections.deque()
        # federated-language's contexts ask for an executor for each call, and never close one.
        self._farewell = "DisposeExecutor", pb.DisposeExecutorRequest(executor=self._id)
        self._finalizer = weakref.finalize(self, self._connection.dispose_later, *self._farewell)

    def close(self) -> None:
        if self._finalizer.detach():
            self._connection.dispose(*self._farewell)

    async def create_value(self, value: Any, type_spec: Any = None) -> "RemoteValue":
        proto, type_spec = await asyncio.to_thread(serialization.serialize_value, value, type_spec)
        request = pb.CreateValueRequest()
        request.value.CopyFrom(proto)
        return await self._create("CreateValue", request, type_spec)

    async def create_call(self, comp: Any, arg: Any = None) -> "RemoteValue":
        request = pb.CreateCallRequest(
            function_ref=self._reference(comp),
            argument_ref=None if arg is None else self._reference(arg),
        )
        if not isinstance(comp.type_signature, fl.FunctionType):
            raise InputTypeError(f"a value of type {comp.type_signature} cannot be called")
        return await self._create("CreateCall", request, comp.type_signature.result)

    async def create_struct(self, elements: Any) -> "RemoteValue":
        request, types = pb.CreateStructRequest(), []
        for name, member in named_members(elements):
            request.element.add(name=name, value_ref=self._reference(member))
            types.append((name, member.type_signature))
        return await self._create("CreateStruct", request, fl.StructType(types))

    async def create_selection(self, source: Any, index: int) -> "RemoteValue":
        reference, type_spec = self._reference(source), source.type_signature
        if not isinstance(type_spec, fl.StructType):
            raise InputTypeError(f"a value of type {type_spec} has no members to select")
        if index not in range(len(type_spec)):
            raise InputError(f"a struct of length {len(type_spec)} has no member {index!r}")
        request = pb.CreateSelectionRequest(source_ref=reference, index=index)
        return await self._create("CreateSelection", request, type_spec[index])

    async def _create(self, method: str, request: Any, type_spec: fl.Type) -> "RemoteValue":
        if dropped := [self._dropped.popleft() for _ in range(len(self._dropped))]:
            await self._call("Dispose", pb.DisposeRequest(value_ref=dropped))
        reference = (await self._call(method, request)).value_ref
        value = RemoteValue(self, reference, type_spec)
        weakref.finalize(value, self._dropped.append, reference)
        return value

    async def _compute(self, value: "RemoteValue") -> Any:
        response = await self._call("Compute", pb.ComputeRequest(value_ref=value.reference))
        type_spec = value.type_signature
        try:
            result, _ = await asyncio.to_thread(decoding.Decoder().read, response.value, type_spec)
        except InputError as error:
            raise ProtocolError(f"the executor service sent a wrong result: {error}") from None
        return values.to_python(result, type_spec)

    async def _call(self, method: str, request: Any) -> Any:
        if not self._finalizer.alive:
            raise InputError("this RemoteExecutor is closed; create a new one")
        request.executor.CopyFrom(self._id)
        return await self._connection.call(method, request)

    def _reference(self, value: Any) -> pb.ValueRef:
        if not isinstance(value, RemoteValue) or value.executor is not self:
            raise InputTypeError(
                f"expected a value that this executor created, found another {type(value).__name__}"
            )
        return value.reference


class RemoteValue(fl.framework.ExecutorValue):
    """A handle on a value in the service."""

    def __init__(
        self, executor: RemoteExecutor, reference: pb.ValueRef, type_spec: fl.Type
    ) -> None:
        self.executor = executor
        self._reference = reference
        self._type_spec = type_spec

    @property
    def reference(self) -> pb.ValueRef:
        return self._reference

    @property
    def type_signature(self) -> fl.Type:
        return self._type_spec

    async def compute(self) -> Any:
        return await self.executor._compute(self)


def remote_factory(
    address: str,
    *,
    num_clients: int | None = None,
    credentials: "grpc.ChannelCredentials | None" = None,
) -> fl.framework.ExecutorFactory:
    """Returns a factory of `RemoteExecutor`s. `num_clients` serves calls with no client values."""
    return _Factory(address, num_clients, credentials)


class _Factory(fl.framework.ExecutorFactory):
    def __init__(self, address: str, num_clients: int | None, credentials: Any) -> None:
        if num_clients is not None:
            _check_count(num_clients)
        self._address = address
        self._num_clients = num_clients
        self._credentials = credentials
        _connect(address, credentials)  # Checks both now; a channel dials only when it is used.

    def create_executor(self, cardinalities: Mapping[Any, int]) -> RemoteExecutor:
        counts = dict(cardinalities)
        if self._num_clients is not None:
            found = counts.setdefault(fl.CLIENTS, self._num_clients)
            if found != self._num_clients:
                raise InputError(
                    f"the arguments hold values for {found} clients, "
                    f"but num_clients is {self._num_clients}"
                )
        return RemoteExecutor(self._address, counts, credentials=self._credentials)

    def clean_up_executor(self, cardinalities: Mapping[Any, int]) -> None:
        """Has nothing to do: no executor is kept, and each frees itself when it is dropped."""


def _connect(address: str, credentials: Any) -> "Connection":
    from secure_agg._service.connection import Connection  # Importing gRPC is slow.

    return Connection(address, credentials)


def _check_count(count: Any) -> None:
    if not hasattr(count, "__index__") or not 0 <= count < 2**31:
        raise InputError(f"the number of clients must be a whole number, not {count!r}")
