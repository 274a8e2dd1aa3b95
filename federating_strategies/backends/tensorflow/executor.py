"""Runs the TensorFlow blocks of a computation."""

import hashlib
import secrets
from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np
from federated_language.proto import computation_pb2

from federating_strategies import values
from federating_strategies.backends.cache import Cache
from federating_strategies.backends.tensorflow import bindings, graphs, guard
from federating_strategies.backends.tensorflow.imported import ImportedGraph
from secure_agg_crypto.errors import InputError

_cache: Cache[ImportedGraph] = Cache(max_count=512, max_bytes=2**28)


def load(
    proto: computation_pb2.Computation, *, allow_unsafe_ops: bool = False
) -> Callable[[Any], Any]:
    """Checks a TensorFlow block, and returns it as a thread-safe function of canonical values."""
    function_type = fl.Type.from_proto(proto.type)
    if not proto.HasField("tensorflow") or not isinstance(function_type, fl.FunctionType):
        raise InputError(f"expected a TensorFlow function, found a block of type {function_type}")
    block = proto.tensorflow
    serialized, initializer = block.graph_def.value, block.initialize_op
    parameters = bindings.read(block.parameter, function_type.parameter)
    results = bindings.read(block.result, function_type.result)
    token = block.session_token_tensor_name

    graph_def = graphs.parse(serialized)
    guard.check(graph_def, allow_unsafe_ops=allow_unsafe_ops)
    _check_inputs(graph_def, [name for name, _ in parameters])
    uses_token = bool(token) and _is_used(graph_def, token, results)
    if uses_token:
        _check_inputs(graph_def, [token])
        parameters.append((token, fl.TensorType(np.str_)))
    key = hashlib.sha256(proto.SerializeToString(deterministic=True)).digest()

    def build() -> ImportedGraph:
        return ImportedGraph(graphs.parse(serialized), parameters, results, initializer)

    def call(argument: Any = None) -> Any:
        leaves = [] if function_type.parameter is None else values.flatten(argument)
        if uses_token:
            leaves.append(np.array(secrets.token_hex(16).encode(), object))
        graph = _cache.get(key, build, len(serialized))
        return values.unflatten(graph(leaves), function_type.result)

    return call


def _check_inputs(graph_def: Any, names: list[str]) -> None:
    """Allows only placeholders to be fed, since the guard relies on what constants hold."""
    placeholders = {node.name for node in graph_def.node if node.op in graphs.PLACEHOLDERS}
    for name in names:
        if graphs.node_name(name) not in placeholders:
            raise InputError(f"the TensorFlow graph's input {name!r} is not a placeholder")


def _is_used(graph_def: Any, name: str, results: bindings.Leaves) -> bool:
    edges = [edge for node in graph_def.node for edge in node.input]
    edges += [edge for edge, _ in results]
    return graphs.node_name(name) in map(graphs.node_name, edges)
