"""Prepares a graph so that no run of it sees what another run did."""

from typing import Any

from federating_strategies.backends.tensorflow import graphs, operations
from federating_strategies.backends.tensorflow.private_names import op_definition


def make_reentrant(graph_def: Any) -> bool:
    """Gives each run its own variables, if that is all it takes for runs to share a session.

    Returns False, and leaves the graph alone, if every run needs a session of its own.
    """
    variables = [node for node in graph_def.node if node.op == "VarHandleOp"]
    names = [node.attr["shared_name"].s or node.name.encode() for node in variables]
    names = [name for name in names if name != graphs.ANONYMOUS]
    if len(set(names)) != len(names):  # two handles to one variable
        return False
    for function_name, nodes in graphs.bodies(graph_def):
        for node in nodes:
            if node.op != "VarHandleOp":
                if _keeps_state(node):
                    return False
            elif function_name is not None and node.attr["shared_name"].s != graphs.ANONYMOUS:
                return False
    for node in variables:
        node.attr["shared_name"].s = graphs.ANONYMOUS
    return True


def _keeps_state(node: Any) -> bool:
    # An operation that is called as a function has no node to inspect.
    called = (op_definition(f.name) for f in graphs.function_references(node.attr))
    if any(definition is not None for definition in called):
        return True
    if any(key in node.attr and node.attr[key].i for key in ("seed", "seed2")):
        return True
    if operations.RANDOM.fullmatch(node.op) or operations.TRANSIENT.fullmatch(node.op):
        return False
    definition = op_definition(node.op)
    return bool(operations.LASTING.fullmatch(node.op) or (definition and definition.is_stateful))
