"""Makes numbers of any kind fit a dtype, for rounds in which no value may be refused."""

import decimal
import math
import numbers
import sys
from typing import Any

import ml_dtypes
import numpy as np

from secure_agg_crypto.structure.containers import is_instance
from secure_agg_crypto.structure.tensors import (
    DTYPES,
    Array,
    dtype_range,
    is_float,
    map_lists,
    to_numpy,
)

_MISSING = "a value is missing or no number, so it counts as zero"


def with_gaps(value: Any, path: str) -> Array:
    """Views a value as an array, with None wherever it is masked or null."""
    value = map_lists(_unmasked, value, path)
    array = to_numpy(value, path)
    # One word or complex number in a list would turn the others into its kind too.
    return np.array(value, object) if array.dtype.kind in "USc" else array


def _unmasked(value: Any, path: str) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.array(None), value.data.astype(object))[()]
    if any(is_instance(value, "pyarrow", name) for name in ("Array", "ChunkedArray")):
        return np.array(value.to_pylist(), object) if value.null_count else value
    return value.as_py() if is_instance(value, "pyarrow", "Scalar") else value


def coerced(array: Array, dtype: np.dtype[Any]) -> tuple[Array, list[str]]:
    """The nearest values that the dtype holds, and what was changed beyond a float's rounding."""
    changes = []
    with np.errstate(all="ignore"):
        if array.dtype.name not in DTYPES:
            array = as_numbers(array, dtype)
        if is_float(array.dtype):
            array = array.astype(np.float64)
            if (missing := np.isnan(array)).any():
                changes.append(_MISSING)
                array[missing] = 0
            if not is_float(dtype) and (array != np.rint(array)).any():
                changes.append("a fraction is rounded to a whole number")
                np.rint(array, out=array)
        low, high = _range(array.dtype, dtype)
        if array.size and not low <= array.min().item() <= array.max().item() <= high:
            changes.append(f"a value that {dtype.name} cannot hold is clamped")
            array = array.clip(low, high)
        return np.asarray(array).astype(dtype, copy=False), changes


def _range(given: np.dtype[Any], wanted: np.dtype[Any]) -> tuple[float, float]:
    """The least and the greatest number of the given dtype that the wanted one holds."""
    if is_float(wanted):
        most = float(ml_dtypes.finfo(wanted).max)
        return -most, most
    low, high = dtype_range(wanted)
    if is_float(given):
        return float(low), float(high) if float(high) <= high else math.nextafter(high, 0)
    return max(low, dtype_range(given)[0]), min(high, dtype_range(given)[1])


def as_numbers(array: Array, wanted: np.dtype[Any]) -> Array:
    """Whole numbers stay exact if they all fit. What is no real number becomes NaN."""
    items = array.reshape(-1).tolist()
    if not is_float(wanted):
        low, high = dtype_range(wanted)
        if all(isinstance(x, numbers.Integral) and low <= int(x) <= high for x in items):
            return np.array(items, wanted).reshape(array.shape)
    return np.array(list(map(_as_float, items)), np.float64).reshape(array.shape)


def _as_float(item: Any) -> float:
    if not isinstance(item, numbers.Real | decimal.Decimal | np.bool_ | ml_dtypes.bfloat16):
        return math.nan
    try:
        return float(item)
    except OverflowError:
        return sys.float_info.max * (-1 if item < 0 else 1)
    except (ValueError, TypeError):  # A signalling NaN, or a span of time.
        return math.nan
