"""The one conversion of a number, or any framework's tensor, into an array.

No framework is imported here: whoever holds one of its objects has imported it already.
"""

import functools
import math
import sys
from collections import UserList, deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.structure.containers import Walk, is_instance, is_scipy_sparse, refuse_model
from secure_agg_crypto.structure.records import refuse_records

Array = NDArray[Any]
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FLOATS = ["float16", np.dtype(ml_dtypes.bfloat16).name, "float32", "float64"]
DTYPES = {name: np.dtype(name) for name in ["bool", *_INTEGERS, *_FLOATS]}
"""What can be summed."""

MAX_LISTED = 2**28
"""The most items in nested lists that are read as one array."""
_LISTS = list, tuple, deque, UserList
_SPARSE = {f"{kind}Tensor{end}" for kind in ("Sparse", "Ragged") for end in ("", "Value")}
_PLAIN = {bool, int, float, str, bytes, *(dtype.type for dtype in DTYPES.values())}


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"


def dtype_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


@functools.lru_cache(maxsize=64)
def widened_limit(dtype: np.dtype[Any], limit: float) -> float:
    """The limit, or its nearest value in the dtype if larger: float32's 0.1 is within 0.1."""
    with np.errstate(all="ignore"):
        nearest = limit if dtype.kind in "biu" else float(dtype.type(limit))
    return max(limit, nearest) if math.isfinite(nearest) else limit


def placeholder(shape: Any, dtype: np.dtype[Any]) -> Array:
    """An array that has only a shape and a dtype, and takes no memory."""
    return np.broadcast_to(np.zeros((), dtype.newbyteorder("=")), shape)


def to_numpy(value: Any, path: str) -> Array:
    """Views a value as an array of whatever dtype it has. `path` names it in errors."""
    if type(value) is np.ndarray:
        return value
    try:
        return np.asarray(map_lists(_viewable, value, path))
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise InputTypeError(
            f"{path}: NumPy cannot view this {type(value).__name__}; give it one shape, move it to "
            "the CPU, or convert its dtype"
        ) from None


def as_array(value: Any, path: str) -> Array:
    """Like `to_numpy`, for the dtypes that can be summed."""
    array = to_numpy(value, path)
    if array.dtype.name not in DTYPES:
        raise no_numbers(value, array, path)
    return array.astype(DTYPES[array.dtype.name], copy=False)


def no_numbers(value: Any, array: Array, path: str) -> InputTypeError:
    """The error for a value whose array has a dtype that cannot be used."""
    found = f"{array.dtype.name}; convert it to one of those"
    if array.dtype.kind in "OUS":
        advice = "pass numbers, arrays or tensors, or dicts or lists of them"
        if isinstance(value, Mapping):
            advice = "one tensor or table belongs here"
        elif isinstance(value, int):
            advice = "this one is too large"
        found = f"{type(value).__name__}; {advice}"
    return InputTypeError(
        f"{path}: expected booleans, or integers or floats of up to 64 bits, found {found}"
    )


def refuse_masked(value: Any, path: str) -> None:
    """Refuses, in a list too, what NumPy would misread without a word: a mask, a model, a table."""
    map_lists(_refuse_misread, value, path)


def refuse_sparse(value: Any, path: str) -> None:
    """One of these is a named tuple, whose indices would be added up like its values."""
    if type(value).__name__ in _SPARSE and type(value).__module__.startswith("tensorflow."):
        raise InputTypeError(
            f"{path}: a {type(value).__name__} cannot be summed by position; make it dense first"
        )
    if is_scipy_sparse(value):
        raise InputTypeError(f"{path}: a {type(value).__name__} is sparse; pass .toarray()")


def refuse_table(value: Any, path: str) -> None:
    """An Arrow table's columns have names and dtypes of their own, which an array would lose."""
    kind = type(value)
    tabular = hasattr(kind, "__arrow_c_stream__") and hasattr(kind, "columns")
    if tabular and not is_instance(value, "pandas", "DataFrame"):
        raise InputTypeError(
            f"{path}: the columns of this {kind.__name__} would be read by position; pass "
            ".to_pandas(), or a dict of its columns"
        )


