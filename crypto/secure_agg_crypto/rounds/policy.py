"""What a client agrees to give. Nothing here looks at a private value."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence

from secure_agg_crypto.checks import check_flag, check_integer, check_positive, quoted
from secure_agg_crypto.encoding.codec import RefusalBounds
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.privacy.accounting import check_delta
from secure_agg_crypto.rounds.plan import hash_of
from secure_agg_crypto.rounds.steps import SumSpec
from secure_agg_crypto.terms.terms import Terms, approves, first_difference

DEFAULT_BOUND_SETS = 16
SKIPPING_UNDER_PRIVACY = (
    "skip_unchanged (--skip-unchanged) does not go with privacy, since sitting out would tell the "
    "server, without noise, that the input is unchanged"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy:
    """What a member answers. A server that chooses the encoding chooses what is summed, so without
    a policy it can learn more than the sum.

    Args:
        terms: The approved `Terms`. Any others are refused.
        min_bound: Clipping is refused below this bound, and accepted from it upwards. Choose it
            above your values, and without looking at them. It leaves the rounding to the server.
        epsilon: The most privacy loss over all rounds with noise in this member's record. A round
            without noise, or one that would pass it, is refused.
        delta: The chance of a greater loss. It goes with `epsilon`.
        skip_unchanged: Sit a round out if the record has an upload of the same input. The server
            sees that, so it does not go with privacy. Warning: if the others send theirs again,
            the difference of the two sums is this member's input. So all must give it, or the
            roster's `min_clients` must be all of them.

    Raises:
        InputError: An argument is out of range, or two do not go together.

    Example:
        >>> policy = sa.Policy(terms=[sa.Terms(0, max_input=100, name="visits")])
        >>> server = sa.ServerRound(sa.Terms(0, max_input=1), ["north", "south", "west"])
        >>> north = sa.ClientRound("north", lambda _: 7, policy=policy)
        >>> try:
        ...     north.answer(dict(server.requests())["north"])
        ... except sa.ProtocolError as error:
        ...     print(error)
        the server's terms are not approved by this member: ...

    An empty list of `terms` approves none, and `terms` has no bearing on computations. `min_bound`
    holds even in approved terms. A budget allows clipping at any bound unless there is a
    `min_bound`. It needs a state folder, as does `skip_unchanged`, which computations refuse.

    With a budget, a member also refuses:

    - A computation that sends anything in the clear.
    - A protocol that would unmask fewer clients than the noise is sized for, as every member does.
    - A protocol whose threshold or graph is too weak, by its roster's rules, for the terms'
      `max_corrupt`. Those clients could unmask its upload.
    - A `sensitivity` in terms that it has not approved, since the server could understate it.
    - Pairwise masking without the active mode, or a plugin that leaves the floor to the server,
      unless its roster says `active = false`. A server that lies about survivors could unmask
      fewer. Under privacy the active mode is the server's default.

    The member allows for as many corrupt clients as the terms or its roster do, whichever is more,
    so its cost can be above the report's. It warns at once if its whole budget is too small for the
    terms' `rounds`.

    If the server's terms have a DataFrame's columns in another order, the member must give a
    DataFrame and not a plain array, and refuses `updates`.
    """

    terms: Sequence[Terms] | None = None
    min_bound: float | None = None
    epsilon: float | None = None
    delta: float | None = None
    skip_unchanged: bool = False

    def __post_init__(self) -> None:
        given: object = [self.terms] if isinstance(self.terms, Terms) else self.terms
        if given is not None:
            listed: tuple[object, ...] = (given,)
            if isinstance(given, Iterable) and not isinstance(given, str | bytes):
                listed = tuple(given)
            if not all(isinstance(terms, Terms) for terms in listed):
                raise InputError("terms takes a list of Terms; read a file with Terms.load(path)")
            object.__setattr__(self, "terms", listed)
        if self.min_bound is not None:
            object.__setattr__(self, "min_bound", check_positive("min_bound", self.min_bound))
        if (self.epsilon is None) != (self.delta is None):
            raise InputError("a privacy budget needs both epsilon and delta")
        if self.epsilon is not None:
            object.__setattr__(self, "epsilon", check_positive("epsilon", self.epsilon))
            object.__setattr__(self, "delta", check_delta(self.delta))
        skips = check_flag("skip_unchanged", self.skip_unchanged)
        object.__setattr__(self, "skip_unchanged", skips)
        if skips and (self.epsilon is not None or any(x.privacy for x in self.terms or ())):
            raise InputError(SKIPPING_UNDER_PRIVACY)


def check_terms(policy: Policy, offered: Sequence[Terms]) -> None:
    """`offered` holds each reading of the server's announcement."""
    if policy.skip_unchanged and offered[0].privacy:
        raise ProtocolError(f"this member's {SKIPPING_UNDER_PRIVACY}")
    if policy.terms is None or any(approves(own, x) for own in policy.terms for x in offered):
        return
    namesakes = [terms for terms in policy.terms if terms.name == offered[0].name] or policy.terms
    detail = f": {quoted(first_difference(offered[0], namesakes[0]))}" if namesakes else ""
    raise ProtocolError(f"the server's terms are not approved by this member{detail}")


def allows_clipping(policy: Policy, bound: float, *, approved: bool) -> bool:
    """Whether the policy itself allows clipping at a bound. Raises if it forbids it.

    A privacy budget does, since it bounds what any encoding reveals.
    """
    if policy.min_bound is not None and bound < policy.min_bound:
        raise ProtocolError(
            f"the server asks for clipping at {bound:g}, below this member's min_bound"
        )
    return approved or policy.min_bound is not None or policy.epsilon is not None


class BoundSets:
    """Whether a client's value fits a bound is one bit about it, which the server learns.

    If the first misfit ends the client, `k` sets of bounds tell apart at most `k + 2` cases.
    """

    def __init__(self, sets: int = DEFAULT_BOUND_SETS) -> None:
        self._sets = check_integer("max_bound_sets", sets, least=1, most=2**63)
        self._seen: set[str] = set()

    def spend(self, spec: SumSpec) -> None:
        """Bounds that are refused here do not count, as no value is tried against them."""
        if not any(spec.refusal_bounds):
            return
        if (bounds := _digest_of(spec.refusal_bounds)) in self._seen:
            return
        if len(self._seen) >= self._sets:
            raise ProtocolError(
                f"the server has tried more than {self._sets} sets of bounds, which could be a "
                "search for this client's value; agree on the terms, and give Policy(terms=[...])"
            )
        self._seen.add(bounds)

    def save(self) -> list[str]:
        """A digest of each set that has been tried."""
        return sorted(self._seen)

    def restore(self, saved: Iterable[str]) -> None:
        """Counts the sets that `save` gave, too."""
        self._seen.update(bytes.fromhex(digest).hex() for digest in saved)


@functools.lru_cache(maxsize=2)
def _digest_of(bounds: tuple[RefusalBounds, ...]) -> str:
    """Saved clients hold these, so a change here would count their bounds a second time."""
    listed = [sorted((name, _exact(limit)) for name, limit in part) for part in bounds]
    return hash_of([json.dumps(listed).encode()]).hex()


def _exact(limit: float) -> str:
    """The same text for 8 and 8.0."""
    return hex(int(limit)) if limit % 1 == 0 else float(limit).hex()
