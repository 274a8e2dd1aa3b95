"""What each federated intrinsic adds to the graph."""

import functools
import statistics
from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import arithmetic, values
from federating_strategies.staged import selecting
from federating_strategies.staged.nodes import Kind, Node, RejectedError, broadcast, local
from federating_strategies.staged.sums import SECURE_INTRINSICS, SecureSum
from federating_strategies.strategy import Call
from secure_agg_crypto.errors import InputError

Gathered = dict[int, Any]
CLIENT_RESULT = "a client-placed result"
ZIP = "a zip"


def build(uri: str, argument: Any, signature: fl.FunctionType, call: Call) -> Node:
    result = signature.result
    if not isinstance(result, fl.FederatedType):
        raise InputError(f"the intrinsic {uri} is not supported")
    member = result.member
    here = functools.partial(local, result.placement is fl.CLIENTS, member)

    def fold(function: Callable[..., Any], *operands: Node) -> Node:
        gathered = [Node(Kind.PLAIN, False, node.type, (node,), label=uri) for node in operands]
        return here(lambda *dicts: function(*(list(d.values()) for d in dicts)), *gathered)

    match uri.removeprefix("federated_"):
        case "value_at_clients" | "value_at_server":
            return here(lambda: argument)
        case "eval_at_clients" | "eval_at_server":
            return here(functools.partial(call, argument, None))
        case "map" | "map_all_equal" | "apply":
            return here(functools.partial(call, argument[0]), argument[1])
        case "zip_at_clients" | "zip_at_server":
            parameter = signature.parameter
            zipped = here(lambda *x: values.unflatten(x, parameter), *values.flatten(argument))
            zipped.label = ZIP
            return zipped
        case "broadcast":
            return broadcast(argument)
        case "sum":
            return fold(lambda members: arithmetic.total(members, member), argument)
        case "mean":
            return fold(lambda xs: arithmetic.mean(xs, [1] * len(xs), member), argument)
        case "weighted_mean":
            return fold(lambda xs, weights: arithmetic.mean(xs, weights, member), *argument)
        case "min":
            return fold(functools.partial(arithmetic.extreme, np.minimum), argument)
        case "max":
            return fold(functools.partial(arithmetic.extreme, np.maximum), argument)
        case "aggregate":
            return fold(functools.partial(_aggregate, call, *argument[1:]), argument[0])
        case "select" | "secure_select":
            keys, max_key, source, function = argument
            choose = selecting.secure_select if uri == selecting.SECURE_SELECT else selecting.select
            return choose(keys, max_key, source, functools.partial(call, function), member)
    if uri not in SECURE_INTRINSICS:
        raise InputError(f"the intrinsic {uri} is not supported")
    operand, setting = argument
    secure = SecureSum(uri, SECURE_INTRINSICS[uri], setting, signature.parameter[0].member)
    shapes = _agreed_shapes(operand, secure)
    return Node(Kind.SECURE, False, member, (operand, *shapes), secure, uri)


def _aggregate(
    call: Call, zero: Any, accumulate: Any, merge: Any, report: Any, members: list[Any]
) -> Any:
    # One server folds every member, so there is never a second partial result to merge.
    return call(report, functools.reduce(lambda a, x: call(accumulate, (a, x)), members, zero))


def _agreed_shapes(operand: Node, secure: SecureSum) -> list[Node]:
    """Where a type leaves sizes open, the clients must tell the server theirs first."""
    leaves = values.leaves(None, secure.operand)
    if all(fl.array_shape_is_fully_defined(leaf_type.shape) for _, _, leaf_type in leaves):
        return []
    described = fl.StructType([fl.TensorType(np.int64, [None])] * len(leaves))

    def shapes_of(value: Any) -> Any:
        return tuple(np.array(array.shape, np.int64) for array in values.flatten(value))

    def agree(gathered: Gathered) -> Any:
        if not gathered:
            raise InputError(f"{secure.uri} needs clients")
        found = {client: str([s.tolist() for s in shapes]) for client, shapes in gathered.items()}
        usual = statistics.mode(found.values())
        reason = f"{secure.uri} expected the shapes {usual}, found"
        if odd := {client: f"{reason} {own}" for client, own in found.items() if own != usual}:
            raise RejectedError(odd)
        return next(iter(gathered.values()))

    own = local(True, described, shapes_of, operand)
    gathered = Node(Kind.GATHER, False, described, (own,), label=f"the shapes of {secure.uri}")
    return [broadcast(local(False, described, agree, gathered))]
