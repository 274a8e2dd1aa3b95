"""Rewrites `ReduceDataset` as a loop over an iterator.

`ReduceDataset` compiles its function anew on every run. For the training step of a small model that
takes far longer than the training does. A `While` compiles its body once.
"""

from collections.abc import Sequence
from typing import Any

from federating_strategies.backends.tensorflow import graphs
from federating_strategies.backends.tensorflow.lazy import tf


def replace_with_loops(graph_def: Any) -> None:
    """Replaces each reduction, in the graph and in its functions, with a call of a new function."""
    library = graph_def.library
    functions = {function.signature.name: function for function in library.function}
    for owner, nodes in list(graphs.bodies(graph_def)):
        for node in nodes:
            if node.op != "ReduceDataset" or node.attr["f"].func.name not in functions:
                continue
            step = functions[node.attr["f"].func.name].signature
            state = list(node.attr["Tstate"].list.type)
            captured = list(node.attr["Targuments"].list.type)
            inputs = [argument.type for argument in step.input_arg]
            element = inputs[len(state) : len(inputs) - len(captured)]
            if not element or not all(inputs):  # a generic function, whose types are not stated
                continue
            name = f"{step.name}_loop_{len(library.function)}"
            _add_loop(library, name, node.attr["f"], state, element, captured)
            node.op = "StatefulPartitionedCall"
            node.attr.clear()
            _set_types(node, Tin=[tf.variant.as_datatype_enum, *state, *captured], Tout=state)
            node.attr["f"].func.name = name
            if owner is not None:
                _rename_outputs(functions[owner], f"{node.name}:components", f"{node.name}:output")


def _add_loop(
    library: Any, name: str, step: Any, state: list[int], element: list[int], captured: list[int]
) -> None:
    variant, resource = tf.variant.as_datatype_enum, tf.resource.as_datatype_enum
    carried = [variant, resource, *state, *captured]  # the next element, if any, and the iterator

    def iterator_op(function: Any, op: str, node_name: str, inputs: list[str]) -> None:
        node = function.node_def.add(op=op, name=node_name, input=inputs)
        _set_types(node, output_types=element)
        node.attr["output_shapes"].list.shape.extend(
            tf.TensorShape(None).as_proto() for _ in element
        )

    test, args = _add_function(library, f"{name}_test", carried)
    test.node_def.add(op="OptionalHasValue", name="more", input=args[:1])
    _set_results(test, ["more:has_value:0"], [tf.bool.as_datatype_enum])

    body, args = _add_function(library, f"{name}_body", carried)
    state_args, captured_args = args[2 : 2 + len(state)], args[2 + len(state) :]
    iterator_op(body, "OptionalGetValue", "element", args[:1])
    call = body.node_def.add(op="StatefulPartitionedCall", name="step")
    call.input.extend([*state_args, *_outputs("element:components", element), *captured_args])
    call.attr["f"].CopyFrom(step)
    _set_types(call, Tin=[*state, *element, *captured], Tout=state)
    iterator_op(body, "IteratorGetNextAsOptional", "next", [args[1], "^step"])
    results = ["next:optional:0", args[1], *_outputs("step:output", state), *captured_args]
    _set_results(body, results, carried, must_run="step")

    whole, args = _add_function(library, name, [variant, *state, *captured])
    iterator_op(whole, "AnonymousIteratorV3", "iterator", [])
    whole.node_def.add(op="MakeIterator", name="start", input=[args[0], "iterator:handle:0"])
    iterator_op(whole, "IteratorGetNextAsOptional", "first", ["iterator:handle:0", "^start"])
    loop = whole.node_def.add(op="While", name="loop")
    loop.input.extend(["first:optional:0", "iterator:handle:0", *args[1:]])
    loop.attr["cond"].func.name = test.signature.name
    loop.attr["body"].func.name = body.signature.name
    _set_types(loop, T=carried)
    results = _outputs("loop:output", carried)[2 : 2 + len(state)]
    _set_results(whole, results, state, must_run="loop")


def _add_function(library: Any, name: str, types: Sequence[int]) -> tuple[Any, list[str]]:
    function = library.function.add()
    function.signature.name = name
    function.signature.is_stateful = True
    for index, dtype in enumerate(types):
        function.signature.input_arg.add(name=f"arg_{index}", type=dtype)
    return function, [argument.name for argument in function.signature.input_arg]


def _set_results(function: Any, edges: list[str], types: list[int], must_run: str = "") -> None:
    for index, (edge, dtype) in enumerate(zip(edges, types, strict=True)):
        function.signature.output_arg.add(name=f"result_{index}", type=dtype)
        function.ret[f"result_{index}"] = edge
    if must_run:
        function.signature.control_output.append(must_run)
        function.control_ret[must_run] = must_run


def _set_types(node: Any, **lists: list[int]) -> None:
    for key, types in lists.items():
        node.attr[key].list.SetInParent()
        node.attr[key].list.type.extend(types)


def _outputs(prefix: str, types: list[int]) -> list[str]:
    return [f"{prefix}:{index}" for index in range(len(types))]


def _rename_outputs(function: Any, old: str, new: str) -> None:
    def rename(edge: str) -> str:
        return new + edge.removeprefix(old) if edge.startswith(old) else edge

    for node in function.node_def:
        node.input[:] = map(rename, list(node.input))
    for key, edge in list(function.ret.items()):
        function.ret[key] = rename(edge)
