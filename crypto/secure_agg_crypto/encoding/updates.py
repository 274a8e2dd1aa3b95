"""Rounds in which clients send how their floats differ from the broadcast's."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from secure_agg_crypto.encoding.codec import Decoded
from secure_agg_crypto.encoding.fixed_point import cast_error
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.nodes import Leaf
from secure_agg_crypto.structure.tensors import Array, is_float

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

    def by_path(self) -> dict[str, Array]:
        return {self._leaves[index].path: np.asarray(x) for index, x in self._arrays.items()}

    def copy(self) -> "StartingModel":
        """One that later changes to the caller's arrays do not reach."""
        return StartingModel(self._leaves, {path: x.copy() for path, x in self.by_path().items()})

    def subtract(self, arrays: Sequence[Array]) -> list[Array]:
        """A client starts from the broadcast as its own dtype holds it, so that is taken off.

        One that changes nothing then sends zeros, whatever the dtypes.
        """
        differences = list(arrays)
        with np.errstate(all="ignore"):  # The encoding names a tensor that is not finite.
            for index, base in self._arrays.items():
                own, sent = arrays[index], difference_leaf(self._leaves[index]).dtype
                work = max(sent, own.dtype, key=lambda dtype: dtype.itemsize)
                start = np.asarray(base, own.dtype).astype(work, copy=False)
                difference = np.asarray(own.astype(work, copy=False) - start)
                if work != sent:  # What is finite stays so, and can be clipped.
                    most = float(np.finfo(sent).max)
                    difference.clip(-most, most, out=difference, where=np.isfinite(difference))
                differences[index] = difference.astype(sent, copy=False)
        return differences

    def add(self, decoded: Decoded, bounds: Array) -> Decoded:
        """`bounds` holds the most that each tensor's differences can be."""
        arrays, errors = list(decoded.arrays), decoded.error_bounds.copy()
        for index, base in self._arrays.items():
            leaf, dtype = self._leaves[index], arrays[index].dtype
            with np.errstate(all="ignore"):
                arrays[index] = np.asarray(np.asarray(base, dtype) + arrays[index], leaf.dtype)
            peak = float(np.abs(arrays[index]).max(initial=0))
            if not math.isfinite(peak):
                raise InputError(f"{leaf.path}: the result does not fit {leaf.dtype.name}")
            errors[index] += cast_error(dtype, bounds[index] + peak) + cast_error(
                leaf.dtype, np.array(peak)
            )
        # Accuracy is judged against the update, so `peaks` stay those of the differences.
        return dataclasses.replace(decoded, arrays=arrays, error_bounds=errors)
