"""The secure intrinsics that federated-language lacks."""

import functools
from collections.abc import Sequence
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import values
from federating_strategies.staged.sums import SECURE_INTRINSICS, spread
from secure_agg_crypto.checks import check_integer, check_positive
from secure_agg_crypto.encoding.arrays import DEFAULT_PRECISION, ArrayEncoding, Options
from secure_agg_crypto.encoding.codec import Leaf
from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.vectors.rings import MAX_ODD_MODULUS

_MODULAR_SUM = "federated_secure_modular_sum"
_MEAN = "federated_secure_mean"
_WEIGHTED_MEAN = "federated_secure_weighted_mean"


def federated_secure_modular_sum(value: Any, modulus: Any) -> fl.Value:
    """Sums integers at the clients modulo `modulus`: one number, or a structure of them."""
    value = fl.framework.ensure_federated_value(fl.to_value(value, None), fl.CLIENTS, "value")
    member = value.type_signature.member
    if not fl.framework.is_structure_of_integers(member):
        raise InputTypeError(f"{_MODULAR_SUM} takes integers, found {member}")

    def literal(number: object) -> Any:
        number = check_integer("modulus", number, least=2, most=MAX_ODD_MODULUS)
        return np.uint64(number) if number == MAX_ODD_MODULUS else number

    return _call(_MODULAR_SUM, value, _bound(modulus, member, literal, "modulus"), member)


def federated_secure_mean(
    value: Any,
    weight: Any = None,
    float_bound: Any = None,
    max_weight: float | None = None,
    *,
    clip: bool = False,
    precision_bits: int = DEFAULT_PRECISION,
) -> fl.Value:
    """Averages floats at the clients, with hidden weights. The bounds are as in `secure_mean`."""
    value = fl.framework.ensure_federated_value(fl.to_value(value, None), fl.CLIENTS, "value")
    member = value.type_signature.member
    if not all(_is_real(t, "fV") for _, _, t in values.leaves(None, member)):
        raise InputTypeError(f"{_MEAN} takes floats, found {member}")
    if float_bound is None:
        raise InputError(f"{_MEAN} needs float_bound, a public limit on the values' size")
    bound = _bound(
        float_bound, member, lambda x: np.float64(check_positive("float_bound", x)), "bound"
    )
    setting = [bound, bool(clip), check_integer("precision_bits", precision_bits, least=2, most=52)]
    if weight is None:
        return _call(_MEAN, value, setting, member)
    weight = fl.framework.ensure_federated_value(fl.to_value(weight, None), fl.CLIENTS, "weight")
    weight_type = weight.type_signature.member
    if not _is_real(weight_type, "iufV") or weight_type.shape != ():
        raise InputTypeError(f"a weight is one real number, found {weight_type}")
    if max_weight is None:
        raise InputError("weights are hidden like values, so they need a public max_weight")
    setting.append(
        _bound(max_weight, weight_type, lambda x: np.float64(check_positive("max_weight", x)), "")
    )
    return _call(_WEIGHTED_MEAN, fl.federated_zip([value, weight]), setting, member)


def _is_real(type_spec: fl.Type, kinds: str) -> bool:
    return isinstance(type_spec, fl.TensorType) and type_spec.dtype.kind in kinds


def _bound(bound: Any, type_spec: fl.Type, literal: Any, name: str) -> Any:
    """Puts a structure of bounds in the type's order. An unplaced `fl.Value` passes as it is."""
    if isinstance(bound, fl.Value):
        if fl.framework.contains_federated_types(bound.type_signature):
            raise InputTypeError(f"a bound is public and has no placement: {bound.type_signature}")
        return bound
    if not isinstance(type_spec, fl.StructType) or np.isscalar(bound):
        return literal(bound)
    pairs = zip(values.struct_elements(bound, type_spec, name), type_spec.items(), strict=True)
    return [_bound(part, member, literal, name) for part, (_, member) in pairs]


def _call(uri: str, operand: fl.Value, setting: Any, result: fl.Type) -> fl.Value:
    setting = fl.to_value(setting, None)
    parameter = [
        fl.FederatedType(operand.type_signature.member, fl.CLIENTS),
        setting.type_signature,
    ]
    signature = fl.FunctionType(parameter, fl.FederatedType(result, fl.SERVER))
    return fl.Value(fl.framework.Intrinsic(uri, signature))(operand, setting)


def _mean_encoding(
    weighted: bool, setting: Any, type_spec: fl.Type, leaves: Sequence[Leaf], clients: int
) -> ArrayEncoding:
    bounds = spread(setting[0], type_spec[0] if weighted else type_spec, "float_bound")
    options = Options(
        [("float_bound", bound) for bound in bounds],
        mean=True,
        max_weight=setting[3].item() if weighted else None,
        whole_weights=weighted and leaves[-1].dtype.kind in "iu",
        clip=bool(setting[1]),
        precision_bits=setting[2].item(),
    )
    return ArrayEncoding(leaves[: len(bounds)], options, clients)


def _register() -> None:
    """Tells federated-language's analyses that these are secure aggregations."""
    value, setting, result = map(fl.AbstractType, "VMR")
    signature = fl.FunctionType(
        [fl.FederatedType(value, fl.CLIENTS), setting], fl.FederatedType(value, fl.SERVER)
    )
    weighted = fl.FunctionType(
        [fl.FederatedType([value, result], fl.CLIENTS), setting], signature.result
    )
    for uri in (_MODULAR_SUM, _MEAN, _WEIGHTED_MEAN):
        kind = fl.framework.AggregationKind.SECURE
        abstract = weighted if uri == _WEIGHTED_MEAN else signature
        fl.framework.IntrinsicDef(uri.upper(), uri, abstract, aggregation_kind=kind)
    SECURE_INTRINSICS[_MEAN] = functools.partial(_mean_encoding, False)
    SECURE_INTRINSICS[_WEIGHTED_MEAN] = functools.partial(_mean_encoding, True)


_register()
