"""Puts a result or a broadcast back into the caller's own containers and tensors."""

import collections
import contextlib
import copy
import dataclasses
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.errors import InputError, InputTypeError, Option, concerning
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.arena import Arena
from secure_agg_crypto.structure.cells import column_values
from secure_agg_crypto.structure.containers import (
    check_depth,
    contents,
    fill,
    is_instance,
    refuse_cycles,
)
from secure_agg_crypto.structure.labels import Labels, axes_of, is_frame, is_series, reordered
from secure_agg_crypto.structure.nodes import ROOT, Branch, Constant, child_path
from secure_agg_crypto.structure.number_lists import check_count
from secure_agg_crypto.structure.tensors import DTYPES, Array, no_numbers, to_numpy, torch_dtype

_ABSENT = object()


def cast_like(value: Any, template: Any, *, partial: bool = False) -> Any:
    """Returns `value` in the template's containers, tensor types, dtypes and devices.

    Integers and booleans are rounded to nearest. The result shares no memory with either argument.

    Args:
        value: A round's result or broadcast, with the template's keys and shapes.
        template: Such as a model's `state_dict()`. Its numbers are used only if `partial`.
        partial: Where the value lacks a key or a column, or a list ends early, take a copy of the
            template's. It puts back what a round excluded.

    Raises:
        InputError: A key or shape differs, or a number does not fit its dtype.

    Example:
        >>> sa.cast_like({"steps": np.float64([1.2, 2.7])}, {"steps": np.zeros(2, np.int16)})
        {'steps': array([1, 3], dtype=int16)}

    What the template holds decides what the result does:

    - A PyTorch tensor gives its dtype, device and layout. Only a `Parameter` keeps `requires_grad`,
      and a `state_dict` keeps its `_metadata`.
    - An array of JAX, NumPy or Arrow, a TensorFlow or Keras tensor or variable, and a Python number
      each give a new one of that kind. Other array types give NumPy.
    - Integers round a half to even, and refuse NaN. Floats are rounded to the dtype.
    - Mappings, classes and named tuples are matched by key, so the value may be a dict.
    - A Series or DataFrame gives its labels and column dtypes. An array is read by position, so
      pass `result.labelled` if the order may differ.
    - Text, bytes or None gives the value's own.
    """
    refuse_cycles(template)
    count, arena = 0, Arena()

    def cast(part: Any, pattern: Any, path: str, depth: int) -> Any:
        nonlocal count
        found = contents(pattern)
        count += found is None or not found.members
        check_count(count)
        if found is None:
            if part is _ABSENT:
                return _copy(pattern, path, arena)
            if partial and is_frame(pattern):
                return _partial_frame(part, pattern, path)
            return _leaf(part, pattern, path, arena)
        check_depth(depth)
        places = (Constant(path, None),) * len(found.members)
        branch = Branch(path, found.container, found.keys, places)
        if isinstance(part, np.ndarray) and part.ndim and found.keys is None:
            part = list(part)
        given = _some_members(branch, part) if partial else _all_members(branch, part)
        rows = zip(branch.items(), given, found.members, strict=True)
        members = [cast(x, own, child_path(path, key), depth + 1) for (key, _), x, own in rows]
        made = fill(found.container, found.keys, members)
        return _mapping_like(made, pattern) if isinstance(pattern, Mapping) else made

    return cast(value, template, ROOT, 0)


def _all_members(branch: Branch, value: Any) -> Sequence[Any]:
    if isinstance(value, Mapping) and value.keys() < set(branch.keys or ()):
        missing = next(key for key in branch.keys or () if key not in value)
        raise InputError(
            f"{branch.path}: the key {missing!r} is missing; to keep the template's, give ",
            Option("partial", True),
        )
    return branch.members_of(value)


def _some_members(branch: Branch, value: Any) -> Sequence[Any]:
    """With `_ABSENT` for each that the value lacks. A list with a gap comes as a dict."""
    keys = [key for key, _ in branch.items()]
    if value is _ABSENT:
        return [_ABSENT] * len(keys)
    found = contents(value)
    if found and found.keys is not None:
        whole = dict.fromkeys(keys, _ABSENT) | dict(found.items())
        return dataclasses.replace(branch, keys=tuple(keys)).members_of(whole)
    if found and branch.keys is None:
        value = [*value, *[_ABSENT] * (len(keys) - len(value))]
    return branch.members_of(value)


