"""Runs JAX computations."""

import hashlib
from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import values
from federating_strategies.backends.cache import Cache
from federating_strategies.backends.jax import artifact, guard, structures
from federating_strategies.serialization import protos
from secure_agg_crypto.errors import InputError, InputTypeError

_cache: Cache["_Function"] = Cache(max_count=128)


def load(proto: Any, *, allow_unsafe_ops: bool = False) -> Callable[[Any], Any]:
    """Checks a `Computation` with the `xla` field, and returns it as a thread-safe function.

    The function takes a canonical argument, or None, and returns a canonical result.
    """
    key = hashlib.sha256(proto.SerializeToString(deterministic=True)).digest(), allow_unsafe_ops
    return _cache.get(key, lambda: _Function(proto, allow_unsafe_ops))


class _Function:
    def __init__(self, proto: Any, allow_unsafe_ops: bool) -> None:
        self._type = protos.read_type(proto.type, "the JAX computation")
        if not isinstance(self._type, fl.FunctionType):
            raise InputTypeError(f"a JAX computation must be a function, not {self._type}")
        exported = artifact.unpack(proto)
        guard.check(exported, allow_unsafe_ops=allow_unsafe_ops)
        self._jax = artifact.import_jax()
        self._check_tensors(exported.in_avals, self._type.parameter, "parameter")
        self._check_tensors(exported.out_avals, self._type.result, "result")
        self._shapes = [tensor.shape for tensor in exported.in_avals]
        self._run = self._jax.jit(exported.call)

    def __call__(self, argument: Any = None) -> Any:
        jax = self._jax
        inputs = [] if self._type.parameter is None else values.flatten(argument)
        self._check_sizes(inputs)
        try:
            # The stored function has fixed dtypes; 64-bit mode only stops JAX narrowing its inputs.
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                outputs = [np.asarray(output) for output in jax.tree.leaves(self._run(*inputs))]
        except (ValueError, TypeError, jax.errors.JaxRuntimeError) as error:
            raise InputError(f"the JAX computation failed: {error!s:.500}") from error
        return values.unflatten(outputs, self._type.result)

    def _check_tensors(self, found: Any, type_spec: fl.Type | None, path: str) -> None:
        declared = [(x.dtype, x.shape) for x in structures.tensor_types(type_spec, path)]
        stored = [(x.dtype, tuple(n if type(n) is int else None for n in x.shape)) for x in found]
        if len(stored) != len(declared) or not all(
            dtype == stored_dtype and fl.array_shape_is_compatible_with(shape, stored_shape)
            for (dtype, shape), (stored_dtype, stored_shape) in zip(declared, stored, strict=True)
        ):
            raise InputTypeError(f"the JAX function's {path} is not the declared {type_spec}")

    def _check_sizes(self, inputs: list[Any]) -> None:
        sizes: dict[str, int] = {}
        for array, shape in zip(inputs, self._shapes, strict=True):
            for size, dimension in zip(array.shape, shape, strict=True):
                if type(dimension) is int:
                    continue
                if size == 0:
                    raise InputError(
                        "an unknown dimension of a JAX computation cannot be empty; "
                        "pad the tensor and pass a mask"
                    )
                if sizes.setdefault(str(dimension), size) != size:
                    raise InputError(
                        "this JAX computation combines its unknown dimensions, "
                        "so those on the same axis must have one size"
                    )
