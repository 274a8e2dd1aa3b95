"""The dtypes in which a model is summed, which are not always those that a strategy sends.

A strategy's averaging turns integers into floats, and an app may train in a wider float than it is
sent. The terms are settled before any node has trained, so the grid learns of this from the nodes.
"""

import logging
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

from secure_agg_crypto.checks import quoted
from secure_agg_crypto.structure.tensors import Array, placeholder
from secure_agg_crypto.terms import patterns

log = logging.getLogger("flwr")

WIDER, WHOLE = "float32", "int64"
"""The dtypes that a node may ask for."""


def better_than(dtype: np.dtype[Any], returned: np.dtype[Any]) -> str | None:
    """The dtype that suits what an app `returned`, if the terms' does not."""
    if dtype == np.float16 and returned.kind == "f" and returned != dtype:
        return WIDER
    return WHOLE if dtype.kind == "f" and returned.kind in "iu" else None


def warn_of_narrowing(keys: Collection[str]) -> None:
    if keys:
        log.warning(
            "secure-agg: this round's mean of %s is narrowed to float16, which loses small "
            "changes; give the model, and any approved terms, the dtype that nodes return",
            quoted(", ".join(sorted(keys))),
        )


class Models:
    """Stand-ins for each model that a grid has sent, told apart by their keys and shapes."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._known: dict[frozenset[Any], dict[str, Array]] = {}

    def like(self, sent: Mapping[str, Array]) -> dict[str, Array]:
        """A model keeps its first dtypes, until `change`."""
        shapes = frozenset((key, x.shape) for key, x in sent.items())
        if shapes not in self._known:
            self._known[shapes] = {key: placeholder(x.shape, x.dtype) for key, x in sent.items()}
            self.change(sent, {key: WHOLE for key in sent if self._is_counter(key, sent)})
        return self._known[shapes]

    def change(self, sent: Mapping[str, Array], dtypes: Mapping[str, str]) -> bool:
        """Returns whether any of these arrays is the model's."""
        like = self.like(sent)
        changes = {key: dtypes[key] for key in like if key in dtypes}
        for key, dtype in changes.items():
            log.warning(
                "secure-agg: %r is summed as %s from now on, not as %s; to choose its dtype, give "
                "SecureGrid(like=...)",
                *(key, dtype, like[key].dtype),
            )
            like[key] = placeholder(like[key].shape, np.dtype(dtype))
        return bool(changes)

    def _is_counter(self, key: str, sent: Mapping[str, Array]) -> bool:
        """One whole number that an earlier run made a float64, and that no bound allows for."""
        if sent[key].size != 1 or sent[key].dtype != np.float64:
            return False
        norm, bound = self._options.get("l2_bound"), self._options.get("float_bound")
        if isinstance(bound, Mapping):
            rules = {rule: x for rule, x in bound.items() if isinstance(rule, str)}
            bound = None if key in bound else patterns.assign(rules, sent)[0].get(key, norm or 0)
        else:
            bound = norm or bound
        if not isinstance(bound, Real) or patterns.is_excluded(key, self._options["exclude"]):
            return False
        if self._options.get("updates") and not any(
            x.dtype.kind == "f" and x.dtype != np.float64 for x in sent.values()
        ):
            return (
                False  # The bound says nothing of its size, and it may be a weight like the rest.
            )
        size = abs(sent[key].item())
        return bool(float(bound) < size < 2**53 and abs(size - round(size)) <= size * 2**-40)
