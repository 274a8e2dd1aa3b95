"""Traces Python functions that use TensorFlow into `Computation` messages."""

import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import federated_language as fl
from federated_language.proto import computation_pb2

from federating_strategies import composites, values
from federating_strategies.backends.tensorflow import (
    bindings,
    captures,
    declared_shapes,
    naming,
    symbolic,
    type_specs,
)
from federating_strategies.backends.tensorflow.inlining import InliningContext
from federating_strategies.backends.tensorflow.lazy import tf
from federating_strategies.backends.tensorflow.private_names import autograph
from secure_agg_crypto.errors import InputTypeError

_LIFT = "experimental_enable_variable_lifting"


def tf_computation(*args: Any) -> Any:
    """Turns a function that uses TensorFlow into a computation.

    Use it as `@tf_computation(types...)` or `tf_computation(function, types...)`. Without types,
    the function is traced once for each type of argument that it is given. A type is anything that
    `fl.to_type` takes, a `tf.DType`, the spec of a dense, sparse or ragged tensor or of a dataset,
    or a container of them. A sequence reaches the function as a `tf.data.Dataset`.

    The function runs as under `tf.function`, and may create variables and Keras models. What it
    uses from outside is copied into the computation. Every call starts from those copies, and
    changes to variables end with the call.

    Args:
        *args: The function, if this is no decorator, and then a type for each of its parameters.

    Returns:
        The computation or, given only types, a decorator that makes one.

    Raises:
        InputError: TensorFlow is not installed, a type is not supported, or the function returns
            None or uses something from outside that cannot be copied, such as an iterator.

    Example:
        >>> @sa.tf_computation(fl.SequenceType(np.int32))
        ... def total(days):
        ...     return days.reduce(0, lambda so_far, day: so_far + day)
        >>> with sa.context():
        ...     print(total([3, 4]))
        7

    Types and calls:

    - An `fl.StructType` is a dict if every member has a name, and otherwise a tuple. In a dataset's
      elements a list is a tuple, and a dataclass a dict.
    - Results may also be variables, NumPy arrays or Python scalars. The caller gets NumPy values,
      bytes for strings, and a list for a sequence.
    - Python's `for`, `while` and `if` work on tensors and datasets if AutoGraph can read the
      source, which rules out `exec` and the plain interactive prompt.
    - The function may call other TensorFlow computations. A size that is unknown here and declared
      there is checked when the graph runs.
    - Create iterators, and tables of non-scalars, inside the function.

    `tf.random` and `Dataset.shuffle` differ between calls and clients unless they are given a
    `seed`, even after `tf.random.set_seed`. Keras initializers, `Dropout` and `tf.random.Generator`
    repeat.

    Tracing again gives the same digest, given the same versions of TensorFlow and Keras and the
    same captured values. Seed Keras's initializers for that. The text that `tf.debugging` writes
    into an assertion holds tensor names, which can differ.

    A graph with seeded random operations, a cached dataset, a named table or a sequence result gets
    a new session for each call, so that no state survives. That compiles it again. Of other graphs,
    the 512 most recently used are kept, within 256 MiB.

    Sparse and ragged tensors are declared by their specs, and have TFF's types: `<indices, values,
    dense_shape>` and `<flat_values, nested_row_splits>`.

    - An argument may also be a dict of the components. For an `fl.FederatedType` or
      `fl.SequenceType`, take the type from `computation.type_signature.parameter`.
    - Aggregations and arithmetic would treat the indices as data, so they are refused. Make the
      tensor dense first. A saved computation has no Python classes: it returns dicts of components,
      and a sum of those is not refused.
    - Components that contradict each other are an `InputError`. The graph asserts this, so it holds
      after saving too. A graph that TFF saved has no such check, so there a dict of components can
      give a wrong result.
    - The type holds no dense shape or uniform row length. A function declared with the spec sees
      them statically, and checks them when it runs. Ragged rank 0 is a dense tensor.

    Before a graph runs, its nodes, its function library and the attributes that name functions are
    checked. Stateless operations that take no string are allowed, and others only by name.
    `Dataset.cache` and `tf.print` are refused with a file, as are graphs and XLA modules held in
    strings.

    A failure at run time is an `InputError` that names the client, the operation and the constant
    text of a failed assertion. TensorFlow's own message can quote a client's values, so only
    `SECURE_AGG_SHOW_TF_ERRORS=1` shows it. It logs some failures too, so this package sets
    `TF_CPP_MIN_LOG_LEVEL=2` if that is unset. Set it yourself if you import TensorFlow first.
    """
    tf.function  # noqa: B018 (without TensorFlow, fail here and not at the first call)
    specs = args[1:] if args and callable(args[0]) else args
    trace = functools.partial(_trace, specs)
    wrapper = fl.framework.ComputationWrapper(trace, type_specs.to_type, type_specs.infer_type)
    wrapped = wrapper(*args)
    if isinstance(wrapped, types.FunctionType):  # a decorator that awaits the function
        return lambda fn: _hide_from_autograph(wrapped(fn))
    return _hide_from_autograph(wrapped)


