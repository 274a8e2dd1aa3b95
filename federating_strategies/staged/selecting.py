"""The two selects. The plain one shows the server the keys; the secure one sends all slices."""

import functools
from collections.abc import Callable
from typing import Any

import federated_language as fl
import numpy as np

from federating_strategies import values
from federating_strategies.staged.nodes import (
    Kind,
    Node,
    RejectedError,
    broadcast,
    local,
    postorder,
)
from secure_agg_crypto.errors import InputError, ProtocolError

SECURE_SELECT = "federated_secure_select"
MAX_KEYS = 2**16
MAX_TABLE_BYTES = 2**28
Slicer = Callable[[Any], Any]
"""From the server's value and a key to that key's slice."""


def select(keys: Node, max_key: Node, source: Node, slicer: Slicer, member: fl.Type) -> Node:
    asked = Node(Kind.GATHER, False, keys.type, (keys,), label="the keys of federated_select")
    chosen = local(False, member, functools.partial(_asked_for, slicer), asked, max_key, source)
    return Node(Kind.SCATTER, True, member, (chosen,))


def secure_select(keys: Node, max_key: Node, source: Node, slicer: Slicer, member: fl.Type) -> Node:
    table = broadcast(local(False, member, functools.partial(_table, slicer), max_key, source))
    table.label = SECURE_SELECT
    if (constant := _constant_at_clients(max_key)) is not None:
        table = local(True, member, _whole, table, constant)
    return local(True, member, _take, table, keys)


def _constant_at_clients(node: Node) -> Node | None:
    """The clients' own copy of a server's value, if it depends on no placed input."""
    copies: dict[Node, Node] = {}
    for part in postorder([node], ()):
        if part.kind is not Kind.LOCAL:
            return None
        copies[part] = local(
            True, part.type, part.operation, *(copies[d] for d in part.dependencies)
        )
    return copies[node]


def _asked_for(slicer: Slicer, keys: dict[int, Any], max_key: Any, source: Any) -> dict[int, Any]:
    slices = functools.cache(lambda key: slicer((source, np.asarray(key, np.int32))))
    if bad := [c for c, k in keys.items() if k.size and not 0 <= k.min() <= k.max() <= max_key]:
        raise RejectedError(dict.fromkeys(bad, "a select key is outside [0, max_key]"))
    return {client: [slices(key) for key in asked.tolist()] for client, asked in keys.items()}


def _table(slicer: Slicer, max_key: Any, source: Any) -> list[Any]:
    remedy = "it sends every client all slices; use federated_select if the keys may be seen"
    if not 0 <= max_key <= MAX_KEYS:
        raise InputError(f"{SECURE_SELECT} takes a max_key from 0 to {MAX_KEYS:,}, as {remedy}")
    table, size = [], 0
    for key in range(int(max_key)):
        table.append(slicer((source, np.asarray(key, np.int32))))
        size += values.size_in_bytes(table[-1])
        if size > MAX_TABLE_BYTES:
            raise InputError(
                f"the slices of {SECURE_SELECT} pass {MAX_TABLE_BYTES >> 20} MiB, and {remedy}"
            )
    return table


def _whole(table: list[Any], max_key: Any) -> list[Any]:
    # A short table would fail only the clients with a key past its end, and so show who they are.
    if len(table) != max_key:
        raise ProtocolError(
            f"the server sent {len(table)} slices for {SECURE_SELECT}, whose max_key is {max_key}"
        )
    return table


def _take(table: list[Any], keys: Any) -> list[Any]:
    if keys.size and not 0 <= keys.min() <= keys.max() < len(table):
        raise InputError(f"a key of {SECURE_SELECT} is outside [0, max_key)")
    return [table[key] for key in keys.tolist()]