def _partial_frame(value: Any, template: Any, path: str) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] < template.shape[1]:
        raise InputError(f"{path}: an array does not say which columns it lacks; give .labelled")
    if not is_frame(value) or value.shape[1] >= template.shape[1]:
        return _table(value, template, path)
    places = np.flatnonzero(template.columns.isin(value.columns))
    given, whole = _table(value, template.iloc[:, places], path), copy.deepcopy(template)
    for own, place in enumerate(places):
        whole.isetitem(place, given.iloc[:, own].array)
    return whole


def _copy(template: Any, path: str, arena: Arena) -> Any:
    """What a round left out may be anything at all."""
    if type(template) in (np.ndarray, np.memmap) and not template.dtype.hasobject:
        return arena.copy(template, template.dtype)
    if is_instance(template, "torch", "Tensor") and not template.is_leaf:
        return template.detach().clone()
    try:
        return copy.deepcopy(template)
    except TypeError:
        raise InputTypeError(f"{path}: this {type(template).__name__} cannot be copied") from None


def _mapping_like(made: Any, template: Any) -> Any:
    if isinstance(template, collections.defaultdict):
        made = collections.defaultdict(template.default_factory, made)
    elif type(template) is not type(made):
        with contextlib.suppress(TypeError):  # A class that takes no dict leaves us with the dict.
            made = type(template)(made)
    if isinstance(made, collections.OrderedDict) and hasattr(template, "_metadata"):
        # PyTorch reads each layer's version from here when it loads a state_dict.
        vars(made)["_metadata"] = copy.deepcopy(template._metadata)
    return made


def _leaf(value: Any, template: Any, path: str, arena: Arena) -> Any:
    if isinstance(template, int | float) and not isinstance(template, np.generic):
        return _number(value, template, path)
    if isinstance(template, str | bytes | None):
        if not isinstance(value, str | bytes | None):
            raise InputTypeError(f"{path}: expected text, bytes or None, as in the template")
        return value
    if is_series(template) or is_frame(template):
        return _table(value, template, path)
    if is_instance(template, "torch", "Tensor"):
        return _torch(value, template, path)
    with concerning("the template"):
        pattern = _numbers(template, path)
    empty = arena.empty if isinstance(template, np.ndarray) else np.empty
    return _wrapped(_converted(value, pattern.shape, pattern.dtype, path, empty), template)


def _numbers(value: Any, path: str) -> Array:
    array = to_numpy(value, path)
    if array.dtype.name not in DTYPES and not array.dtype.name.startswith(("float", "complex")):
        raise no_numbers(value, array, path)
    return array


def _converted(
    value: Any,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    path: str,
    empty: Callable[..., Array] = np.empty,
) -> Array:
    """A new, writable array."""
    array = _numbers(value, path)
    if array.shape != shape:
        raise InputError(f"{path}: expected the shape {shape}, found {array.shape}")
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise _misfit(path, dtype.name)
    made = empty(shape, dtype)
    numbers, out = blocks.flat(array), made.reshape(-1)
    for span in blocks.spans(array.size):
        out[span] = _block(numbers[span], dtype, path)
    return made


def _block(array: Array, dtype: np.dtype[Any], path: str) -> Array:
    if array.dtype == dtype:
        return array
    if dtype.kind in "biu":
        if array.dtype.kind not in "biu":
            array = np.asarray(np.rint(array.astype(np.float64, copy=False)))
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        # Python compares its floats and integers exactly, and finds NaN in no range.
        if not least <= array.min().item() <= array.max().item() <= most:
            raise _misfit(path, dtype.name)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if not np.array_equal(np.isfinite(converted), np.isfinite(array)):
            raise _misfit(path, dtype.name)
    return converted


def _misfit(path: str, dtype: str) -> InputError:
    return InputError(f"{path}: a value does not fit {dtype}; give the template a wider type")


