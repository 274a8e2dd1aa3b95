"""The terms of a Flower round, from those that a user gives for the model alone.

The grid and the mod both work them out, so a node can approve terms for the model.

Excluded arrays are just absent from them. Metrics have no names there, so the patterns go beside
their slots, as the keys of empty tensors. A node that cannot follow the patterns then cannot fill
the terms. Otherwise a server could exclude every other node's metrics, and read that one's.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from secure_agg.flower import _metrics
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.privacy.accounting import refuse_sampling
from secure_agg_crypto.rounds.policy import Policy
from secure_agg_crypto.structure.exclusion import check_patterns
from secure_agg_crypto.structure.tensors import Array, is_float, placeholder
from secure_agg_crypto.terms import bounds, sensitivities
from secure_agg_crypto.terms.terms import Terms, bounds_of, schemes_of

DEFAULT_BITS = 32
OPTIONS = frozenset(field.name for field in dataclasses.fields(Terms)) - {"like"}


def model_of(terms: Terms) -> dict[str, Array]:
    """Stand-ins for the tensors, under the keys that an `ArrayRecord` would give them."""
    model = _stand_ins(terms)
    if isinstance(model, list | tuple):
        model = {str(index): array for index, array in enumerate(model)}
    if not isinstance(model, Mapping) or not all(hasattr(x, "dtype") for x in model.values()):
        raise InputError("in Flower, terms are for a model's arrays: a flat dict or list of them")
    return {str(key): array for key, array in model.items()}


def for_training(terms: Terms, *, metrics: bool = True) -> Terms:
    model = model_of(terms)
    options = {name: getattr(terms, name) for name in OPTIONS}
    own = bounds_of(dataclasses.replace(terms, like=terms.like.unfolded()))
    for option in bounds.OPTIONS:
        by_key = {key: b.value for key, b in zip(model, own, strict=True) if b.option == option}
        options[option] = {"arrays": by_key} if by_key else None
    if totals := schemes_of(terms).totals:
        keys = list(model)
        options["max_total"] = {"arrays": {keys[i]: x.most for x in totals for i in x.leaves}}
    if terms.privacy and sensitivities.is_by_tensor(terms.privacy):
        own_limits = dict(zip(model, terms.privacy.sensitivity.values(), strict=True))
        options["privacy"] = dataclasses.replace(terms.privacy, sensitivity={"arrays": own_limits})
    if not (terms.bits or terms.precision_bits) and any(is_float(x.dtype) for x in model.values()):
        options["bits"] = DEFAULT_BITS
    exclude = options.pop("exclude")
    slots = _slots(exclude) if metrics and not terms.privacy else {}
    return Terms({"arrays": model, **slots}, **options)


def with_equal_weights(terms: Terms) -> Terms:
    return dataclasses.replace(terms, max_weight=None, whole_weights=False)


def for_metrics(max_weight: float, whole_weights: bool, exclude: Iterable[str]) -> Terms:
    return Terms(_slots(exclude), mean=True, max_weight=max_weight, whole_weights=whole_weights)


def _slots(exclude: Iterable[str]) -> dict[str, Any]:
    return {"metrics": _metrics.template(), **marks_of(exclude)}


def marks_of(exclude: Iterable[str]) -> dict[str, Any]:
    """The part of a round's terms, and of each node's value, that holds the patterns."""
    marks = {pattern: np.zeros(0, bool) for pattern in sorted(exclude)}
    return {"exclude": marks} if marks else {}


def excluded_by(terms: Terms) -> tuple[str, ...]:
    """The patterns in a round's terms."""
    return check_patterns("exclude", list(_stand_ins(terms).get("exclude", ())))


def contents_of(terms: Terms) -> tuple[dict[str, Array], bool]:
    """Stand-ins for the arrays in a round's terms, and whether they have metrics."""
    like = _stand_ins(terms)
    return like.get("arrays", {}), "metrics" in like


def _stand_ins(terms: Terms) -> Any:
    like = terms.like.unfolded()
    return like.unflatten([placeholder(x.shape, x.dtype) for x in like.leaves])


def translated(policy: Policy) -> Policy:
    """Terms for a model approve its training and, unless they have privacy, its evaluation.

    Weighted terms do not approve equal weights: the difference of the two means can be one input.
    """
    if policy.terms is None:
        return policy
    approved: list[Any] = []
    for terms in policy.terms:
        refuse_sampling(terms.privacy, "Flower's strategies")
        if not terms.mean:
            raise InputError("a Flower round is a mean, so approved terms need mean=True")
        approved.append(for_training(terms))
        if terms.max_weight is None:
            approved.append(for_training(terms, metrics=False))
        else:
            approved.append(for_metrics(terms.max_weight, terms.whole_weights, terms.exclude))
    return dataclasses.replace(policy, terms=approved)
