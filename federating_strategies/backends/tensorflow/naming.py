"""Removes from a graph whatever differs between two traces of one function.

TensorFlow and Keras number names from counters that run for the life of a process. Parties approve
a computation by its digest, so names here come from position and content instead.
"""

import hashlib
from typing import Any

from federating_strategies.backends.tensorflow import graphs
from federating_strategies.backends.tensorflow.private_names import op_definition

# Display names, hints for the tracer, and the settings of the machine that traced.
_INCIDENTAL = (
    "_class",
    "_gradient_op_type",
    "_has_manual_control_dependencies",
    "_user_specified_name",
    "_XlaScope",
    "backward_function_name",
    "config_proto",
    "debug_name",
    "forward_function_name",
    "metadata",
)


def normalize(graph_def: Any) -> dict[str, str]:
    """Renames nodes, functions and resources in place. Returns the new name of each node."""
    originals = {function.signature.name: function for function in graph_def.library.function}
    renamed: dict[str, Any] = {}
    resources: dict[bytes, bytes] = {}

    def clean(nodes: Any, names: dict[str, str]) -> None:
        names.update({node.name: f"{node.op}_{index}" for index, node in enumerate(nodes)})
        for node in nodes:
            node.name = names[node.name]
            edges = [rename_edge(edge, names) for edge in node.input]
            controls = sorted({edge for edge in edges if edge.startswith("^")})
            node.input[:] = [edge for edge in edges if not edge.startswith("^")] + controls
            _drop_incidental(node)
            if "shared_name" in node.attr and node.attr["shared_name"].s != graphs.ANONYMOUS:
                shared = node.attr["shared_name"]
                shared.s = resources.setdefault(shared.s, b"resource_%d" % len(resources))
            references = [node.attr[key] for key in sorted(node.attr)]
            for reference in graphs.function_references(dict(enumerate(references))):
                if reference.name in originals:
                    reference.name = clean_function(reference.name)

    def clean_function(name: str) -> str:
        function = originals[name]
        if name not in renamed:
            renamed[name] = function
            arguments = function.signature.input_arg
            names = {argument.name: f"arg_{index}" for index, argument in enumerate(arguments)}
            clean(function.node_def, names)
            _rename_signature(function, names)
        return str(function.signature.name)

    node_names: dict[str, str] = {}
    clean(graph_def.node, node_names)
    used = {f.signature.name: f.SerializeToString() for f in renamed.values()}
    graph_def.ClearField("library")
    graph_def.ClearField("debug_info")
    for name in sorted(used):
        graph_def.library.function.add().ParseFromString(used[name])
    return node_names


def rename_edge(edge: str, names: dict[str, str]) -> str:
    """Renames the node at the start of an edge."""
    old = graphs.node_name(edge)
    return edge.replace(old, names[old], 1)


def _drop_incidental(node: Any) -> None:
    node.ClearField("experimental_debug_info")
    node.ClearField("experimental_type")
    node.device = ""
    for key in _INCIDENTAL:
        node.attr.pop(key, None)
    # An older TensorFlow, such as TFF's, refuses attributes that were added after it.
    for attr in getattr(op_definition(node.op), "attr", ()):
        has_default = attr.name in node.attr and attr.HasField("default_value")
        if has_default and node.attr[attr.name] == attr.default_value:
            del node.attr[attr.name]


def _rename_signature(function: Any, names: dict[str, str]) -> None:
    signature = function.signature
    for argument in signature.input_arg:
        argument.name = names[argument.name]
    results = dict(function.ret)
    function.ret.clear()
    for index, result in enumerate(signature.output_arg):
        function.ret[f"result_{index}"] = rename_edge(results[result.name], names)
        result.name = f"result_{index}"
    signature.control_output[:] = sorted({names[name] for name in function.control_ret.values()})
    function.control_ret.clear()
    function.control_ret.update({name: name for name in signature.control_output})
    for attributes in [function.attr, *(entry.attr for entry in function.arg_attr.values())]:
        for key in _INCIDENTAL:
            attributes.pop(key, None)
    signature.name = ""
    digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
    signature.name = f"function_{digest[:24]}"
