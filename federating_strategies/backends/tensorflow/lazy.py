"""Stands in for TensorFlow, which is optional and slow to import, until something uses it."""

import importlib
import os
import sys
import threading
from typing import Any

from secure_agg_crypto.errors import InputError

# TensorFlow's import is not safe to enter from two threads by way of different submodules.
_IMPORT_LOCK = threading.RLock()


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        value = getattr(_import(self._name), attribute)
        setattr(self, attribute, value)
        return value


def _import(name: str) -> Any:
    with _IMPORT_LOCK:
        if "tensorflow" not in sys.modules:
            # Below this level TensorFlow logs the text of a failed operation, values included.
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        try:
            importlib.import_module("tensorflow")
        except ModuleNotFoundError as error:
            if error.name != "tensorflow":
                raise
            raise InputError(
                "this needs TensorFlow, which is not installed; in a clone of secure-agg, run: "
                'pip install ".[tensorflow]"'
            ) from None
        return importlib.import_module(name)


tf: Any = _LazyModule("tensorflow")
config_pb2: Any = _LazyModule("tensorflow.core.protobuf.config_pb2")
