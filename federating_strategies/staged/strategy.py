"""What all staged strategies share. They differ in which placements they host."""

from collections.abc import Sequence
from typing import Any

import federated_language as fl

from federating_strategies import values
from federating_strategies.simulation.inputs import ClientInputs
from federating_strategies.staged import intrinsics
from federating_strategies.staged.nodes import Kind, Node, broadcast, local
from federating_strategies.staged.plan import Plan
from federating_strategies.strategy import Call, FederatingStrategy
from secure_agg_crypto.errors import InputTypeError


class StagedStrategy(FederatingStrategy):
    """Hosts no placement by itself: it builds the graph, and plans it."""

    def place(self, value: Any, type_spec: fl.FederatedType, path: str) -> Node:
        at_clients, member = type_spec.placement is fl.CLIENTS, type_spec.member
        if at_clients and not type_spec.all_equal:
            inputs = self.client_input(value, type_spec, path)
            return Node(Kind.INPUT, True, member, operation=inputs, label=path)
        if not type_spec.all_equal:
            raise InputTypeError(f"{path}: there is one server, so {type_spec} must be all-equal")
        node = Node(Kind.INPUT, False, member, operation=self.server_input(value, member, path))
        return broadcast(node) if at_clients else node

    def intrinsic(self, uri: str, argument: Any, signature: fl.FunctionType, call: Call) -> Node:
        return intrinsics.build(uri, argument, signature, call)

    def client_input(self, value: Any, type_spec: fl.Type, path: str) -> ClientInputs | None:
        """Returns the clients' values, where this strategy hosts clients.

        Args:
            value: One member for each client.
            type_spec: Their federated type.
            path: Names the value in errors.
        """
        return None

    def server_input(self, value: Any, type_spec: fl.Type, path: str) -> Any:
        """Returns the server's value, where this strategy hosts the server.

        Args:
            value: The caller's value.
            type_spec: Its type, without the placement.
            path: Names the value in errors.
        """
        return values.from_python(value, type_spec, path)

    def plan(self, placed: Sequence[tuple[Node, fl.FederatedType]], clients: int) -> Plan:
        """Returns the stages that bring some results to the server.

        Args:
            placed: The results, each with its type.
            clients: The number of clients.
        """
        return Plan([_at_server(node, type_spec, clients) for node, type_spec in placed])


def _at_server(node: Node, type_spec: fl.FederatedType, clients: int) -> Node:
    """The node from which the server reads a result."""
    if not node.at_clients:
        return node
    if type_spec.all_equal:
        return _server_twin(node)
    gathered = Node(Kind.PLAIN, False, node.type, (node,), label=intrinsics.CLIENT_RESULT)
    return local(False, node.type, lambda by: [by.get(c) for c in range(clients)], gathered)


def _server_twin(node: Node) -> Node:
    """An all-equal value at the clients is one that the server can compute for itself."""
    if node.kind is Kind.BROADCAST:
        return node.dependencies[0]
    if node.kind is not Kind.LOCAL:
        raise InputTypeError("a result that is declared all-equal depends on the clients' data")
    return local(False, node.type, node.operation, *map(_server_twin, node.dependencies))
