"""Cuts a graph into steps. Every party derives the same ones, from the computation alone.

An aggregation's depth is the number of aggregations on the longest path to it, so those that do
not depend on one another share the earliest step they can, with one protocol run and one set of
survivors. What the result does not depend on is never run, and never sent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import federated_language as fl

from federating_strategies.staged.nodes import Kind, Node, postorder
from federating_strategies.staged.selecting import SECURE_SELECT
from federating_strategies.staged.sums import SecureSum


@dataclass
class PlannedStep:
    aggregates: bool
    clear: list[Node] = field(default_factory=list)
    secure: list[Node] = field(default_factory=list)
    at_clients: list[Node] = field(default_factory=list)
    """What each client receives or computes in this step, in order."""

    def of(self, kind: Kind) -> list[Node]:
        return [node for node in self.at_clients if node.kind is kind]


def joint_type(nodes: Sequence[Node]) -> fl.StructType:
    return fl.StructType([(None, node.type) for node in nodes])


class Plan:
    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs = outputs
        ranks: dict[Node, tuple[int, float]] = {}
        steps: dict[tuple[int, float], PlannedStep] = {}
        for node in postorder(outputs, ()):
            depth, exchange = max((ranks[d] for d in node.dependencies), default=(0, 0))
            if node.kind is Kind.GATHER:
                steps.setdefault((depth, exchange), PlannedStep(False)).clear.append(node)
                exchange += 1
            elif node.kind in (Kind.PLAIN, Kind.SECURE):
                step = steps.setdefault((depth, math.inf), PlannedStep(True))
                (step.secure if node.kind is Kind.SECURE else step.clear).append(node)
                depth, exchange = depth + 1, 0
            ranks[node] = depth, exchange
        self.steps = [steps[key] for key in sorted(steps)]
        done: set[Node] = set()
        for step in self.steps:
            needed = [d for node in (*step.clear, *step.secure) for d in node.dependencies]
            step.at_clients = postorder(needed, done, lambda node: node.kind is Kind.LOCAL)
            done.update(step.at_clients)

    @property
    def sums(self) -> list[SecureSum]:
        return [node.operation for step in self.steps for node in step.secure]

    @property
    def needs(self) -> str:
        """What the plan uses that members of release 0.1 do not know, if anything."""
        sent = (node.label for step in self.steps for node in step.of(Kind.BROADCAST))
        needs = [SECURE_SELECT] * (SECURE_SELECT in sent)
        if any(secure.is_quantised for secure in self.sums):
            needs.append("a mean with bits, l2_bound or privacy")
        return ", ".join(needs)

    def least_clients(self, clients: int) -> int:
        """The protocol must unmask no smaller sum."""
        return max((secure.least_clients(clients) for secure in self.sums), default=0)

    @property
    def disclosures(self) -> list[Node]:
        """Everything that leaves a client other than through a secure sum."""
        return [node for step in self.steps for node in step.clear]
