"""The secure intrinsics that federated-language lacks."""

from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import values
from federating_strategies.staged.sums import (
    MEAN,
    MODULAR_SUM,
    QUANTISED_MEAN,
    QUANTISED_OPTIONS,
    QUANTISED_WEIGHTED_MEAN,
    WEIGHTED_MEAN,
)
from secure_agg._dense_only import require_dense
from secure_agg_crypto.checks import check_flag, check_integer, check_positive, shown
from secure_agg_crypto.errors import InputError, InputTypeError
from secure_agg_crypto.privacy.accounting import Privacy, check_privacy, refuse_sampling
from secure_agg_crypto.terms.terms import DEFAULT_PRECISION, Terms, require_max_weight
from secure_agg_crypto.vectors.rings import MAX_ODD_MODULUS


def federated_secure_modular_sum(value: Any, modulus: Any) -> fl.Value:
    """Sums the clients' integers modulo a number, inside a federated computation.

    Args:
        value: Integers at the clients: a tensor or a structure of them. They may be negative.
        modulus: From 2 to 2**63. One number, a structure like the value's, or an unplaced value.

    Returns:
        The sum at the server, in the value's dtypes.

    Raises:
        InputError: The value is not dense integers, or the modulus is out of range or placed.

    Example:
        >>> @fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
        ... def last_digit(counts):
        ...     return sa.federated_secure_modular_sum(counts, 10)
        >>> with sa.context():
        ...     print(last_digit([7, 8, -1]))
        4
    """
    value = fl.framework.ensure_federated_value(fl.to_value(value, None), fl.CLIENTS, "value")
    member = value.type_signature.member
    require_dense(MODULAR_SUM, member)
    if not fl.framework.is_structure_of_integers(member):
        raise InputTypeError(f"{MODULAR_SUM} takes integers, found {member}")

    def literal(number: object) -> Any:
        number = check_integer("modulus", number, least=2, most=MAX_ODD_MODULUS)
        return np.uint64(number) if number == MAX_ODD_MODULUS else number

    return _call(MODULAR_SUM, value, _bound(modulus, member, literal, "modulus"), member)


