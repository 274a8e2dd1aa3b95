"""Describes a failed run without TensorFlow's own text, which may quote private values."""

import os
import re
from typing import Any

from federating_strategies.backends.tensorflow import graphs
from secure_agg_crypto.errors import InputError

SHOW_TEXT = "SECURE_AGG_SHOW_TF_ERRORS"


def describe(error: Exception, graph_def: Any) -> InputError:
    """Builds an error from the kind of failure and from what the graph itself says."""
    text = str(error)
    summary = f"a TensorFlow computation failed with {type(error).__name__}"
    summary += _culprit(text, graph_def)
    if os.environ.get(SHOW_TEXT) == "1":
        return InputError(f"{summary}: {text}")
    return InputError(
        f"{summary}; TensorFlow's own text may quote private values, so set {SHOW_TEXT}=1 to see it"
    )


def _culprit(text: str, graph_def: Any) -> str:
    for path in re.findall(r"\{\{node ([^\s}]+)\}\}", text):
        # The nodes of an inlined function are prefixed with the name of their caller.
        matches = [
            (node, nodes)
            for _, nodes in graphs.bodies(graph_def)
            for node in nodes
            if f"/{path}".endswith(f"/{node.name}")
        ]
        if matches:
            node, nodes = max(
                matches, key=lambda m: (len(m[0].name), len(_assertion_text(m[0], m[1], text)))
            )
            quoted = _assertion_text(node, nodes, text)
            return f" in {node.op} (node {node.name!r})" + (f": {quoted!r}" if quoted else "")
    return ""


def _assertion_text(node: Any, siblings: Any, text: str) -> str:
    """The parts of an assertion's message that are constants of the graph."""
    if node.op != "Assert":
        return ""
    constants = {other.name: other for other in siblings if other.op == "Const"}
    parts = [
        part.decode(errors="replace").strip()
        for name in map(graphs.node_name, node.input)
        if name in constants
        for part in constants[name].attr["value"].tensor.string_val
    ]
    return " ".join(part for part in parts if part and part in text)
