"""The eight calls of `ExecutorGroup`, as messages in and messages out."""

import asyncio
from collections.abc import Mapping
from typing import Any

import federated_language as fl
import numpy as np
from google.protobuf.message import Message

from federating_strategies import serialization
from federating_strategies.serialization import decoding, protos
from federating_strategies.serialization import executor_pb2 as pb
from federating_strategies.values import size_in_bytes
from secure_agg._service.rpc import LimitError
from secure_agg._service.store import Session, Store
from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.structure.containers import contents

MAX_STRUCT_PARTS = 100_000
_OBJECT_BYTES = 128  # Charged for each tensor and container, so that empty ones are not free.


class Handlers:
    def __init__(
        self, factory: fl.framework.ExecutorFactory, store: Store, *, allow_unsafe_ops: bool
    ) -> None:
        self._factory = factory
        self._store = store
        self._allow_unsafe_ops = allow_unsafe_ops

    async def handle(self, request: Any, *, dataset_graphs: bool) -> Message:
        """Answers a request. `dataset_graphs` says how the caller reads sequences."""
        match request:
            case pb.GetExecutorRequest():
                cardinalities = self._cardinalities(request)
                executor_id = self._store.open(lambda: self._factory.create_executor(cardinalities))
                return pb.GetExecutorResponse(executor=pb.ExecutorId(id=executor_id))
            case pb.DisposeRequest():
                self._store.dispose(request.executor.id, [ref.id for ref in request.value_ref])
                return pb.DisposeResponse()
            case pb.DisposeExecutorRequest():
                self._store.close(request.executor.id)
                return pb.DisposeResponse()
        with self._store.use(request.executor.id) as session:
            if isinstance(request, pb.ComputeRequest):
                return await _compute(session, request, dataset_graphs)
            self._store.check_room(0)
            match request:
                case pb.CreateValueRequest():
                    value, size = await self._create_value(session, request)
                case pb.CreateCallRequest():
                    value, size = await _create_call(session, request)
                case pb.CreateStructRequest():
                    value, size = await _create_struct(session, request)
                case _:
                    value, size = await _create_selection(session, request)
            value_id = self._store.add(session, value, size)
            return pb.CreateResponse(value_ref=pb.ValueRef(id=value_id))

    def _cardinalities(self, request: pb.GetExecutorRequest) -> dict[Any, int]:
        counts = {entry.placement.uri: entry.cardinality for entry in request.cardinalities}
        clients = counts.pop(fl.CLIENTS.uri, None)
        if counts not in ({}, {fl.SERVER.uri: 1}) or (clients or 0) < 0:
            raise InputError("an executor has one server, zero or more clients, and nothing else")
        if (clients or 0) > self._store.limits.clients:
            raise LimitError(
                f"{clients} clients pass the service's limit of {self._store.limits.clients}; "
                "raise --max-clients"
            )
        return {} if clients is None else {fl.CLIENTS: clients}

    async def _create_value(
        self, session: Session, request: pb.CreateValueRequest
    ) -> tuple[Any, int]:
        decoder = decoding.Decoder(allow_unsafe_ops=self._allow_unsafe_ops)
        value, type_spec = await asyncio.to_thread(decoder.read, request.value, None)
        size = await asyncio.to_thread(_size, value)
        return await _embed(session.executor, value, type_spec), size


async def _embed(executor: Any, value: Any, type_spec: fl.Type) -> Any:
    if isinstance(type_spec, fl.StructType) and _holds_function(type_spec):
        members = zip(value, type_spec.items(), strict=True)
        return await executor.create_struct(
            [(name, await _embed(executor, member, kind)) for member, (name, kind) in members]
        )
    return await executor.create_value(value, type_spec)


async def _create_call(session: Session, request: pb.CreateCallRequest) -> tuple[Any, int]:
    function, size = session.get(request.function_ref.id)
    has_argument = request.HasField("argument_ref")
    argument, argument_size = session.get(request.argument_ref.id) if has_argument else (None, 0)
    if not isinstance(function.type_signature, fl.FunctionType):
        raise InputTypeError(f"a value of type {function.type_signature} cannot be called")
    result = await session.executor.create_call(function, argument)
    return result, await _measure(result, size + argument_size)


async def _create_struct(session: Session, request: pb.CreateStructRequest) -> tuple[Any, int]:
    members, size, parts = [], _OBJECT_BYTES, 1
    for element in request.element:
        member, member_size = session.get(element.value_ref.id)
        members.append((element.name or None, member))
        size += member_size
        # Without this, a few dozen structs of the previous struct twice make a billion parts.
        parts += fl.framework.type_count(member.type_signature, lambda _: True)
        if parts > MAX_STRUCT_PARTS:
            raise LimitError(f"a struct may have at most {MAX_STRUCT_PARTS} parts")
        protos.check_type_depth(member.type_signature, 1)
    try:
        fl.StructType([(name, member.type_signature) for name, member in members])
    except ValueError:
        raise InputError("a struct's names are repeated, or reserved by its type") from None
    return await session.executor.create_struct(members), size


async def _create_selection(
    session: Session, request: pb.CreateSelectionRequest
) -> tuple[Any, int]:
    source, size = session.get(request.source_ref.id)
    type_spec = source.type_signature
    if not isinstance(type_spec, fl.StructType):
        raise InputTypeError(f"a value of type {type_spec} has no members to select")
    if not 0 <= request.index < len(type_spec):
        raise InputError(f"a struct of length {len(type_spec)} has no member {request.index}")
    member = await session.executor.create_selection(source, request.index)
    return member, await _measure(member, size)


async def _compute(session: Session, request: pb.ComputeRequest, dataset_graphs: bool) -> Message:
    value, _ = session.get(request.value_ref.id)
    result = await value.compute()

    def respond() -> Message:
        response = pb.ComputeResponse()
        proto, _ = serialization.serialize_value(
            result, value.type_signature, dataset_graphs=dataset_graphs
        )
        response.value.CopyFrom(proto)
        return response

    return await asyncio.to_thread(respond)


async def _measure(value: Any, source_size: int) -> int:
    """Returns a value's size. A function may keep alive all that it was made from."""
    if _holds_function(value.type_signature):
        return source_size
    return await asyncio.to_thread(_size, await value.compute())


def _holds_function(type_spec: fl.Type) -> bool:
    return bool(fl.framework.type_contains(type_spec, lambda x: isinstance(x, fl.FunctionType)))


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return _OBJECT_BYTES + size_in_bytes(value)
    if isinstance(value, Message):
        return _OBJECT_BYTES + value.ByteSize()
    if isinstance(value, list | tuple | Mapping) and (found := contents(value)):
        return _OBJECT_BYTES + sum(map(_size, found.members))
    return _OBJECT_BYTES + (len(value) if isinstance(value, bytes) else 0)
