"""Computations as bytes and files: one `Computation` message, with no header."""

import os
from pathlib import Path

import federated_language as fl
from federated_language.proto import computation_pb2

from federating_strategies.serialization import protos
from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.files import replacing


def computation_from_bytes(
    data: bytes, what: str = "the computation"
) -> fl.framework.ConcreteComputation:
    """Parses a serialized `Computation` without running any of it. `what` names it in errors."""
    proto = protos.parse(computation_pb2.Computation, data, what)
    if not proto.HasField("type") or proto.WhichOneof("computation") is None:
        raise InputError(f"{what} lacks a type or a body: it is truncated or in another format")
    type_spec = protos.read_type(proto.type, what)
    if not isinstance(type_spec, fl.FunctionType):
        raise InputTypeError(f"{what} has the type {type_spec}, which is not a function's")
    return fl.framework.ConcreteComputation.from_proto(proto)


def load_computation(path: str | os.PathLike[str]) -> fl.framework.ConcreteComputation:
    """Opens a computation that `save_computation` or TensorFlow Federated wrote.

    Loading runs nothing: graphs are checked when the computation is called.

    Args:
        path: The file.

    Returns:
        The computation. Its results are dicts for named structs, and tuples for the rest.

    Raises:
        InputError: The file cannot be read, is over 2 GiB, or holds no computation.

    Example:
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> sa.save_computation(total, "total.pb")
        >>> with sa.context():
        ...     print(sa.load_computation("total.pb")([1, 2, 3]))
        6
    """
    try:
        if Path(path).stat().st_size > protos.MAX_MESSAGE_BYTES:
            raise InputError(f"{path} is larger than any computation can be (2 GiB)")
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return computation_from_bytes(data, f"the computation in {path}")


def save_computation(
    computation: fl.framework.ConcreteComputation, path: str | os.PathLike[str]
) -> None:
    """Writes a computation. The file appears whole or not at all, and only if it would load.

    Args:
        computation: One with declared parameter types.
        path: The file, which is replaced if it exists.

    Raises:
        InputError: It is no such computation, it is over 2 GiB, or the file cannot be written.

    Example:
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def total(counts):
        ...     return fl.federated_secure_sum(counts, 100)
        >>> sa.save_computation(total, "total.pb")
        >>> sa.computation_digest(sa.load_computation("total.pb")) == sa.computation_digest(total)
        True
    """
    if isinstance(computation, fl.framework.PolymorphicComputation):
        raise InputTypeError("declare the computation's parameter types before saving it")
    if not isinstance(computation, fl.framework.ConcreteComputation):
        raise InputTypeError(f"expected a computation, found {type(computation).__name__}")
    data = protos.dump(computation.to_proto(), "the computation")
    computation_from_bytes(data)
    with replacing(path) as partial:
        partial.write_bytes(data)
