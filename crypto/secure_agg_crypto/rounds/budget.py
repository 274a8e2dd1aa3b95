"""A member's own account of its privacy. It takes nothing on the server's word."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.privacy.accounting import ORDERS, Noise, corrupt_clients, epsilon_of, losses
from secure_agg_crypto.rounds.plan import RoundPlan
from secure_agg_crypto.rounds.policy import Policy
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.structure.tensors import Array


class Spending(NamedTuple):
    """All of a member's costs together."""

    divergences: Array = np.zeros(len(ORDERS))
    """The total at each order. Any may become the budget's, until one is fixed."""
    delta: float | None = None
    """The smallest of the costs' own. None if there are no costs."""
    enforced: bool = True
    order: int | None = None
    """The order at which the budget is counted, from the first upload under a budget onwards."""

    def plus(self, cost: Noise, times: int = 1) -> "Spending":
        return self._replace(
            divergences=self.divergences + times * cost.divergences(),
            delta=min(cost.delta, self.delta or 1),
            enforced=self.enforced and cost.enforced,
        )

    def epsilon(self, delta: float, order: int | None = None) -> float:
        """At one order, or at the best."""
        found = losses(self.divergences, delta)
        return max(float(np.min(found if order is None else found[order == ORDERS])), 0.0)


def costs_of(plan: RoundPlan, secure: SumSpec, *, approved: bool) -> list[Noise]:
    """Each noise as this member counts it: with the floor of survivors that it enforces, and with
    as many corrupt clients as its own floors allow for. Approved terms stand in for a roster.
    """
    if roster := plan.cohort.roster:  # All of its corrupt members may be in a sample.
        corrupt = corrupt_clients(roster.floors.max_corrupt, len(roster.clients))
    else:
        corrupt = 0 if approved else corrupt_clients(Floors.max_corrupt, len(plan.cohort))
    return [
        dataclasses.replace(
            noise,
            survivors=plan.protocol.min_clients,
            corrupt=max(corrupt, noise.corrupt),
            enforced=noise.enforced or approved,
        )
        for noise in secure.noises
    ]


def check_floor(plan: RoundPlan, secure: SumSpec) -> None:
    """A smaller sum than the noise was sized for would hold less of it than the terms promise."""
    needed = max((noise.survivors for noise in secure.noises), default=0)
    if plan.protocol.min_clients < needed:
        raise ProtocolError(
            f"the floor of survivors is too low: the noise is sized for {needed}, and the server's "
            f"protocol would unmask a sum of {plan.protocol.min_clients}"
        )


def check_enforceable(plan: RoundPlan, costs: Sequence[Noise]) -> None:
    """The protocol must hold against a server that lies, and against those who side with it."""
    floors, protocol = plan.cohort.floors, plan.protocol
    enforced = protocol.floor_enforcer in ("clients", "aggregator")
    if floors and floors.active is not False and not enforced:
        raise ProtocolError(
            f"here the {protocol.name} protocol leaves the floor of survivors to the server, and "
            "this member's privacy budget rests on that floor. Under pairwise masking only the "
            "active mode holds a server to it; to trust the server, set active = false in the "
            "roster"
        )
    clients = len(plan.cohort)
    colluding = min(max((cost.colluding for cost in costs), default=0), clients - 2)
    if floors and colluding / clients > floors.max_corrupt:
        try:
            cautious = dataclasses.replace(floors, max_corrupt=colluding / clients)
            protocol.check_floors(clients, cautious)
        except ProtocolError as error:
            raise ProtocolError(
                f"the protocol does not withstand the {colluding} corrupt clients that the privacy "
                f"allows for ({error}); the server must raise its protocol's max_corrupt, or is "
                "too old to do so by itself"
            ) from None


def _rounds_left(epsilon: float, delta: float, costs: Sequence[Noise], spent: Spending) -> Array:
    room = epsilon - losses(spent.divergences, delta)
    return np.asarray(room / sum(cost.divergences() for cost in costs))


def shortfall(policy: Policy, secure: SumSpec, costs: Sequence[Noise], planned: int) -> str | None:
    """What to tell a member whose whole budget would end before the rounds that are planned."""
    if policy.epsilon is None or policy.delta is None or not costs:
        return None
    allowed = _rounds_left(policy.epsilon, policy.delta, costs, Spending()).max()
    if allowed >= planned:
        return None
    needed = epsilon_of([(cost, planned) for cost in costs], policy.delta)
    found = (
        f"the terms plan {planned} rounds, and this member's whole privacy budget allows "
        f"{max(int(allowed), 0)}; all would cost an epsilon of {needed:.4g} at its delta"
    )
    if (honest := costs[0].honest) < secure.noises[0].honest:
        found += (
            f". By its own floors, such as its roster's max_corrupt, it counts the noise of "
            f"{honest} clients, where the terms count {secure.noises[0].honest}"
        )
    return found


def check_budget(
    policy: Policy, secure: SumSpec, costs: Sequence[Noise], spent: Spending
) -> int | None:
    """Returns the order at which the costs fit the budget, which must then stay.

    A server chooses each round after seeing the last, and a budget is proven against that only at
    one order (Feldman and Zrnic, 2021).
    """
    if policy.epsilon is None or policy.delta is None:
        return None
    if secure.exact:
        raise ProtocolError("this round has no noise, and this member has a privacy budget")
    if not all(cost.enforced for cost in costs):
        raise ProtocolError(
            "a sensitivity is accepted only in approved terms, since a server could understate it"
        )
    alone = epsilon_of(Counter(costs).items(), policy.delta)
    if alone > policy.epsilon:
        honest = min(cost.honest for cost in costs)
        raise ProtocolError(
            f"this round has too little noise: counting that of {honest} honest survivors, it "
            f"alone costs an epsilon of {alone:.4g}, over this member's privacy budget"
        )
    if not costs:
        return spent.order
    rounds_left = _rounds_left(policy.epsilon, policy.delta, costs, spent)
    order = spent.order or int(ORDERS[np.argmax(rounds_left)])
    if not rounds_left[order == ORDERS][0] >= 1:
        raise ProtocolError("this round would go past this member's privacy budget")
    return order
