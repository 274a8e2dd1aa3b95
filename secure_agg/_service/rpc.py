"""What the service and its client agree on: calls, and errors as statuses."""

import json
from collections.abc import Mapping
from typing import Any

import grpc

from federating_strategies.serialization import executor_pb2 as pb
from secure_agg_crypto import errors

SERVICE = "tensorflow_federated.v0.ExecutorGroup"
METHODS: dict[str, tuple[Any, Any]] = {
    "GetExecutor": (pb.GetExecutorRequest, pb.GetExecutorResponse),
    "CreateValue": (pb.CreateValueRequest, pb.CreateResponse),
    "CreateCall": (pb.CreateCallRequest, pb.CreateResponse),
    "CreateStruct": (pb.CreateStructRequest, pb.CreateResponse),
    "CreateSelection": (pb.CreateSelectionRequest, pb.CreateResponse),
    "Compute": (pb.ComputeRequest, pb.ComputeResponse),
    "Dispose": (pb.DisposeRequest, pb.DisposeResponse),
    "DisposeExecutor": (pb.DisposeExecutorRequest, pb.DisposeResponse),
}
# A caller that sends this gets sequences as lists of elements, which need no TensorFlow.
ELEMENTS_HEADER = ("secure-agg-sequences", "elements")

_ERROR_TRAILER = "secure-agg-error"
_MAX_DETAILS_BYTES = 2000  # gRPC drops a status whose escaped text passes 8 KiB.


class NotFoundError(errors.InputError):
    """The request names an executor or a value that the service does not hold."""


class LimitError(errors.InputError):
    """The request would take the service past one of its limits."""


# Never UNAVAILABLE or FAILED_PRECONDITION: TFF retries those without end.
_STATUSES: list[tuple[type[Exception], grpc.StatusCode]] = [
    (NotFoundError, grpc.StatusCode.NOT_FOUND),
    (LimitError, grpc.StatusCode.RESOURCE_EXHAUSTED),
    (errors.InputError, grpc.StatusCode.INVALID_ARGUMENT),
    (errors.SecureAggError, grpc.StatusCode.ABORTED),
]


def to_status(error: Exception) -> tuple[grpc.StatusCode, str, tuple[tuple[str, str], ...]]:
    """Returns the code, details and trailing metadata that report `error`."""
    code = next((code for kind, code in _STATUSES if isinstance(error, kind)), None)
    if code is None:  # Only our own messages are known to hold no private value.
        return grpc.StatusCode.INTERNAL, f"{type(error).__name__}; see the service's log", ()
    details = str(error).encode(errors="replace")[:_MAX_DETAILS_BYTES].decode(errors="ignore")
    if isinstance(error, errors.TooFewClientsError):
        return code, details, ((_ERROR_TRAILER, json.dumps(error.args)),)
    return code, details, ((_ERROR_TRAILER, "type"),) if isinstance(error, TypeError) else ()


def from_status(failure: Any, address: str) -> errors.SecureAggError:
    """Returns the error that a failed call reports."""
    code, details = failure.code(), failure.details()
    trailers: Mapping[str, str] = dict(failure.trailing_metadata() or ())
    trailer = trailers.get(_ERROR_TRAILER)
    if code == grpc.StatusCode.INVALID_ARGUMENT:
        return (errors.InputTypeError if trailer == "type" else errors.InputError)(details)
    if code in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.RESOURCE_EXHAUSTED):
        return errors.InputError(f"the executor service at {address} refused: {details}")
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        return errors.ProtocolError(
            f"cannot reach the executor service at {address}; check that `secure-agg "
            f"executor-service` runs there, with TLS at both ends or neither ({details})"
        )
    if code == grpc.StatusCode.ABORTED and trailer:
        try:
            return errors.TooFewClientsError(*json.loads(trailer))
        except (ValueError, TypeError):
            pass
    return errors.ProtocolError(f"the executor service at {address} failed: {code.name}: {details}")
