"""Copies a lookup table into a graph, given only its handle."""

import itertools
from typing import Any

import numpy as np

from federating_strategies.backends.tensorflow import graphs
from federating_strategies.backends.tensorflow.lazy import tf
from secure_agg_crypto.errors import InputError

_KEYS = ("string", "int64", "int32")
_VALUES = (*_KEYS, "float32", "float64", "bool")


def add_copy(graph_def: Any, name: str, handle: Any) -> list[str]:
    """Adds a new table with the same entries. Returns the edges of its initialized handle."""
    key_dtype, value_dtype, initialized = _probe(handle)
    writes = ("LookupTableInsertV2", "LookupTableRemoveV2")
    mutable = initialized and any(node.op in writes for node in graphs.all_nodes(graph_def))
    op = "AnonymousMutableHashTable" if mutable else "AnonymousHashTable"
    table = graphs.add_node(graph_def, op, f"{name}/table")
    table.attr["key_dtype"].type = key_dtype.as_datatype_enum
    table.attr["value_dtype"].type = value_dtype.as_datatype_enum
    if not initialized:  # the traced function made the table, and fills it itself
        return [table.name]
    keys, values = tf.raw_ops.LookupTableExportV2(
        table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype
    )
    order = np.argsort(keys.numpy())
    entries = [
        graphs.add_constant(graph_def, f"{name}/keys", keys.numpy()[order]),
        graphs.add_constant(graph_def, f"{name}/values", values.numpy()[order]),
    ]
    fill = graphs.add_node(graph_def, "LookupTableImportV2", f"{name}/fill", [table.name, *entries])
    fill.attr["Tin"].type = key_dtype.as_datatype_enum
    fill.attr["Tout"].type = value_dtype.as_datatype_enum
    return [table.name, f"^{fill.name}"]


def _probe(handle: Any) -> tuple[Any, Any, bool]:
    """Finds a table's dtypes, which its handle does not state, and whether it is initialized."""
    for key_dtype, value_dtype in itertools.product(_KEYS, _VALUES):
        keys, default = tf.zeros([0], key_dtype), tf.zeros([], value_dtype)
        try:
            tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=keys, default_value=default)
        except tf.errors.FailedPreconditionError:
            return keys.dtype, default.dtype, False
        except tf.errors.OpError:
            continue
        return keys.dtype, default.dtype, True
    raise InputError(
        "a tf_computation uses an iterator or another resource that was made outside it, and that "
        "is neither a variable nor a table of scalars; make it inside the function"
    )
