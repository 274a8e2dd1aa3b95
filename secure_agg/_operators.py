"""Gives federated-language's values `+`, `-`, `*` and `/`, which it leaves to a backend.

Both sides have one type, or one is a scalar that meets each tensor of the other. A Python number
becomes a constant of each tensor's dtype. Placed values stay where they are.
"""

import functools
import numbers
from typing import Any

import federated_language as fl

from federating_strategies import values
from secure_agg._dense_only import require_dense
from secure_agg_crypto.errors import InputTypeError

_METHODS = {"add": "plus", "sub": "minus", "mul": "multiply", "truediv": "divide"}


def install() -> None:
    for method, name in _METHODS.items():
        for dunder, swapped in ((f"__{method}__", False), (f"__r{method}__", True)):
            if not hasattr(fl.Value, dunder):
                setattr(fl.Value, dunder, functools.partialmethod(_operate, name, swapped))
    fl.Value.__array_ufunc__ = None  # So that NumPy's scalars defer to the methods above.


def _operate(value: fl.Value, name: str, swapped: bool, other: Any) -> fl.Value:
    if isinstance(other, numbers.Number):
        require_dense(f"'{name}'", value.type_signature)  # Or a float fails to fit the indices.
        other = _constant(other, _member(value))
    operands = [value, fl.to_value(other, None)][:: -1 if swapped else 1]
    for operand in operands:
        require_dense(f"'{name}'", operand.type_signature)
    operator = fl.Value(_operator(name, *map(_member, operands)))
    placements = {x.type_signature.placement for x in operands if _is_placed(x)}
    if not placements:
        return operator(*operands)
    if len(placements) > 1:
        raise InputTypeError("values at the server and at the clients cannot meet; broadcast one")
    (placement,) = placements
    place = fl.framework.create_federated_value
    placed = [x if _is_placed(x) else fl.Value(place(x.comp, placement)) for x in operands]
    return fl.federated_map(operator, fl.federated_zip(placed))


def _is_placed(value: fl.Value) -> bool:
    return isinstance(value.type_signature, fl.FederatedType)


def _member(value: fl.Value) -> fl.Type:
    return value.type_signature.member if _is_placed(value) else value.type_signature


def _constant(number: object, type_spec: fl.Type) -> Any:
    """The type's structure, with a scalar in place of each tensor."""
    if isinstance(type_spec, fl.StructType):
        return [_constant(number, member) for _, member in type_spec.items()]
    if not isinstance(type_spec, fl.TensorType):
        raise InputTypeError(f"arithmetic takes tensors and structs of them, found {type_spec}")
    return values.from_python(number, fl.TensorType(type_spec.dtype), "the constant")[()]


def _operator(name: str, left: fl.Type, right: fl.Type) -> fl.framework.Intrinsic:
    kinds = "fcV" if name == "divide" else "iufcV"
    for _, _, leaf in values.leaves(None, fl.StructType([left, right])):
        if not isinstance(leaf, fl.TensorType) or leaf.dtype.kind not in kinds:
            raise InputTypeError(f"'{name}' does not take {leaf}")
    # federated-language's generic operators take equal types only.
    prefix = "generic" if left.is_equivalent_to(right) else "scalar"
    result = next((a for a, b in ((left, right), (right, left)) if _covers(a, b)), None)
    if result is None:
        raise InputTypeError(f"'{name}' takes matching types or a scalar, found {left} and {right}")
    return fl.framework.Intrinsic(f"{prefix}_{name}", fl.FunctionType([left, right], result))


def _covers(larger: fl.Type, part: fl.Type) -> bool:
    if isinstance(part, fl.StructType):
        if not isinstance(larger, fl.StructType) or len(larger) != len(part):
            return False
        pairs = zip(larger.items(), part.items(), strict=True)
        return all(name in (None, own) and _covers(a, b) for (own, a), (name, b) in pairs)
    if isinstance(larger, fl.StructType):
        return part.shape == () and all(_covers(member, part) for _, member in larger.items())
    return bool(
        larger.dtype == part.dtype and (part.shape == () or larger.is_assignable_from(part))
    )
