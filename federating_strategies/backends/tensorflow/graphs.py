"""Reads and edits `GraphDef` messages."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from federating_strategies.backends.tensorflow.lazy import tf
from secure_agg_crypto.errors import InputError

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
# Given this name, `VarHandleOp` makes a new variable each time, which dies with its handle.
ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def parse(serialized: bytes) -> Any:
    """Decodes a `GraphDef`."""
    try:
        return tf.compat.v1.GraphDef.FromString(serialized)
    except DecodeError:
        raise InputError("the TensorFlow graph is truncated or is not a GraphDef") from None


def bodies(graph_def: Any) -> Iterator[tuple[str | None, Any]]:
    """Yields the graph's own nodes, then the name and nodes of each function in its library."""
    yield None, graph_def.node
    for function in graph_def.library.function:
        yield function.signature.name, function.node_def


def all_nodes(graph_def: Any) -> Iterator[Any]:
    """Yields every node of the graph and of its functions."""
    for _, nodes in bodies(graph_def):
        yield from nodes


def function_references(attributes: Any) -> Iterator[Any]:
    """Yields each `NameAttrList` in a map of attributes, at any depth."""
    for value in attributes.values():
        for reference in [value.func] if value.HasField("func") else value.list.func:
            yield reference
            yield from function_references(reference.attr)


def node_name(edge: str) -> str:
    """Names the node that a data edge (`node:0`) or a control edge (`^node`) comes from."""
    return edge.removeprefix("^").partition(":")[0]


def add_node(graph_def: Any, op: str, name: str, inputs: Iterable[str] = ()) -> Any:
    """Appends a node and returns it."""
    return graph_def.node.add(op=op, name=name, input=inputs)


def add_constant(graph_def: Any, name: str, value: Any) -> str:
    """Appends a `Const` node and returns its name."""
    tensor = tf.make_tensor_proto(value)
    node = add_node(graph_def, "Const", name)
    node.attr["dtype"].type = tensor.dtype
    node.attr["value"].tensor.CopyFrom(tensor)
    return name


def take_dataset_output(graph_def: Any) -> str:
    """Removes the return node of a dataset's graph, and names the tensor that it returned."""
    found = [index for index, node in enumerate(graph_def.node) if node.op == "_Retval"]
    if len(found) != 1 or not graph_def.node[found[0]].input:
        raise InputError("the graph of a sequence must return exactly one dataset")
    output: str = graph_def.node[found[0]].input[0]
    del graph_def.node[found[0]]
    return output if ":" in output else f"{output}:0"


def run_first(graph_def: Any, initializer: str) -> None:
    """Makes everything that `initializer` does not need wait for it, so that one run does both."""
    nodes = {node.name: node for node in graph_def.node}
    initializer = node_name(initializer)
    if initializer not in nodes:
        raise InputError(f"the TensorFlow graph lacks its initialize_op {initializer!r}")
    needed: set[str] = set()
    pending = [initializer]
    while pending:
        name = pending.pop()
        if name not in needed and name in nodes:
            needed.add(name)
            pending.extend(map(node_name, nodes[name].input))
    for node in graph_def.node:
        if node.name in needed or node.op in ("Const", *PLACEHOLDERS):
            continue
        if not node.input or any(node_name(edge) in needed for edge in node.input):
            node.input.append(f"^{initializer}")
