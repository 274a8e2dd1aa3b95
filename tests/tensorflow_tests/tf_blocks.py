"""Builds TensorFlow blocks as TFF does, without the tracer under test."""

import federated_language as fl
import numpy as np
import tensorflow as tf
from federated_language.proto import computation_pb2


def block_from_graph(build):
    """A computation from int32 to int32, whose variables are set by its `initialize_op`."""
    proto = computation_pb2.Computation(type=fl.FunctionType(np.int32, np.int32).to_proto())
    block = proto.tensorflow
    with tf.Graph().as_default() as graph:
        parameter = tf.compat.v1.placeholder(tf.int32, [])
        block.parameter.tensor.tensor_name = parameter.name
        block.result.tensor.tensor_name = build(parameter).name
        block.initialize_op = tf.compat.v1.global_variables_initializer().name
    block.graph_def.Pack(graph.as_graph_def())
    return proto
