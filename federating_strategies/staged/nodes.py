"""The graph of an invocation's placed values. Only four kinds of node cross between parties."""

import enum
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

import federated_language as fl


class RejectedError(Exception):
    """Raised by a server's operation on the clients in its first operand, a gathered dict."""

    def __init__(self, reasons: dict[int, str]) -> None:
        self.reasons = reasons


class Kind(enum.Enum):
    INPUT = enum.auto()
    """A caller's value. `operation` holds it."""
    LOCAL = enum.auto()
    """`operation` applied to the dependencies, where they are."""
    BROADCAST = enum.auto()
    SCATTER = enum.auto()
    """From a dict at the server, each client's own entry."""
    GATHER = enum.auto()
    """The clients' values, in the clear, as a dict at the server. It fixes no survivors."""
    PLAIN = enum.auto()
    """A gather that belongs to an aggregation, and holds its step's survivors."""
    SECURE = enum.auto()
    """A secure sum. `operation(leaves, clients)` gives its encoding."""


@dataclass(eq=False, repr=False)
class Node:
    kind: Kind
    at_clients: bool
    type: fl.Type
    """The type of one party's value."""
    dependencies: tuple["Node", ...] = ()
    operation: Any = None
    label: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        # A function's scope may hold placed values, which it cannot use. They stay behind when
        # the function goes to a worker.
        return type(None), ()


def local(at_clients: bool, type_spec: fl.Type, function: Callable[..., Any], *on: Node) -> Node:
    return Node(Kind.LOCAL, at_clients, type_spec, on, function)


def broadcast(node: Node) -> Node:
    return Node(Kind.BROADCAST, True, node.type, (node,))


def postorder(
    roots: Iterable[Node], done: Container[Node], enter: Callable[[Node], bool] = lambda _: True
) -> list[Node]:
    """Lists nodes after their dependencies, in an order that the graph alone decides."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if node in done or node in order:
            continue
        if expanded or not enter(node):
            order[node] = None
        else:
            stack += [(node, True), *((child, False) for child in reversed(node.dependencies))]
    return list(order)
