"""Refuses graphs that could read or write files, reach the network or call Python.

An operation passes if it is listed in `operations`, or if it is stateless and takes no string, so
that nothing can name a file, a host or a callback to it. All others are refused, including those
that a later TensorFlow adds. A graph held in a string runs only through `DatasetFromGraph`, which
is refused too. The guard does not bound time or memory.
"""

import functools
from typing import Any, NoReturn

from federating_strategies.backends.tensorflow import graphs, operations
from federating_strategies.backends.tensorflow.lazy import tf
from federating_strategies.backends.tensorflow.private_names import op_definition
from secure_agg_crypto.errors import InputError

_LISTS = (operations.RANDOM, operations.TRANSIENT, operations.LASTING, operations.TEXT)
_CACHES = ("CacheDataset", "CacheDatasetV2")
_STREAMS = (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")


def check(graph_def: Any, *, allow_unsafe_ops: bool = False) -> None:
    """Raises `InputError` unless every operation in the graph and its library is harmless."""
    if allow_unsafe_ops:
        return
    library = graph_def.library
    functions = {function.signature.name for function in library.function}

    def check_name(name: str, place: str) -> None:
        # A function cannot hide the operation whose name it takes.
        if name in functions and op_definition(name) is None:
            return
        if not _is_harmless(name):
            _refuse(name, place)

    def check_references(attributes: Any, place: str) -> None:
        # An attribute that names a function may name an operation instead.
        for reference in graphs.function_references(attributes):
            if reference.name:
                check_name(reference.name, f"an attribute of {place}")

    for function_name, nodes in graphs.bodies(graph_def):
        for node in nodes:
            place = f"node {node.name!r}"
            place += f" of function {function_name!r}" if function_name else ""
            if not _stays_off_disk(node, nodes, in_function=function_name is not None):
                check_name(node.op, place)
            check_references(node.attr, place)
    for function in library.function:
        check_references(function.attr, f"function {function.signature.name!r}")
    for gradient in library.gradient:
        check_name(gradient.gradient_func, f"the gradient of {gradient.function_name!r}")


@functools.lru_cache(maxsize=4096)
def _is_harmless(op: str) -> bool:
    definition = op_definition(op)
    if definition is None or op in _CACHES or op == "PrintV2":
        return False
    if any(listed.fullmatch(op) for listed in _LISTS):
        return True
    takes_string = any(
        argument.type == tf.string.as_datatype_enum for argument in definition.input_arg
    ) or any(
        # `metadata` is a dataset's display name.
        "string" in attr.type and not attr.HasField("allowed_values") and attr.name != "metadata"
        for attr in definition.attr
    )
    return not definition.is_stateful and not takes_string


def _stays_off_disk(node: Any, siblings: Any, *, in_function: bool) -> bool:
    """Recognises the harmless uses of operations that can also write a file."""
    if node.op == "PrintV2":
        return "output_stream" not in node.attr or node.attr["output_stream"].s in _STREAMS
    if node.op not in _CACHES or len(node.input) < 2:
        return False
    edge = node.input[1]
    if in_function and ":" not in edge:  # the function's own argument
        return False
    sources = [other for other in siblings if other.name == graphs.node_name(edge)]
    return len(sources) == 1 and _is_empty_string(sources[0])


def _is_empty_string(node: Any) -> bool:
    if node.op != "Const" or "value" not in node.attr or not node.attr["value"].HasField("tensor"):
        return False
    tensor = node.attr["value"].tensor
    return not tensor.tensor_content and not any(tensor.string_val)


def _refuse(op: str, place: str) -> NoReturn:
    if op_definition(op) is None:
        raise InputError(
            f"the TensorFlow graph uses {op!r} in {place}, which this TensorFlow does not define; "
            "if it is a custom operation that you trust, load its library and pass "
            "allow_unsafe_ops=True"
        )
    raise InputError(
        f"the TensorFlow graph uses {op} in {place}, which is not known to keep away from files, "
        "the network and Python; if you trust the computation, pass allow_unsafe_ops=True"
    )
