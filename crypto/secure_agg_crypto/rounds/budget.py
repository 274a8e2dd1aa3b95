"""A member's own account of its privacy. It takes nothing on the server's word."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from secure_agg_crypto.encoding.privacy import Noise, epsilon_of
from secure_agg_crypto.encoding.terms import Terms
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.protocols.pairwise.parameters import Allowance
from secure_agg_crypto.protocols.pairwise.protocol import Pairwise
from secure_agg_crypto.rounds.plan import RoundPlan
from secure_agg_crypto.rounds.policy import Policy
from secure_agg_crypto.rounds.steps import SumSpec


def costs_of(plan: RoundPlan, secure: SumSpec, *, approved: bool) -> list[Noise]:
    """Each noise as this member counts it: with the floor of survivors that it enforces, and with
    as many corrupt clients as its own floors allow for. Approved terms stand in for a roster.
    """
    floors = plan.cohort.floors or (Floors(max_corrupt=0) if approved else Floors())
    corrupt = Allowance.of(len(plan.cohort), floors.max_corrupt, 0).corrupt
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


def check_enforceable(plan: RoundPlan) -> None:
    """Outside the active mode a client takes the server's word for who survived."""
    floors, protocol = plan.cohort.floors, plan.protocol
    if floors and floors.active is None and isinstance(protocol, Pairwise) and not protocol.active:
        raise ProtocolError(
            "only the active mode or an aggregator holds a server to the floor of survivors, on "
            "which this member's privacy budget rests; to trust the server, set active = false in "
            "the roster"
        )


def check_dtypes(terms: Terms) -> None:
    """For terms that nobody approved. A Python number or a column takes a narrow dtype only if that
    holds it exactly, so its refusal would tell of the value.
    """
    like = terms.like
    for leaf in like.leaves:
        if leaf.dtype.name != "float64" and (not leaf.shape or like.has_labels or like.has_lists):
            raise ProtocolError(
                f"with a privacy budget, this member takes {leaf.dtype.name} for a single number, "
                "a list or a column only in approved terms"
            )


def check_budget(
    policy: Policy, secure: SumSpec, costs: Sequence[Noise], spent: Mapping[Noise, int]
) -> None:
    if policy.epsilon is None or policy.delta is None:
        return
    if secure.exact:
        raise ProtocolError("this round has no noise, and this member has a privacy budget")
    if not all(cost.enforced for cost in costs):
        raise ProtocolError(
            "a sensitivity is accepted only in approved terms, since a server could understate it"
        )
    alone = epsilon_of(Counter(costs).items(), policy.delta)
    if alone > policy.epsilon:
        honest = min(max(cost.survivors - cost.corrupt, 0) for cost in costs)
        raise ProtocolError(
            f"this round has too little noise: counting that of {honest} honest survivors, it "
            f"alone costs an epsilon of {alone:.4g}, over this member's privacy budget"
        )
    total = epsilon_of((Counter(spent) + Counter(costs)).items(), policy.delta)
    if total > policy.epsilon:
        raise ProtocolError("this round would go past this member's privacy budget")