def torch_dtype(tensor: Any, path: str) -> np.dtype[Any]:
    """The NumPy dtype of a PyTorch tensor. Refuses one that is no plain block of numbers."""
    name = str(tensor.dtype).removeprefix("torch.")
    if sys.modules["torch"].nn.parameter.is_lazy(tensor):
        problem = "this lazy parameter has no values yet; run the model once"
    elif tensor.is_meta:
        problem = "a tensor on the meta device holds no values; load the model's weights first"
    elif tensor.is_quantized:
        problem = f"this tensor is quantized, as {name}; pass .dequantize()"
    elif tensor.is_nested:
        problem = "a nested tensor has no one shape; pass .unbind()"
    elif name in (*DTYPES, "complex64", "complex128") or (
        name.startswith("float8") and hasattr(ml_dtypes, name)
    ):
        return np.dtype(name)
    else:
        problem = f"NumPy has no {name}; convert this tensor to another dtype"
    raise InputTypeError(f"{path}: {problem}")


def map_lists(function: Callable[[Any, str], Any], value: Any, path: str) -> Any:
    """Applies `function` to all that NumPy would find in nested lists."""
    if not isinstance(value, _LISTS):
        return function(value, path)
    walk = Walk[tuple[Any, int]]()

    def read(items: Any) -> tuple[Any, int]:
        if set(map(type, items)) <= _PLAIN:
            return items, len(items)
        parts = [
            walk.enter(item, read) if isinstance(item, _LISTS) else (function(item, path), 1)
            for item in items
        ]
        if (count := sum(size or 1 for _, size in parts)) > MAX_LISTED:
            raise InputError(f"{path}: nested lists may hold {MAX_LISTED} items; pass an array")
        return [part for part, _ in parts], count

    return walk.enter(value, read)[0]


def _refuse_misread(value: Any, path: str) -> None:
    if isinstance(value, np.ma.MaskedArray):
        raise InputTypeError(f"{path}: a masked array has no agreed sum; fill it first")
    refuse_model(value, path)
    refuse_records(value, path)
    refuse_table(value, path)


def _viewable(value: Any, path: str) -> Any:
    if type(value) in _PLAIN:
        return value
    _refuse_misread(value, path)
    refuse_sparse(value, path)
    if is_instance(value, "torch", "Tensor"):
        return _from_torch(value, path)
    if any(is_instance(value, "pyarrow", name) for name in ("Array", "ChunkedArray", "Scalar")):
        return _from_arrow(value, path)
    if isinstance(value, Iterator | MappingView):
        raise InputTypeError(
            f"{path}: expected a tensor, found {type(value).__name__}; pass list(...) of it, or "
            "a model's state_dict()"
        )
    return value.detach() if hasattr(value, "detach") else value


def _from_torch(tensor: Any, path: str) -> Any:
    torch, dtype = sys.modules["torch"], torch_dtype(tensor, path)
    tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    tensor = tensor.resolve_conj().resolve_neg()
    if dtype.type.__module__ == "numpy":
        return tensor.numpy()
    # PyTorch does not know the dtypes of ml_dtypes, so their bits cross as integers.
    return tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)


def _from_arrow(value: Any, path: str) -> Any:
    arrow = sys.modules["pyarrow"]
    if isinstance(value, arrow.Scalar):
        return _from_arrow(arrow.repeat(value, 1), path).reshape(())
    if arrow.types.is_dictionary(value.type):
        value = value.cast(value.type.value_type)
    kinds = arrow.types.is_boolean, arrow.types.is_integer, arrow.types.is_floating
    if not any(is_kind(value.type) for is_kind in kinds):
        raise InputTypeError(f"{path}: this Arrow array holds {value.type}; cast it to numbers")
    if value.null_count:
        raise InputError(f"{path}: a value is missing (null); use .fill_null(...) first")
    return np.asarray(value)
