"""Converts between a sequence's elements and a dataset's graph, which is how TFF 0.87 sends one."""

from typing import Any

import federated_language as fl

from federating_strategies.backends.tensorflow import graphs, guard, sequences
from federating_strategies.backends.tensorflow.imported import ImportedGraph
from federating_strategies.backends.tensorflow.lazy import tf


def elements_from_graph(
    serialized_graph_def: bytes, element_type: fl.Type, *, allow_unsafe_ops: bool = False
) -> list[Any]:
    """Runs a dataset's graph, and lists its canonical elements.

    The graph must pass the guard, and end within the limits that `values` sets for a sequence.
    """
    graph_def = graphs.parse(serialized_graph_def)
    output = graphs.take_dataset_output(graph_def)
    guard.check(graph_def, allow_unsafe_ops=allow_unsafe_ops)
    graph = ImportedGraph(graph_def, [], [(output, fl.SequenceType(element_type))])
    return list(graph([])[0])


def graph_from_elements(elements: list[Any], element_type: fl.Type) -> bytes:
    """Serializes the graph of a dataset that yields the given canonical elements."""
    schema = sequences.ElementSchema(element_type)
    graph_def = tf.compat.v1.GraphDef()
    graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION

    def add_dataset(op: str, types_attribute: str, inputs: list[str]) -> str:
        node = graphs.add_node(graph_def, op, f"dataset_{len(graph_def.node)}", inputs)
        node.attr[types_attribute].list.type.extend(s.dtype.as_datatype_enum for s in schema.specs)
        node.attr["output_shapes"].list.shape.extend(s.shape.as_proto() for s in schema.specs)
        return str(node.name)

    def add_slices(columns: list[Any]) -> str:
        inputs = [graphs.add_constant(graph_def, f"data_{len(graph_def.node)}", x) for x in columns]
        return add_dataset("TensorSliceDataset", "Toutput_types", inputs)

    def concatenate(parts: list[str]) -> str:
        # A balanced tree, since TensorFlow recurses through it for each element.
        if len(parts) == 1:
            return parts[0]
        halves = [concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])]
        return add_dataset("ConcatenateDataset", "output_types", halves)

    parts = [add_slices(columns) for columns in schema.stacks(elements)]
    output = graphs.add_node(graph_def, "_Retval", "dataset", [concatenate(parts)])
    output.attr["T"].type = tf.variant.as_datatype_enum
    output.attr["index"].i = 0
    return bytes(graph_def.SerializeToString(deterministic=True))
