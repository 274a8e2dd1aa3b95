"""The stored form of a JAX computation, in `Computation.xla.hlo_module`.

Version 1 is a SHA-256 digest and then the bytes it covers: a serialized `jax.export.Exported`,
which is StableHLO in a flatbuffer. That function takes the parameter's tensors and returns the
result's, both depth first; structure and names live in the computation's type. The digest keeps
damaged bytes away from XLA's parser. It is no signature.
"""

import dataclasses
import hashlib
import importlib
from typing import Any

import federated_language as fl
from federated_language.proto import computation_pb2

from secure_agg_crypto.errors import InputError

TYPE_URL = "secure-agg/jax.v1"
_DIGEST_BYTES = 32


def import_jax() -> Any:
    try:
        importlib.import_module("flatbuffers")
        return importlib.import_module("jax")
    except ImportError as error:
        raise InputError(
            'JAX computations need JAX; in a clone of secure-agg, run: pip install ".[jax]"'
        ) from error


def pack(exported: Any, type_spec: fl.FunctionType) -> Any:
    """Returns the `Computation` message for an exported function."""
    payload = bytes(_without_locations(exported).serialize())
    proto = computation_pb2.Computation(type=type_spec.to_proto())
    proto.xla.hlo_module.type_url = TYPE_URL
    proto.xla.hlo_module.value = hashlib.sha256(payload).digest() + payload
    return proto


def unpack(proto: Any) -> Any:
    """Returns the exported function in a `Computation` message."""
    module = proto.xla.hlo_module
    if module.type_url != TYPE_URL:
        raise InputError(
            f"expected an XLA computation in the format {TYPE_URL!r}, found "
            f"{module.type_url!r:.80}; trace the function again with sa.jax_computation"
        )
    digest, payload = module.value[:_DIGEST_BYTES], module.value[_DIGEST_BYTES:]
    if hashlib.sha256(payload).digest() != digest:
        raise InputError("the JAX computation is truncated or damaged")
    jax = import_jax()
    try:
        return jax.export.deserialize(bytearray(payload))
    except Exception as error:  # The flatbuffer reader has no error of its own.
        raise unreadable() from error


def read_module(exported: Any) -> Any:
    """Parses the function's StableHLO, without compiling it."""
    from jax.extend import mlir
    from jax.interpreters.mlir import make_ir_context

    try:
        with make_ir_context():
            return mlir.deserialize_portable_artifact(exported.mlir_module_serialized)
    except Exception as error:
        raise unreadable() from error


def unreadable() -> InputError:
    return InputError(
        f"JAX {import_jax().__version__} cannot read this computation; "
        "use the JAX release that traced it, or trace it again"
    )


def _without_locations(exported: Any) -> Any:
    """Drops file names and line numbers, so that the digest depends on the function alone."""
    from jax.extend import mlir
    from jax.extend.mlir import passmanager
    from jax.extend.mlir.dialects import stablehlo

    module = read_module(exported)
    with module.context:
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
        version = stablehlo.get_version_from_compatibility_requirement(
            stablehlo.StablehloCompatibilityRequirement.WEEK_4
        )
        stripped = mlir.serialize_portable_artifact(module, version, True)
    return dataclasses.replace(exported, mlir_module_serialized=stripped)
