"""The one conversion of a number, or any framework's tensor, into an array."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from secure_agg_crypto.encoding.containers import check_depth
from secure_agg_crypto.errors import InputTypeError

Array = NDArray[Any]
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_FLOATS = ["float16", np.dtype(ml_dtypes.bfloat16).name, "float32", "float64"]
DTYPES = {name: np.dtype(name) for name in ["bool", *_INTEGERS, *_FLOATS]}
"""What can be summed."""


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"


def to_numpy(value: Any, path: str) -> Array:
    """Views a value as an array of whatever dtype it has. `path` names it in errors."""
    refuse_masked(value, path)
    try:
        return np.asarray(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise InputTypeError(
            f"{path}: NumPy cannot view this {type(value).__name__}; give it one shape, move it to "
            "the CPU, or convert its dtype"
        ) from None


def as_array(value: Any, path: str) -> Array:
    """Like `to_numpy`, for the dtypes that can be summed."""
    array = to_numpy(value, path)
    if array.dtype.name not in DTYPES:
        found = type(value).__name__ if array.dtype.kind in "OUS" else array.dtype.name
        raise InputTypeError(
            f"{path}: expected booleans, or integers or floats of up to 64 bits, found {found}"
        )
    return array.astype(DTYPES[array.dtype.name], copy=False)


def refuse_masked(value: Any, path: str, depth: int = 0) -> None:
    """NumPy drops a mask without a word, in a list too."""
    if isinstance(value, np.ma.MaskedArray):
        raise InputTypeError(f"{path}: a masked array has no agreed sum; fill it first")
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {bool, int, float}:
        check_depth(depth)
        for item in value:
            refuse_masked(item, path, depth + 1)
