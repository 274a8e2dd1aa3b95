"""Lets a function that is being traced call other TensorFlow computations."""

import uuid
from typing import Any

import federated_language as fl

from federating_strategies.backends.tensorflow import bindings, graphs, symbolic
from federating_strategies.backends.tensorflow.lazy import tf
from secure_agg_crypto.errors import InputTypeError


class InliningContext(fl.framework.SyncContext):
    """Copies the graph of each computation that is called into the default graph."""

    def invoke(self, comp: Any, arg: Any) -> Any:
        return tf.autograph.experimental.do_not_convert(_inline)(comp, arg)


def _inline(computation: Any, argument: Any) -> Any:
    proto, signature = computation.to_proto(), computation.type_signature
    if not proto.HasField("tensorflow"):
        raise InputTypeError(
            f"a tf_computation can call only TensorFlow computations, and {signature} is not one"
        )
    block = proto.tensorflow
    graph_def = graphs.parse(block.graph_def.value)
    if block.initialize_op:
        graphs.run_first(graph_def, block.initialize_op)
    # Two calls of one computation must not share its variables and tables.
    prefix = f"{uuid.uuid4()}_".encode()
    for node in graph_def.node:
        if "shared_name" in node.attr and node.attr["shared_name"].s not in (b"", graphs.ANONYMOUS):
            node.attr["shared_name"].s = prefix + node.attr["shared_name"].s

    inputs = {}
    if signature.parameter is not None:
        names = [name for name, _ in bindings.read(block.parameter, signature.parameter)]
        leaves = symbolic.unpack(argument, signature.parameter, check=True)
        inputs = dict(zip(names, leaves, strict=True))
    results = bindings.read(block.result, signature.result)
    captured = {name: tf.identity(tensor) for name, tensor in inputs.items()}
    outputs = tf.graph_util.import_graph_def(graph_def, captured, [name for name, _ in results])
    for output, (_, leaf_type) in zip(outputs or (), results, strict=True):
        output.set_shape(symbolic.edge_spec(leaf_type).shape)
    return symbolic.pack(iter(outputs or ()), signature.result)
