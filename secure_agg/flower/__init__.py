"""Secure aggregation inside a Flower app, over Flower's own messages. See `docs/flower.md`."""

import importlib.util

if importlib.util.find_spec("flwr") is None:
    raise ImportError('secure_agg.flower needs Flower: pip install ".[flower]" in a clone')

from secure_agg.flower._grid import SecureGrid
from secure_agg.flower._mod import SecureMod

__all__ = ["SecureGrid", "SecureMod"]