def _number(value: Any, template: float, path: str) -> float:
    """Python's own numbers, whose integers have no limit."""
    if type(value) in (np.float64, np.int64):
        value = value.item()
    elif type(value) not in (bool, int, float):
        array = _numbers(value, path)
        dtype = array.dtype if array.dtype.kind in "biu" else DTYPES["float64"]
        value = _converted(array, (), dtype, path).item()
    if isinstance(template, float):
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise _misfit(path, "float")
        return float(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise _misfit(path, type(template).__name__)
    whole: int = round(value)
    if isinstance(template, bool) and whole not in (0, 1):
        raise _misfit(path, "bool")
    return bool(whole) if isinstance(template, bool) else whole


def _wrapped(array: Array, template: Any) -> Any:
    if is_instance(template, "jax", "Array"):
        return sys.modules["jax"].device_put(array, template.sharding)
    if is_instance(template, "keras", "Variable"):
        options = {"dtype": template.dtype, "trainable": template.trainable, "name": template.name}
        return sys.modules["keras"].Variable(array, **options)
    if any(is_instance(template, "tensorflow", name) for name in ("Tensor", "Variable")):
        tf = sys.modules["tensorflow"]
        with tf.device(template.device):
            if isinstance(template, tf.Variable):
                return tf.Variable(array, trainable=template.trainable)
            return tf.identity(array)
    if is_instance(template, "pyarrow", "Array"):
        return sys.modules["pyarrow"].array(array)
    if is_instance(template, "pyarrow", "ChunkedArray"):
        return sys.modules["pyarrow"].chunked_array([array])
    if isinstance(template, np.generic):
        return array[()]
    return array.item() if isinstance(template, complex) else array


def _torch(value: Any, template: Any, path: str) -> Any:
    torch = sys.modules["torch"]
    with concerning("the template"):
        dtype = torch_dtype(template, path)
    array = _converted(value, tuple(template.shape), dtype, path)
    if dtype.type.__module__ != "numpy":  # PyTorch takes the dtypes of ml_dtypes as their bits.
        array = array.view(f"int{8 * dtype.itemsize}")
    dense = torch.from_numpy(array).view(template.dtype)
    if template.layout == torch.strided:
        made = torch.empty_like(template.detach()).copy_(dense)  # Keeps a subclass and the strides.
    elif template.is_mkldnn:
        made = dense.to_mkldnn()
    else:
        blocked = template.layout in (torch.sparse_bsr, torch.sparse_bsc)
        start = template.ndim - template.dense_dim() - 1
        size = template.values().shape[start : start + 2] if blocked else None
        made = dense.to(template.device).to_sparse(
            layout=template.layout, blocksize=size, dense_dim=template.dense_dim()
        )
    if isinstance(template, torch.nn.Parameter):
        return torch.nn.Parameter(made, template.requires_grad)
    return made


def _table(value: Any, template: Any, path: str) -> Any:
    """A value with labels of its own is matched by them. Any other is in the template's order."""
    pandas = sys.modules["pandas"]
    if not axes_of(value):
        value = _numbers(value, path)
    elif value.ndim == template.ndim:
        axes = [Labels.of(axis, public=False) for axis in template.axes]
        value = reordered(value, axes, path, "the template's")
    if value.shape != template.shape:
        raise InputError(f"{path}: expected the shape {template.shape}, found {value.shape}")
    rows = template.index.copy(deep=True)
    if is_series(template):
        return pandas.Series(_column(value, template, path), rows, name=template.name)
    given = value.iloc if is_frame(value) else value
    columns = {
        place: _column(given[:, place], template.iloc[:, place], child_path(path, label))
        for place, label in enumerate(template.columns)
    }
    return pandas.DataFrame(columns, rows).set_axis(template.columns.copy(deep=True), axis=1)


def _column(value: Any, template: Any, path: str) -> Any:
    pandas = sys.modules["pandas"]
    with concerning("the template"):
        dtype = column_values(template.iloc[:0], path).dtype
    numbers = column_values(value, path) if is_series(value) else value
    array = _converted(numbers, template.shape, dtype, path)
    categorical = isinstance(template.dtype, pandas.CategoricalDtype)
    if categorical and not np.isin(array, template.dtype.categories).all():
        raise _misfit(path, "the column's categories")
    return pandas.Series(array).astype(template.dtype).array
