"""A graph that has been imported into TensorFlow, and can run from many threads at once."""

import functools
from collections.abc import Sequence
from typing import Any

import federated_language as fl

from federating_strategies.backends.tensorflow import (
    failures,
    graphs,
    isolation,
    reductions,
    sequences,
    tensors,
)
from federating_strategies.backends.tensorflow.bindings import Leaves
from federating_strategies.backends.tensorflow.lazy import config_pb2, tf
from secure_agg_crypto.errors import InputError


class ImportedGraph:
    """Maps the leaves of an argument to the leaves of a result. It takes over `graph_def`."""

    def __init__(
        self, graph_def: Any, parameters: Leaves, results: Leaves, initializer: str = ""
    ) -> None:
        self._graph_def = graph_def
        self._parameters = [_schema(leaf_type) for _, leaf_type in parameters]
        self._results = [(leaf_type, _schema(leaf_type)) for _, leaf_type in results]
        self._graph = tf.Graph()
        self._run = config_pb2.CallableOptions()
        self._readers: dict[int, Any] = {}
        reductions.replace_with_loops(graph_def)
        _localize(graph_def)
        if initializer:
            graphs.run_first(graph_def, initializer)
            self._run.target.append(graphs.node_name(initializer))
        # A sequence is read over many runs, so its iterator has to live in the session.
        reads = any(schema for _, schema in self._results)
        reentrant = not reads and isolation.make_reentrant(graph_def)
        try:
            with self._graph.as_default():
                self._build(parameters, results)
            self._shared = self._open()[1] if reentrant and results else None
        except (ValueError, TypeError, KeyError, tf.errors.OpError) as error:
            # No value has been fed yet, so the text is safe to show.
            raise InputError(f"the TensorFlow graph cannot be imported: {error}") from None

    def __call__(self, leaves: Sequence[Any]) -> list[Any]:
        if not self._results:
            return []
        feeds: list[Any] = []
        for leaf, schema in zip(leaves, self._parameters, strict=True):
            feeds += [leaf] if schema is None else sequences.feeds(schema, leaf)
        try:
            if self._shared is not None:
                return self._collect(None, self._shared(*feeds))
            session, run = self._open()
            try:
                return self._collect(session, run(*feeds))
            finally:
                session.close()
        except (tf.errors.OpError, UnicodeDecodeError) as error:
            failure = failures.describe(error, self._graph_def)
        raise failure  # out here, so that TensorFlow's error is not kept as its context

    def _build(self, parameters: Leaves, results: Leaves) -> None:
        inputs = {}
        for (name, leaf_type), schema in zip(parameters, self._parameters, strict=True):
            if schema is None:
                spec = tensors.spec(leaf_type)
                inputs[name] = tf.compat.v1.placeholder(spec.dtype, spec.shape)
                self._run.feed.append(inputs[name].name)
            else:
                inputs[name], placeholders = sequences.fed_dataset(schema)
                self._run.feed.extend(placeholder.name for placeholder in placeholders)
        outputs = tf.graph_util.import_graph_def(
            self._graph_def, inputs, [name for name, _ in results], name="graph"
        )
        self._run.target[:] = [f"graph/{name}" for name in self._run.target]
        for index, (leaf_type, schema) in enumerate(self._results):
            output = outputs[index]
            expected = tf.variant if schema else tensors.spec(leaf_type).dtype
            if not tf.is_tensor(output) or output.dtype.base_dtype != expected:
                raise TypeError(f"its result {results[index][0]!r} is not {leaf_type}")
            if schema:
                output, components = sequences.add_reader(schema, output)
                self._readers[index] = config_pb2.CallableOptions(
                    fetch=[component.name for component in components]
                )
            # One tensor may be bound twice, or be a parameter too.
            self._run.fetch.append(tf.identity(output).name)

    def _open(self) -> tuple[Any, Any]:
        session = tf.compat.v1.Session(graph=self._graph, config=_config())
        # The public `Session.run` spends longer in Python than most of these graphs take to run.
        return session, session._make_callable_from_options(self._run)

    def _collect(self, session: Any, fetched: Sequence[Any]) -> list[Any]:
        results: list[Any] = []
        for index, (leaf_type, schema) in enumerate(self._results):
            if schema is None:
                results.append(tensors.result(fetched[index], leaf_type))
            else:
                get_next = session._make_callable_from_options(self._readers[index])
                results.append(sequences.read(schema, int(fetched[index]), get_next))
        return results


def _schema(leaf_type: fl.Type) -> sequences.ElementSchema | None:
    return (
        sequences.ElementSchema(leaf_type.element)
        if isinstance(leaf_type, fl.SequenceType)
        else None
    )


@functools.cache
def _config() -> Any:
    config = config_pb2.ConfigProto(allow_soft_placement=True)
    config.inter_op_parallelism_threads = -1  # the caller's thread; clients have one each
    # Optimizing a round's many small graphs takes longer than running them hundreds of times.
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = config_pb2.OptimizerOptions.L0
    return config


def _localize(graph_def: Any) -> None:
    """Replaces the devices and runtime settings of the machine that traced the graph."""
    config = _config().SerializeToString()
    for node in graphs.all_nodes(graph_def):
        node.device = ""
        if node.op in ("PartitionedCall", "StatefulPartitionedCall"):
            node.attr["config_proto"].s = config
            node.attr["config"].s = node.attr["executor_type"].s = b""
