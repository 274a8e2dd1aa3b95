"""Prepares a graph so that no run of it sees what another run did."""

from typing import Any

from federating_strategies.tensorflow import graphs, operations
from federating_strategies.tensorflow.lazy import op_def_registry

# Given this name, `VarHandleOp` makes a new variable each time, which dies with its handle.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def make_reentrant(graph_def: Any) -> bool:
    """Gives each run its own variables, if that is all it takes for runs to share a session.

    Returns False, and leaves the graph alone, if every run needs a session of its own.
    """
    variables = [node for node in graph_def.node if node.op == "VarHandleOp"]
    names = [node.attr["shared_name"].s or node.name.encode() for node in variables]
    if len(set(names)) != len(names):  # two handles to one variable
        return False
    for function_name, nodes in graphs.bodies(graph_def):
        for node in nodes:
            if _keeps_state(node) and not (function_name is None and node.op == "VarHandleOp"):
                return False
    for node in variables:
        node.attr["shared_name"].s = _ANONYMOUS
    return True


def _keeps_state(node: Any) -> bool:
    # An operation that is called as a function has no node to inspect.
    called = (op_def_registry.get(f.name) for f in graphs.function_references(node.attr))
    if any(definition is not None for definition in called):
        return True
    if any(key in node.attr and node.attr[key].i for key in ("seed", "seed2")):
        return True
    if operations.RANDOM.fullmatch(node.op) or operations.TRANSIENT.fullmatch(node.op):
        return False
    definition = op_def_registry.get(node.op)
    return bool(operations.LASTING.fullmatch(node.op) or (definition and definition.is_stateful))
