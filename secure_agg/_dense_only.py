"""Refuses arithmetic on sparse and ragged tensors, which would add up their indices or row splits.

Only a type's Python container marks such a tensor, and a finished computation has lost those. So
the check runs while a computation is traced, whenever federated-language makes an intrinsic.
"""

import functools
from typing import Any

import federated_language as fl

from federating_strategies import composites
from federating_strategies.staged.sums import SECURE_INTRINSICS
from secure_agg_crypto.errors import InputTypeError

_ARITHMETIC = {
    *SECURE_INTRINSICS,
    *(f"federated_{name}" for name in ("sum", "mean", "weighted_mean", "min", "max")),
    "sequence_sum",
}


def require_dense(operation: str, operand: fl.Type) -> None:
    if kinds := composites.kinds_in(operand):
        positions = "indices" if kinds[0] == composites.SPARSE else "row splits"
        raise InputTypeError(
            f"{operation} does not take a tf.{kinds[0]}, since it would treat the {positions} as "
            f"data; densify it first, with {composites.DENSIFY[kinds[0]]} in a tf_computation"
        )


def install() -> None:
    """federated-language has no hook for a backend's own type checks, so this wraps one in."""
    initialize = fl.framework.Intrinsic.__init__

    @functools.wraps(initialize)
    def checked(intrinsic: fl.framework.Intrinsic, *args: Any, **kwargs: Any) -> None:
        initialize(intrinsic, *args, **kwargs)
        if intrinsic.uri in _ARITHMETIC:
            require_dense(intrinsic.uri, intrinsic.type_signature)

    fl.framework.Intrinsic.__init__ = checked
