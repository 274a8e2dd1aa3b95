"""The one use of TensorFlow's private names, tested from 2.20 to 2.22."""

import functools
import importlib
from typing import Any

from federating_strategies.backends.tensorflow.lazy import tf
from secure_agg_crypto.errors import InputError


def op_definition(name: str) -> Any:
    """The `OpDef` of an operation, or None if there is no such operation."""
    return _find("tensorflow.python.framework.op_def_registry", "get")(name)


def autograph(name: str) -> Any:
    return _find("tensorflow", f"__internal__.autograph.{name}")


@functools.cache
def _find(module: str, path: str) -> Any:
    version = tf.version.VERSION
    try:
        return functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        raise InputError(
            f"TensorFlow {version} lacks {module}.{path}, which secure-agg needs; install "
            "TensorFlow 2.20 to 2.22"
        ) from None
