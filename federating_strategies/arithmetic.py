"""Arithmetic on canonical tensors and structs. An integer result that does not fit is an error."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import values
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.tensors import Array

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "plus": operator.add,
    "minus": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def elementwise(function: Callable[[Array, Array], Array], left: Any, right: Any) -> Any:
    """Applies a function leaf by leaf. A tensor beside a struct meets each of its leaves."""
    if type(left) is not tuple and type(right) is not tuple:
        if left.shape != right.shape and left.ndim and right.ndim:
            raise InputError(f"the shapes {list(left.shape)} and {list(right.shape)} differ")
        return np.asarray(function(left, right))
    size = len(left if type(left) is tuple else right)
    sides = (side if type(side) is tuple else (side,) * size for side in (left, right))
    return tuple(elementwise(function, a, b) for a, b in zip(*sides, strict=True))


def apply(name: str, left: Any, right: Any) -> Any:
    return elementwise(functools.partial(_checked, OPERATORS[name]), left, right)


def zeros(type_spec: fl.Type) -> Any:
    leaves = [leaf_type for _, _, leaf_type in values.leaves(None, type_spec)]
    if not all(fl.array_shape_is_fully_defined(leaf.shape) for leaf in leaves):
        raise InputError(f"the sum of no values of type {type_spec} has no known shape")
    return values.unflatten([np.zeros(leaf.shape, leaf.dtype) for leaf in leaves], type_spec)


def total(members: Iterable[Any], type_spec: fl.Type) -> Any:
    columns = _columns(members)
    if not columns:
        return zeros(type_spec)
    return values.unflatten([_sum(column) for column in columns], type_spec)


def mean(members: list[Any], weights: list[Any], type_spec: fl.Type) -> Any:
    scales = [float(weight) for weight in weights]
    if sum(scales) == 0:
        raise InputError("the mean is undefined: there are no clients, or the weights sum to zero")
    means = []
    for column in _columns(members):
        weighted = sum(_widen(x) * scale for x, scale in zip(column, scales, strict=True))
        means.append(np.asarray(weighted / sum(scales)).astype(column[0].dtype))
    return values.unflatten(means, type_spec)


def extreme(choose: Callable[[Array, Array], Array], members: list[Any]) -> Any:
    if not members:
        raise InputError("a minimum or maximum needs at least one client")
    return functools.reduce(functools.partial(elementwise, choose), members)


def _columns(members: Iterable[Any]) -> list[tuple[Array, ...]]:
    columns = list(zip(*map(values.flatten, members), strict=True))
    if any(len({array.shape for array in column}) > 1 for column in columns):
        raise InputError("values of different shapes cannot be added")
    return columns


def _widen(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _sum(column: tuple[Array, ...]) -> Array:
    dtype = column[0].dtype
    rough = np.asarray(sum(map(_widen, column)))
    if dtype.kind not in "iu":
        return rough.astype(dtype)
    with np.errstate(over="ignore"):
        return _unwrapped(np.asarray(functools.reduce(np.add, column)), rough)


def _checked(function: Callable[[Any, Any], Any], left: Array, right: Array) -> Array:
    with np.errstate(all="ignore"):
        result = np.asarray(function(left, right))
    if result.dtype.kind not in "iu":
        return result
    return _unwrapped(result, function(_widen(left), _widen(right)))


def _unwrapped(result: Array, rough: Array) -> Array:
    """A wrap moves a result by a multiple of its dtype's range, which float64 cannot miss."""
    if np.any(np.abs(rough - result) > 2.0 ** (8 * result.itemsize - 1)):
        raise InputError(f"an integer result does not fit {result.dtype.name}; use a wider dtype")
    return result
