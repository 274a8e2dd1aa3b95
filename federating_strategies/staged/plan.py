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
from secure_agg_crypto.privacy.accounting import least_survivors
from secure_agg_crypto.rounds.revisions import RELEASE_0_2, Needs, needs_of_noise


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

    def needs(self, clients: int) -> Needs:
        """What the plan uses that older members do not know."""
        sent = (node.label for step in self.steps for node in step.of(Kind.BROADCAST))
        needs = {SECURE_SELECT: RELEASE_0_2} if SECURE_SELECT in sent else {}
        for secure in self.sums:
            if secure.is_quantised:
                needs["a mean with bits, l2_bound or privacy"] = RELEASE_0_2
            needs |= needs_of_noise(secure.privacy, clients)
        return needs

    def least_clients(self, clients: int) -> int:
        """The protocol must unmask no smaller sum."""
        return max((least_survivors(secure.privacy, clients) for secure in self.sums), default=0)

    @property
    def max_corrupt(self) -> float:
        """The protocol must withstand this share."""
        return max((x.privacy.max_corrupt for x in self.sums if x.privacy), default=0.0)

    @property
    def disclosures(self) -> list[Node]:
        """Everything that leaves a client other than through a secure sum."""
        return [node for step in self.steps for node in step.clear]
