"""Traces a JAX function into a computation."""

import warnings
from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies.backends.jax import artifact, guard, structures
from secure_agg_crypto.errors import InputError, InputTypeError

_WIDE_DTYPES = {np.dtype(name) for name in ("int64", "uint64", "float64", "complex128")}
_NARROWING_WARNING = "Explicitly requested dtype"


class _Needs64Bits(Exception):
    """The function returned a 64-bit constant that JAX was about to narrow."""


def jax_computation(*args: Any) -> Any:
    """Turns a JAX function over tensors and nested structs of them into a computation.

    Use it as `@jax_computation(type, ...)`, as `jax_computation(function, type, ...)`, or with no
    types, to trace the function for the types of each call. The function is traced in JAX's 64-bit
    mode if that is on, or if it takes, asks for or returns a 64-bit type.

    Args:
        *args: The function, if this is no decorator, and then a type for each of its parameters:
            a federated-language type, a dtype, a `jax.ShapeDtypeStruct` or a container of them.

    Returns:
        The computation or, given only types, a decorator that makes one.

    Raises:
        InputError: JAX is not installed, a type is not made of numeric or boolean tensors of known
            rank, or the function calls back to the host or makes a refused custom call.

    Example:
        >>> @sa.jax_computation(fl.TensorType(np.int32, [3]))
        ... def largest(counts):
        ...     return counts.max()
        >>> with sa.context():
        ...     print(largest([1, 5, 2]))
        5

    Types:

    - There are no strings, sequences, or sparse or ragged tensors. Pass a random key as
      `jax.random.key_data(key)`.
    - A returned dict that has the keys of a parameter's struct takes that struct's order, which
      undoes JAX's sorting of keys.
    - In 64-bit mode, defaults such as `jnp.zeros(3)` are 64-bit too.
    - Each unknown dimension is independent, if the function can be traced that way. If it combines
      them, as with features and labels, all on the same axis must have one size. None may be empty.

    Tracing may call the function up to four times. It runs on the CPU, each new set of sizes
    compiles once, and the 128 most recently used are kept. The same JAX release and settings give
    the same digest. A saved function that is too old for the installed JAX must be traced again,
    and one from `tff.jax.computation` is in another format and is refused.

    Host callbacks (`jax.pure_callback`, `io_callback`, `jax.debug.print`, infeed and outfeed) are
    refused when tracing, and again before a loaded function runs. No option allows them.
    `allow_unsafe_ops` lets a loaded one make custom calls beyond JAX's own numerical kernels.
    """
    artifact.import_jax()
    wrapper = fl.framework.ComputationWrapper(_trace, structures.to_type, structures.infer_type)
    return wrapper(*args)


def _trace(
    function: Callable[..., Any],
    parameter_type: fl.Type | None,
    unpack: bool | None,
    name: str | None = None,
) -> fl.framework.ConcreteComputation:
    del name  # Left out, so that renaming a function keeps its digest.
    tensors = structures.tensor_types(parameter_type, "parameter")
    try:
        exported, result_type = _export_any_size(function, parameter_type, unpack, tensors, False)
    except (ValueError, TypeError):
        if sum(tensor.shape.count(None) for tensor in tensors) < 2:
            raise
        # The function may combine unknown dimensions, as with a batch's features and labels.
        exported, result_type = _export_any_size(function, parameter_type, unpack, tensors, True)
    guard.check(exported)
    type_spec = fl.FunctionType(parameter_type, result_type)
    return fl.framework.ConcreteComputation(
        computation_proto=artifact.pack(exported, type_spec),
        context_stack=fl.framework.get_context_stack(),
        annotated_type=type_spec,
    )


def _export_any_size(
    function: Callable[..., Any],
    parameter_type: fl.Type | None,
    unpack: bool | None,
    tensors: list[fl.TensorType],
    shared: bool,
) -> tuple[Any, fl.Type]:
    """Exports with a symbol for each unknown dimension or, if `shared`, one for each axis."""
    jax = artifact.import_jax()
    scope = jax.export.SymbolicScope()
    specs = []
    for index, tensor in enumerate(tensors):
        prefix = "axis" if shared else f"tensor{index}_axis"
        sizes = [f"{prefix}{i}" if n is None else str(n) for i, n in enumerate(tensor.shape)]
        shape = jax.export.symbolic_shape(",".join(sizes), scope=scope)
        specs.append(jax.ShapeDtypeStruct(shape, tensor.dtype))

    # 64-bit mode also widens JAX's defaults, so it stays off for a function that has no use for it.
    if not any(tensor.dtype in _WIDE_DTYPES for tensor in tensors):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", _NARROWING_WARNING, UserWarning)
                return _export(function, parameter_type, unpack, specs)
        except (_Needs64Bits, UserWarning):
            pass
    with jax.enable_x64(True):
        return _export(function, parameter_type, unpack, specs)


def _export(
    function: Callable[..., Any],
    parameter_type: fl.Type | None,
    unpack: bool | None,
    specs: list[Any],
) -> tuple[Any, fl.Type]:
    jax = artifact.import_jax()
    result_types = []

    def computation(*inputs: Any) -> tuple[Any, ...]:
        outputs = []

        def describe(leaf: Any, path: str) -> fl.Type:
            outputs.append(array := _as_array(leaf, path))
            shape = [None if jax.export.is_symbolic_dim(n) else n for n in array.shape]
            return fl.TensorType(array.dtype.type, shape)

        result = _call(function, parameter_type, unpack, inputs)
        result_types.append(structures.take_apart(result, parameter_type, describe))
        return tuple(outputs)

    try:
        exported = jax.export.export(jax.jit(computation), platforms=["cpu"])(*specs)
    except (NotImplementedError, ValueError) as error:
        if "host_callbacks" in str(error):
            raise guard.host_callback("a Python callback") from None
        if "Cannot serialize code with custom calls" in str(error):
            raise InputError(
                "the JAX computation makes a custom call that JAX cannot save; "
                "write that step with jax.numpy or jax.lax"
            ) from error
        raise
    return exported, result_types[-1]


def _call(
    function: Callable[..., Any],
    parameter_type: fl.Type | None,
    unpack: bool | None,
    inputs: tuple[Any, ...],
) -> Any:
    if parameter_type is None:
        return function()
    members: dict[int | str, Any] = {}
    if isinstance(parameter_type, fl.StructType):
        remaining = iter(inputs)
        for index, (name, member_type) in enumerate(parameter_type.items()):
            members[name or index] = structures.build(remaining, member_type)
    args, kwargs = fl.framework.unpack_arg(function, parameter_type, members, unpack)
    if args and args[0] is members:  # The function takes its parameter whole.
        return function(structures.build(iter(inputs), parameter_type))
    return function(*args, **kwargs)


def _as_array(leaf: Any, path: str) -> Any:
    jax = artifact.import_jax()
    if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        raise InputTypeError(f"{path}: return a random key as jax.random.key_data(key)")
    is_numpy = isinstance(leaf, np.ndarray | np.generic)
    if is_numpy and leaf.dtype in _WIDE_DTYPES and not jax.config.jax_enable_x64:
        raise _Needs64Bits
    numeric = isinstance(leaf, jax.Array | int | float | complex) or (
        is_numpy and leaf.dtype.kind not in "OSU"
    )
    if numeric or jax.export.is_symbolic_dim(leaf):
        array = jax.numpy.asarray(leaf)
        if fl.is_valid_dtype(array.dtype.type):
            return array
    raise InputTypeError(
        f"{path}: a JAX computation returns numeric tensors and structs of them, "
        f"not {getattr(leaf, 'dtype', type(leaf).__name__)}"
    )
