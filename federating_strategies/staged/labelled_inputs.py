"""Lines up the pandas objects that clients give to a computation, whose types have no labels.

The first client's labels set the order. A tensor that is aggregated as it is must have exactly
those. One that a local computation reads may be a client's own records, so it is reordered only
where that is plainly meant: when it has the same labels, and they are not just numbers.
"""

import dataclasses
import logging
import sys
from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import composites, values
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.coercion import coerced, with_gaps
from secure_agg_crypto.structure.labels import Labels, axes_of, oriented, warn_if_labelled
from secure_agg_crypto.structure.nodes import child_path
from secure_agg_crypto.structure.tensors import DTYPES, is_float


class LabelledInput:
    """`first` is the first client's value, or None where that is not at hand.

    In a `private` computation a tensor's numbers are made to fit its dtype, since a refusal that
    depends on them would be an answer without noise.
    """

    def __init__(
        self, type_spec: fl.Type, path: str, first: Any, *, aggregated: bool, private: bool
    ) -> None:
        self._private = private
        self._type = type_spec
        self._path = path
        self._aggregated = aggregated
        self._axes: dict[str, list[Labels]] = {}
        if first is not None and "pandas" in sys.modules:
            try:
                _map(self._note, first, type_spec, path)
            except InputError:  # It is refused under its client's name when it is read.
                self._axes = {}

    def read(self, value: Any) -> Any:
        """Returns a client's value in its canonical form."""
        if "pandas" in sys.modules:
            value = _map(self._line_up, value, self._type, self._path)
        if self._private:
            value = _map(_made_to_fit, value, self._type, self._path)
        return values.from_python(value, self._type, self._path)

    def _note(self, value: Any, type_spec: fl.TensorType, path: str) -> Any:
        self._axes[path] = [
            dataclasses.replace(Labels.of(x, public=False), index=None) for x in axes_of(value)
        ]

    def _line_up(self, value: Any, type_spec: fl.TensorType, path: str) -> Any:
        reference, sizes = self._axes.get(path), type_spec.shape or (None, None)
        value = oriented(value, reference or (), path) if self._aggregated else value
        for axis, index in enumerate(axes_of(value)):
            if not self._aggregated and axis == 0 and sizes[0] is None:
                continue  # Any number of records.
            if not reference or len(reference) != value.ndim:
                warn_if_labelled(value, path)
                break
            try:
                places = reference[axis].places(index, path, "column" if axis else "row")
            except InputError:
                if self._aggregated:
                    raise InputError(
                        f"{path}: its labels are not those of the first client, each once; "
                        "reindex all clients to the same public labels"
                    ) from None
                warn_if_labelled(value, path)
                continue
            if places is not None and (self._aggregated or index.dtype.kind not in "iu"):
                value = value.take(np.argsort(places), axis=axis)
            elif places is not None:
                warn_if_labelled(value, path)
        return value


def _made_to_fit(value: Any, type_spec: fl.TensorType, path: str) -> Any:
    if type_spec.dtype.name not in DTYPES or composites.kind_of_value(value):
        return value
    if (array := with_gaps(value, path)).dtype != type_spec.dtype:
        given, odd = array, None
        if given.dtype.name in DTYPES and is_float(given.dtype) and is_float(type_spec.dtype):
            odd = ~np.isfinite(given)  # The dtype holds these, and a local part may look for them.
            array = np.where(odd, np.zeros((), given.dtype), given)
        array, changes = coerced(array, type_spec.dtype)
        if odd is not None:
            with np.errstate(all="ignore"):
                array[odd] = given[odd]
        for change in changes:
            logging.getLogger("secure_agg").warning("under privacy: %s: %s", path, change)
    return array


def _map(
    function: Callable[[Any, fl.TensorType, str], Any], value: Any, type_spec: fl.Type, path: str
) -> Any:
    if not isinstance(type_spec, fl.StructType):
        return function(value, type_spec, path) if isinstance(type_spec, fl.TensorType) else value
    if composites.kind_of(value, type_spec):
        return value
    pairs = zip(values.struct_elements(value, type_spec, path), type_spec.items(), strict=True)
    return [
        _map(function, member, member_type, child_path(path, name or index))
        for index, (member, (name, member_type)) in enumerate(pairs)
    ]
