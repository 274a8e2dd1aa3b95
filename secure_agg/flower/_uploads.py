"""What a node hands to a round, from its app's reply."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flwr.app import RecordDict

from secure_agg._casting import cast_like
from secure_agg.flower import _dtypes, _metrics, _replies, _terms
from secure_agg_crypto.rounds.arrays import Weighted
from secure_agg_crypto.structure.tensors import Array, is_float, placeholder
from secure_agg_crypto.terms.terms import Terms

_LEFT_OUT_NAMED = 8
log = logging.getLogger("flwr")


def exact(
    run_app: Callable[[], RecordDict],
    terms: Terms,
    broadcast: Mapping[str, Any],
    weight_key: str,
    fields: dict[str, Any],
) -> Any:
    """The value for a round without privacy. What goes with it in the clear is put in `fields`."""
    like, metrics = _terms.contents_of(terms)
    exclude = _terms.excluded_by(terms)
    parts = _replies.split(
        run_app(), [*like], broadcast["record"], weight_key, metrics=metrics, exclude=exclude
    )
    for key, array in parts.arrays.items():
        if better := _dtypes.better_than(like[key].dtype, array.dtype):
            fields.setdefault(better, []).append(key)
    arrays = {
        key: _fitted(x, like[key].dtype, broadcast["arrays"].get(key), terms.updates)
        for key, x in parts.arrays.items()
    }
    fields["layout"] = parts.layout.to_text()
    _warn_of(parts.left_out)
    value = ({"arrays": arrays} if like else {}) | _terms.marks_of(exclude)
    weighted = terms.max_weight is not None
    if metrics:
        value["metrics"] = _metrics.encode(parts.numbers, parts.weight if weighted else 1)
        if parts.left_out:
            fields["left-out"] = parts.left_out[:_LEFT_OUT_NAMED]
    return Weighted(value, parts.weight) if weighted else value


def private(
    run_app: Callable[[], RecordDict],
    terms: Terms,
    broadcast: Mapping[str, Any],
    weight_key: str,
    fields: dict[str, Any],
) -> Any:
    """The value for a round with privacy, in which nothing but the noised sum may show the data.

    A server can craft a model on which an app fails for one record. So the node uploads whatever
    its app does, and takes the names in `fields` from the server's message, not from the reply.
    """
    like, metrics = _terms.contents_of(terms)
    fields["layout"] = _replies.usual_layout(broadcast["record"], weight_key).to_text()
    try:
        parts = _replies.split(run_app(), [*like], broadcast["record"], weight_key, metrics=False)
        for key, array in parts.arrays.items():
            if array.shape != like[key].shape:
                raise ValueError(f"{key!r} has the shape {array.shape}, not {like[key].shape}")
        _warn_of(parts.left_out)
        arrays = {key: _at_most_64_bits(array) for key, array in parts.arrays.items()}
    except Exception as error:
        log.exception("secure-agg: %s; a refusal would have no noise, so it sends zeros", error)
        sent = broadcast["arrays"] if terms.updates else {}
        arrays = {
            key: sent[key] if key in sent and is_float(x.dtype) else np.zeros_like(x)
            for key, x in like.items()
        }
    return {"arrays": arrays, **({"metrics": _metrics.template()} if metrics else {})}


def _fitted(array: Array, dtype: np.dtype[Any], sent: Array | None, updates: bool) -> Array:
    """An app may answer in any float, or in the dtype to which the strategy widened an array."""
    if updates and dtype.kind == "f":  # To narrow it first would make a change out of none.
        return _at_most_64_bits(array) if array.dtype.kind == "f" else array.astype(np.float64)
    as_sent = sent is not None and array.dtype == sent.dtype
    if array.dtype != dtype and (as_sent or array.dtype.kind == dtype.kind == "f"):
        return np.asarray(cast_like(array, placeholder(array.shape, dtype)))
    return array


def _at_most_64_bits(array: Array) -> Array:
    """No round takes a long double."""
    with np.errstate(all="ignore"):
        return array.astype(np.float64) if array.dtype.itemsize > 8 else array


def _warn_of(left_out: list[str]) -> None:
    if left_out:
        log.warning("secure-agg: left out of the reply: %s", ", ".join(left_out))
