"""Rounds in which clients send how their floats differ from the broadcast's."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from secure_agg_crypto.encoding.codec import Decoded
from secure_agg_crypto.encoding.fixed_point import cast_error
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array, is_float
from secure_agg_crypto.vectors import scratch

_FLOAT32 = np.dtype(np.float32)


def difference_leaf(leaf: Leaf) -> Leaf:
    """Short floats differ in float32, so that a small mean difference is not rounded twice."""
    short = is_float(leaf.dtype) and leaf.dtype.itemsize < 4
    return dataclasses.replace(leaf, dtype=_FLOAT32) if short else leaf


class StartingModel:
    """The broadcast's tensor at each float tensor's path. It may hold other things besides."""

    def __init__(self, leaves: Sequence[Leaf], broadcast: Mapping[str, Array]) -> None:
        self._leaves = leaves
        self._arrays = {i: broadcast.get(x.path) for i, x in enumerate(leaves) if is_float(x.dtype)}
        for index, array in self._arrays.items():
            if array is None or array.shape != leaves[index].shape:
                raise InputError(
                    f"updates=True needs a broadcast with {leaves[index].path} in the shape "
                    f"{leaves[index].shape}"
                )

    def by_tensor(self) -> dict[str, Array]:
        """With each number of a list on its own, so that equal terms give the same."""
        found: dict[str, Array] = {}
        for index, array in self._arrays.items():
            paths = self._leaves[index].paths()
            each = np.reshape(np.asarray(array), (len(paths), *self._leaves[index].each_shape))
            found |= {path: each[n, ...] for n, path in enumerate(paths)}
        return found

    def copy(self) -> "StartingModel":
        """One that later changes to the caller's arrays do not reach."""
        own = {self._leaves[index].path: np.asarray(x) for index, x in self._arrays.items()}
        return StartingModel(
            self._leaves, dict(zip(own, scratch.copies([*own.values()]), strict=True))
        )

    def subtract(self, arrays: Sequence[Array]) -> list[Array]:
        """A large float tensor becomes one that `blocks` can read, and is worked out only then."""
        differences: list[Any] = list(arrays)
        with np.errstate(all="ignore"):
            for index, base in self._arrays.items():
                own, sent = arrays[index], difference_leaf(self._leaves[index]).dtype
                make = _difference if own.size <= blocks.FEW else _Difference
                differences[index] = make(own, np.asarray(base), sent)
        return differences

    def add(self, decoded: Decoded, bounds: Array) -> Decoded:
        """`bounds` holds the most that each tensor's differences can be. They are overwritten."""
        arrays, errors = list(decoded.arrays), np.zeros_like(decoded.error_bounds)
        short = [i for i in self._arrays if arrays[i].dtype != self._leaves[i].dtype]
        made = scratch.arrays((self._leaves[i].shape, self._leaves[i].dtype) for i in short)
        for index, array in zip(short, made, strict=True):
            arrays[index] = array
        for index, base in self._arrays.items():
            leaf, change = self._leaves[index], decoded.arrays[index].reshape(-1)
            start, result = blocks.flat(np.asarray(base)), arrays[index].reshape(-1)
            dtype = change.dtype
            with np.errstate(all="ignore"):
                for span in blocks.spans(len(change)):
                    result[span] = np.asarray(start[span], dtype) + change[span]
            if not math.isfinite(peak := blocks.peak(result)):
                raise InputError(f"{leaf.path}: the result does not fit {leaf.dtype.name}")
            errors[index] = cast_error(dtype, bounds[index] + peak) + cast_error(
                leaf.dtype, np.array(peak)
            )
        # Accuracy is judged against the update, so `peaks` stay those of the differences.
        return dataclasses.replace(
            decoded,
            arrays=arrays,
            error_bounds=decoded.error_bounds + errors,
            model_errors=errors.tolist(),
        )


def _difference(own: Array, base: Array, sent: np.dtype[Any]) -> Array:
    """A client starts from the broadcast as its own dtype holds it, so that is taken off.

    One that changes nothing then sends zeros, whatever the dtypes.
    """
    work = max(sent, own.dtype, key=lambda dtype: dtype.itemsize)
    start = np.asarray(base, own.dtype).astype(work, copy=False)
    difference = np.asarray(own.astype(work, copy=False) - start)
    if work != sent:  # What is finite stays so, and can be clipped.
        most = float(np.finfo(sent).max)
        difference.clip(-most, most, out=difference, where=np.isfinite(difference))
    return difference.astype(sent, copy=False)


class _Difference:
    def __init__(self, own: Array, base: Array, sent: np.dtype[Any]) -> None:
        self.size, self._sent = own.size, sent
        self._own, self._base = blocks.flat(own), blocks.flat(base)

    @property
    def flat(self) -> "_Difference":
        return self

    def __getitem__(self, span: slice) -> Array:
        with np.errstate(all="ignore"):  # The encoding names a tensor that is not finite.
            return _difference(self._own[span], self._base[span], self._sent)
