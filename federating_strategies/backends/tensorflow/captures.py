"""Copies into a graph the tensors, variables, tables and datasets that its function captured."""

from typing import Any

from federating_strategies.backends.tensorflow import graphs, tables
from federating_strategies.backends.tensorflow.lazy import tf
from secure_agg_crypto.errors import InputError


def embed(graph: Any, graph_def: Any) -> None:
    """Replaces the placeholder of each of a `FuncGraph`'s captures with its present value."""
    nodes = {node.name: node for node in graph_def.node}
    variables = {id(variable.handle): variable for variable in graph.variables}
    for outer, placeholder in graph.captures:
        node = nodes[placeholder.op.name]
        if tf.is_symbolic_tensor(outer):
            raise InputError(
                "a tf_computation uses a tensor of another graph; pass it as an argument"
            )
        if id(outer) in variables:
            inputs = _add_variable(graph_def, node.name, variables[id(outer)].read_value())
        elif outer.dtype == tf.resource:
            inputs = tables.add_copy(graph_def, node.name, outer)
        elif outer.dtype == tf.variant:
            inputs = [_add_dataset(graph_def, node.name, outer)]
        else:
            inputs = [graphs.add_constant(graph_def, f"{node.name}/value", outer.numpy())]
        node.op = "Identity"
        node.input[:] = inputs
        node.attr.clear()
        node.attr["T"].type = outer.dtype.as_datatype_enum


def _add_variable(graph_def: Any, name: str, value: Any) -> list[str]:
    """Adds a new variable with this value. Returns the edges of its initialized handle."""
    constant = graphs.add_constant(graph_def, f"{name}/value", value.numpy())
    variable = graphs.add_node(graph_def, "VarHandleOp", f"{name}/variable")
    variable.attr["shared_name"].s = variable.name.encode()
    variable.attr["shape"].shape.unknown_rank = True
    assign = graphs.add_node(graph_def, "AssignVariableOp", f"{name}/assign")
    assign.input.extend([variable.name, constant])
    variable.attr["dtype"].type = assign.attr["dtype"].type = value.dtype.as_datatype_enum
    return [variable.name, f"^{assign.name}"]


def _add_dataset(graph_def: Any, name: str, variant: Any) -> str:
    try:
        serialized = tf.raw_ops.DatasetToGraphV2(input_dataset=variant).numpy()
    except tf.errors.OpError:
        raise InputError(
            "a tf_computation uses a dataset that was made outside it and cannot be saved; "
            "make it inside the function, or pass it as an argument"
        ) from None
    dataset_def = graphs.parse(serialized)
    output = graphs.take_dataset_output(dataset_def)
    for node in dataset_def.node:
        node.name = f"{name}/{node.name}"
        node.input[:] = [
            f"^{name}/{edge[1:]}" if edge.startswith("^") else f"{name}/{edge}"
            for edge in node.input
        ]
    graph_def.node.extend(dataset_def.node)
    known = {function.signature.name for function in graph_def.library.function}
    graph_def.library.function.extend(
        function
        for function in dataset_def.library.function
        if function.signature.name not in known
    )
    return f"{name}/{output}"