def federated_secure_mean(
    value: Any,
    weight: Any = None,
    float_bound: Any = None,
    max_weight: float | None = None,
    *,
    clip: bool = False,
    precision_bits: int | None = None,
    bits: int | None = None,
    l2_bound: Any = None,
    privacy: Privacy | None = None,
    updates: bool = False,
    broadcast: Any = None,
) -> fl.Value:
    """Averages the clients' floats inside a federated computation, with hidden weights.

    Args:
        value: Floats at the clients: a tensor or a structure of them.
        weight: One real number at each client. The server learns only their total.
        float_bound: A public limit on each float's size: a number, or a structure of them.
        max_weight: A public limit on a weight. It is required with `weight`.
        clip: Clip a float beyond `float_bound`, which is otherwise an error.
        precision_bits: From 2 to 52. A float is rounded to a step of at most
            `2 * float_bound / 2**precision_bits`. By default 22, or up to 50 with float64.
        bits: Each float takes exactly so many bits on the wire, and is rounded without bias.
        l2_bound: In place of `float_bound`, scales each client's floats down to at most this norm.
        privacy: A `Privacy`, for noise that the clients add.
        updates: Clients send their difference from `broadcast`, and the bounds apply to that.
        broadcast: With `updates`, the value at the server from which the clients' values differ.

    Returns:
        The mean at the server, in the value's dtypes.

    Raises:
        InputError: The value is not dense floats, a weight is not one real number, a bound is
            missing or wrong, or options do not go together.

    Example:
        >>> AT_CLIENTS = fl.FederatedType(np.float32, fl.CLIENTS)
        >>> @fl.federated_computation(AT_CLIENTS, AT_CLIENTS)
        ... def mean_loss(loss, examples):
        ...     return sa.federated_secure_mean(loss, examples, float_bound=8, max_weight=100)
        >>> with sa.context():
        ...     print(mean_loss([1.0, 2.0, 4.0], [10.0, 10.0, 20.0]))
        2.75

    A value with any float64 gets 50 bits for all its floats. It gets 42 if `max_weight` is a
    parameter of the computation, and fewer for a `max_weight` above 10**17. `precision_bits=22` is
    the same as the default, so that saved computations get that too.

    With `updates`, `error_bound` is for the mean difference. Adding the broadcast is the
    computation's own arithmetic, which rounds to the dtype once more.
    """
    value = fl.framework.ensure_federated_value(fl.to_value(value, None), fl.CLIENTS, "value")
    member = value.type_signature.member
    require_dense(MEAN, member)
    if not all(_is_real(t, "fV") for _, _, t in values.leaves(None, member)):
        raise InputTypeError(f"{MEAN} takes floats, found {member}")
    if privacy is not None:
        refuse_sampling(check_privacy("privacy", privacy), "a computation")
    if float_bound is None and l2_bound is None:
        raise InputError(
            f"{MEAN} needs float_bound or l2_bound, a public limit on the values' size"
        )
    if check_flag("updates", updates) != (broadcast is not None):
        raise InputError("updates=True and broadcast, the server's value, go together")
    if broadcast is not None:
        broadcast = fl.framework.ensure_federated_value(broadcast, fl.SERVER, "broadcast")
        value = value - fl.federated_broadcast(broadcast)
    if not isinstance(max_weight, fl.Value | None):
        max_weight = check_positive("max_weight", max_weight)
    if weight is not None:
        value = fl.federated_zip([value, _checked_weight(weight)])
        require_max_weight(max_weight)
    scalar = fl.TensorType(np.float64)
    given = {"float_bound": float_bound, "l2_bound": l2_bound}
    given["max_weight"] = None if weight is None else max_weight
    limits = {
        name: _bound(x, member if name == "float_bound" else scalar, _positive(name), name)
        for name, x in given.items()
        if x is not None
    }
    # The limits may be known only when the computation runs, so ones stand in for them here.
    chosen: dict[str, Any] = {
        "clip": clip,
        "precision_bits": precision_bits,
        "bits": bits,
        "privacy": privacy,
    }
    chosen.update(dict.fromkeys(limits, 1.0))
    terms = Terms(0.0, mean=True, **chosen)
    if terms.bits or terms.l2_bound:
        uri = QUANTISED_MEAN if weight is None else QUANTISED_WEIGHTED_MEAN
        setting = _quantised_setting(terms, limits)
    else:
        uri = MEAN if weight is None else WEIGHTED_MEAN
        setting = [limits.pop("float_bound"), terms.clip, terms.precision_bits or DEFAULT_PRECISION]
        setting += limits.values()
    mean = _call(uri, value, setting, member)
    return mean if broadcast is None else broadcast + mean


def _quantised_setting(terms: Terms, limits: dict[str, Any]) -> list[Any]:
    options = {"clip": terms.clip, **limits} | ({"bits": terms.bits} if terms.bits else {})
    if asked := terms.privacy:
        shares = np.float64(asked.max_dropout), np.float64(asked.max_corrupt)
        loss = np.float64(asked.epsilon), np.float64(asked.delta)
        options["privacy"] = [*loss, np.int64(asked.rounds), *shares]
    return [options.get(name, ()) for name in QUANTISED_OPTIONS]


def _checked_weight(weight: Any) -> fl.Value:
    try:
        weight = fl.to_value(weight, None)
    except ValueError:
        raise InputError(f"weight must be placed at the clients, found {shown(weight)}") from None
    weight = fl.framework.ensure_federated_value(weight, fl.CLIENTS, "weight")
    weight_type = weight.type_signature.member
    if not _is_real(weight_type, "iufV") or weight_type.shape != ():
        raise InputTypeError(f"a weight is one real number, found {weight_type}")
    return weight


def _positive(name: str) -> Callable[[object], np.float64]:
    return lambda number: np.float64(check_positive(name, number))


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


def _register() -> None:
    """Tells federated-language's analyses that these are secure aggregations."""
    value, setting, result = map(fl.AbstractType, "VMR")
    signature = fl.FunctionType(
        [fl.FederatedType(value, fl.CLIENTS), setting], fl.FederatedType(value, fl.SERVER)
    )
    weighted = fl.FunctionType(
        [fl.FederatedType([value, result], fl.CLIENTS), setting], signature.result
    )
    for uri in (MODULAR_SUM, MEAN, WEIGHTED_MEAN, QUANTISED_MEAN, QUANTISED_WEIGHTED_MEAN):
        kind = fl.framework.AggregationKind.SECURE
        abstract = weighted if uri in (WEIGHTED_MEAN, QUANTISED_WEIGHTED_MEAN) else signature
        fl.framework.IntrinsicDef(uri.upper(), uri, abstract, aggregation_kind=kind)


_register()
