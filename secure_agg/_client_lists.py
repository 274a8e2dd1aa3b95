"""Reads the caller's lists with an entry for each client: the values, and the weights.

Nothing is read by iterating over its keys, or in no defined order.
"""

from collections.abc import Container, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from federating_strategies.simulation.inputs import ReadOnce, snapshot
from secure_agg_crypto.checks import check_integer, shown
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.structure.labels import Labels, is_positional, is_series
from secure_agg_crypto.structure.records import refuse_records
from secure_agg_crypto.structure.tensors import Array, as_array, refuse_masked, refuse_sparse


def read_values(values: Any, num_clients: int | None, unused: Container[int]) -> Any:
    """Returns something with a length that is indexed by client. `unused` are never read."""
    refuse_records(values, "values")
    values = list(values.array) if is_series(values) else values
    _check_ordered("values", values)
    indexed = hasattr(values, "__len__") and hasattr(values, "__getitem__")
    if not (isinstance(values, Sequence) or indexed):
        if num_clients is None:
            return [snapshot(value) for value in values]
        return ReadOnce(iter(values), check_integer("num_clients", num_clients, least=0), unused)
    if num_clients not in (None, len(values)):
        raise InputError(
            f"values has {len(values)} entries, but num_clients is {shown(num_clients)}"
        )
    return values


def read_weights(weights: Any, values: Any) -> Array:
    """A mapping goes by each client's index, and a Series by the labels of `values`."""
    if isinstance(weights, Mapping):
        if weights.keys() != set(range(len(weights))):
            raise InputError(
                "the keys of weights must be the clients' indices, from 0; or give a list"
            )
        weights = [weights[client] for client in range(len(weights))]
    elif is_series(weights):
        weights = _matched(weights, values)
    elif isinstance(weights, Iterable):
        _check_ordered("weights", weights)
    refuse_masked(weights, "weights")
    array = as_array(list(weights) if np.iterable(weights) else weights, "weights")
    if array.ndim != 1:
        raise InputError(f"weights must be one number for each client, found shape {array.shape}")
    return array


def _matched(weights: Any, values: Any) -> list[Any]:
    if is_series(values):
        try:
            places = Labels.of(values.index, public=False).places(weights.index, "", "")
        except InputError:
            raise InputError("weights and values must have the same labels, each once") from None
        return list(weights.array if places is None else weights.array[np.argsort(places)])
    if not is_positional(weights.index) and is_positional(weights.index.sort_values()):
        raise InputError(
            "weights is labelled with the clients' indices, but in another order; use "
            ".sort_index() to go by label, or .to_numpy() to go by position"
        )
    return list(weights.array)


def _check_ordered(name: str, entries: Any) -> None:
    refuse_sparse(entries, name)
    keyed = hasattr(entries, "keys") or hasattr(entries, "column_names")
    if keyed or isinstance(entries, str | bytes | Set) or not np.iterable(entries):
        raise InputError(
            f"{name} needs one entry per client, in order, found {type(entries).__name__}; give a "
            "list"
        )
