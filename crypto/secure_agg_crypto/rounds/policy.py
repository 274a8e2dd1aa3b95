"""What a client refuses, whatever the server asks."""

from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.rounds.steps import SumSpec

DEFAULT_BOUND_SETS = 16


class BoundBudget:
    """Whether a client's value fits a bound is one bit about it, which the server learns.

    The first misfit ends the client, so `k` sets of bounds tell apart at most `k + 2` cases.
    """

    def __init__(self, sets: int = DEFAULT_BOUND_SETS) -> None:
        self._sets = check_integer("max_bound_sets", sets, least=1, most=2**63)
        self._seen: set[object] = set()

    def spend(self, spec: SumSpec) -> None:
        if any(spec.refusal_bounds):
            self._seen.add(spec.refusal_bounds)
        if len(self._seen) > self._sets:
            raise ProtocolError(
                f"the server has tried more than {self._sets} sets of bounds, which could be a "
                "search for this client's value; have it use clip=True, or raise max_bound_sets"
            )