def _hide_from_autograph(computation: Any) -> Any:
    """Stops AutoGraph from rewriting federated-language when a traced function calls this one."""
    computation.autograph_info__ = None
    return computation


def _trace(
    specs: Any,
    fn: Any,
    parameter_type: fl.Type | None,
    unpack: bool | None,
    name: str | None = None,
) -> Any:
    leaf_types = [] if parameter_type is None else _leaf_types(parameter_type)
    created: list[Any] = []  # a graph holds its variables only weakly
    result_types: list[fl.Type] = []

    def body(*flat: Any) -> list[Any]:
        graph = tf.compat.v1.get_default_graph()
        graph.seed = None  # or `tf.random.set_seed` would give every client the same noise
        shapes = itertools.chain(declared_shapes.find(specs), itertools.repeat(None))
        args, kwargs = _arguments(fn, parameter_type, flat, shapes, unpack)
        converted = autograph("tf_convert")(fn, _autograph_enabled())
        with (
            tf.variable_creator_scope(_local_variables(graph, created)),
            fl.framework.get_context_stack().install(InliningContext()),
        ):
            result = converted(*args, **kwargs)
        if result is None:
            raise InputTypeError(f"the tf_computation {name!r} returns None; return a value")
        result_types.append(type_specs.infer_type(result))
        return symbolic.unpack(result, result_types[0])

    function = tf.function(body, autograph=False)
    graph = function.get_concrete_function(*map(symbolic.edge_spec, leaf_types)).graph
    graph_def = graph.as_graph_def()
    with tf.init_scope():
        captures.embed(graph, graph_def)
    names = naming.normalize(graph_def)

    function_type = fl.FunctionType(parameter_type, result_types[0])
    proto = computation_pb2.Computation(type=function_type.to_proto())
    block = proto.tensorflow
    block.graph_def.Pack(graph_def, deterministic=True)
    if parameter_type is not None:
        inputs = (naming.rename_edge(tensor.name, names) for tensor in graph.inputs)
        block.parameter.CopyFrom(bindings.write(inputs, parameter_type))
    outputs = (naming.rename_edge(tensor.name, names) for tensor in graph.outputs)
    block.result.CopyFrom(bindings.write(outputs, function_type.result))
    return fl.framework.ConcreteComputation(
        computation_proto=proto,
        context_stack=fl.framework.get_context_stack(),
        annotated_type=function_type,
    )


def _autograph_enabled() -> Any:
    current = autograph("control_status_ctx")()
    return type(current)(type(current.status).ENABLED)


def _leaf_types(parameter_type: fl.Type) -> list[fl.Type]:
    leaf_types = [leaf_type for _, _, leaf_type in values.leaves(None, parameter_type)]
    if not all(isinstance(t, fl.TensorType | fl.SequenceType) for t in leaf_types):
        raise InputTypeError(
            f"a tf_computation takes tensors, sequences and structs of them, not {parameter_type}; "
            "apply it to a placed value with fl.federated_map"
        )
    return leaf_types


def _arguments(
    fn: Any,
    parameter_type: fl.Type | None,
    flat: tuple[Any, ...],
    shapes: Iterator[Any],
    unpack: bool | None,
) -> tuple[list[Any], dict[str, Any]]:
    if parameter_type is None:
        return [], {}
    remaining = iter(flat)
    if not isinstance(parameter_type, fl.StructType):
        return [symbolic.pack(remaining, parameter_type, shapes)], {}
    members = [symbolic.pack(remaining, member_type, shapes) for member_type in parameter_type]
    # `unpack_arg` looks members up by position or by name, or hands back the whole.
    lookup = dict(enumerate(members))
    lookup.update(zip((name for name, _ in parameter_type.items()), members, strict=True))
    args, kwargs = fl.framework.unpack_arg(fn, parameter_type, lookup, unpack)
    if args and args[0] is lookup:
        return [symbolic.pack_struct(members, parameter_type, shapes)], {}
    if composites.kind_of_type(parameter_type):  # `fn` takes the components; check them even so
        symbolic.pack_struct(members, parameter_type, shapes)
    return args, kwargs


def _local_variables(graph: Any, created: list[Any]) -> Callable[..., Any]:
    """A variable creator that keeps variables in `graph`, where `tf.function` would lift them."""

    def create(next_creator: Callable[..., Any], **options: Any) -> Any:
        if options.get(_LIFT) is False:  # the choice of a nested trace
            return next_creator(**options)
        options[_LIFT] = False
        initial = options["initial_value"]
        home = contextlib.nullcontext()
        if tf.is_symbolic_tensor(initial):
            options["initial_value"] = lambda: initial
        elif callable(initial) and not tf.executing_eagerly():
            home = graph.as_default()  # Keras builds layers within loop bodies and scratch graphs
        with home:
            created.append(next_creator(**options))
        return created[-1]

    return create
