"""A client's decisions about what it gives, and its record of them.

| When | What is checked | Depends on a private value |
|---|---|---|
| At the opening | The terms, the privacy budget, a repeated name, the number of bounds tried, and all clipping | No |
| Before a secure sum | Its clipping and noise, and the number of bounds tried | No |
| After the callback | That clipping which no policy allows leaves most of the input | Yes, so the server is not told why |
| After the callback | With `skip_unchanged`, that the input is new | Yes, so rounds with noise are refused at the opening |
| Before the upload | The name and the budget once more, as they go on record: rounds may overlap | No |
"""  # noqa: E501

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from secure_agg._parties.input_hashes import HASH_PREFIX, as_released, keyed_hash, released_hash
from secure_agg._records.entries import Entries, Entry
from secure_agg_crypto.errors import InputError, PrivateRefusalError, ProtocolError, public_reason
from secure_agg_crypto.privacy.accounting import Noise
from secure_agg_crypto.rounds.arrays import CallbackWork
from secure_agg_crypto.rounds.budget import (
    Spending,
    check_budget,
    check_enforceable,
    check_floor,
    costs_of,
    shortfall,
)
from secure_agg_crypto.rounds.client import Consent
from secure_agg_crypto.rounds.plan import RoundPlan
from secure_agg_crypto.rounds.policy import BoundSets, Policy, allows_clipping, check_terms
from secure_agg_crypto.rounds.steps import Contribution, SitOutError, SumSpec, Workload
from secure_agg_crypto.terms.terms import Terms, describe_terms

_REMEDY = (
    "agree on the terms and give Policy(terms=[...]) or --terms, or give Policy(min_bound=...)"
)
TermsPreview = Callable[[Terms, bool], bool]
"""Sees the terms of each round, and whether they clip with no policy. True allows that."""
log = logging.getLogger("secure_agg")


@dataclass(repr=False)
class MemberConsent:
    """What holds for all of a client's rounds."""

    policy: Policy
    input_key: Callable[[], bytes]
    """The key of the record's hashes."""
    strict: bool = False
    """Whether clipping that no policy allows is refused outright."""
    allow_repeats: bool = False
    bound_sets: BoundSets = field(default_factory=BoundSets)
    preview: TermsPreview | None = None
    warned: bool = False
    shortfall: str | None = None
    """What it was last told about its budget and a plan."""

    def __post_init__(self) -> None:
        if not isinstance(self.policy, Policy):
            raise InputError(f"policy must be a Policy, found {type(self.policy).__name__}")


class RoundConsent(Consent):
    """One round. `entries` is None for a client that keeps no record."""

    def __init__(
        self, consent: MemberConsent, plan: RoundPlan, workload: Workload, entries: Entries | None
    ) -> None:
        self.entries = entries
        self.clipped = 0
        self.entry: int | None = None
        self._consent = consent
        self._plan = plan
        self._least_clip = workload.least_clip
        self._discloses = workload.discloses
        self._costs: list[Noise] = []
        self._check_spent: Callable[[Spending], int | None] = lambda _: None
        self._work = workload if isinstance(workload, CallbackWork) else None
        if self._work:
            self._work.adopt_labels(consent.policy.terms or ())
        self._approved = (
            consent.policy.terms is not None if self._work else workload.has_fixed_bounds
        )
        self._confirmed = False
        """Whether the preview allowed this round's clipping."""
        self._unvouched = False
        """Whether the sum clips at a bound that only the server chose."""
        self.input_hash: str | None = None
        self._same_input: Entry | None = None

    def open(self, computation: bytes) -> None:
        """Checks the opening, before any callback runs."""
        work, consent, plan = self._work, self._consent, self._plan
        if self.entries:
            about = describe_terms(work.terms) if work else {"computation": computation.hex()}
            self.entry = self.entries.begin(
                "client", plan.round_id, plan.protocol, plan.cohort, about
            )
        if self._discloses and consent.policy.epsilon is not None:
            raise ProtocolError(
                "the computation sends values in the clear, and this member has a privacy budget"
            )
        if work is not None:
            check_terms(consent.policy, work.readings)
            if self.entries and (name := self._single_use_name):
                _refuse_repeat(self.entries.last_upload(plan.round_id, name=name))
            self._account(work.secure)
            planned = work.terms.privacy.rounds if work.terms.privacy else 0
            found = shortfall(consent.policy, work.secure, self._costs, planned)
            if found and found != consent.shortfall:
                log.warning("%s", found)
            consent.shortfall = found
            unvouched = self._is_unvouched(self._least_clip)
            self._spend(work.secure)  # The preview may try the input against the bounds.
            if consent.preview is not None:
                self._confirmed = consent.preview(work.terms, unvouched)
        self._check_clipping(self._least_clip)

    def attach(self, entries: Entries | None) -> None:
        """For a client that opens its record anew for each message."""
        self.entries = entries
        if entries and self.entry is None:
            self.entry = entries.latest(self._plan.round_id)

    @contextlib.contextmanager
    def recording_refusals(self) -> Iterator[None]:
        try:
            yield
        except SitOutError:
            raise
        except Exception as error:
            with contextlib.suppress(InputError):  # The record itself may be what failed.
                self.close(f"refused: {public_reason(error)}")
            raise

    def check_sum(self, secure: SumSpec) -> None:
        self._check_clipping(secure.least_clip)
        self._account(secure)
        self._spend(secure)

    def check_input(self, contribution: Contribution) -> None:
        if self.entries and contribution.inputs:
            self._check_unchanged(self.entries, contribution.inputs)
        clipped, floats = contribution.vector.clipped, contribution.vector.floats
        self.clipped += clipped
        if self._unvouched and contribution.vector.mostly_clipped:
            raise PrivateRefusalError(
                "the server's bound would clip more than half of this input, and so reveal its "
                f"signs or direction alone; if that is meant, {_REMEDY}"
            )
        if scaled := contribution.vector.scaled:
            log.warning("%s: this member's input is scaled down to l2_bound", self._plan.title)
        if clipped > scaled:
            log.warning(
                "%s: %d of this member's %d floats are clipped",
                self._plan.title,
                clipped - scaled,
                floats,
            )

    def uploading(self) -> None:
        if self.entries and self.entry is not None:
            name = self._single_use_name
            spending = self._costs, self._check_spent
            _refuse_repeat(self.entries.note_upload(self.entry, self.input_hash, name, *spending))
        elif self._costs and self._consent.policy.epsilon is not None:
            raise InputError("this round is not in the record, so its cost cannot be counted")

    def close(self, outcome: str, contributors: Sequence[str] | None = None) -> None:
        self._note(outcome=outcome, contributors=contributors and list(contributors))
        if contributors and outcome == "included":
            self._compare(contributors, "are in the sum this time")

    @property
    def _single_use_name(self) -> str:
        return self._work.terms.name if self._work and not self._consent.allow_repeats else ""

    def _is_unvouched(self, bound: float | None) -> bool:
        policy, approved = self._consent.policy, self._approved or self._confirmed
        return bound is not None and not allows_clipping(policy, bound, approved=approved)

    def _check_clipping(self, bound: float | None) -> None:
        consent = self._consent
        self._unvouched = self._is_unvouched(bound)
        if self._unvouched and consent.strict:
            raise ProtocolError(f"no policy allows the server's clipping at {bound:g}; {_REMEDY}")
        if self._unvouched and not consent.warned:
            consent.warned = True
            log.warning(
                "the server chose to clip at %g, and a server that chooses the bound can learn "
                "more than the sum; %s",
                bound,
                _REMEDY,
            )

    def _account(self, secure: SumSpec) -> None:
        """Works out the cost of a sum, which goes on record with the upload."""
        policy = self._consent.policy
        check_floor(self._plan, secure)
        costs = self._costs = costs_of(self._plan, secure, approved=self._approved)
        self._check_spent = functools.partial(check_budget, policy, secure, costs)
        if policy.epsilon is not None:
            self._check_spent(self.entries.spent() if self.entries else Spending())
            check_enforceable(self._plan, costs)

    def _spend(self, secure: SumSpec) -> None:
        if not self._approved:
            self._consent.bound_sets.spend(secure)

    def _check_unchanged(self, entries: Entries, inputs: Sequence[np.ndarray]) -> None:
        """Inputs that stay the same cancel in the difference of two sums, and hide no other."""
        plan, key = self._plan, self._consent.input_key()
        self.input_hash = keyed_hash(key, inputs)
        earlier = entries.last_upload(plan.round_id, input_hash=self.input_hash)
        if earlier is None and entries.has_hash_below(HASH_PREFIX):
            held = as_released(self._work.terms, inputs) if self._work else inputs
            earlier = entries.last_upload(plan.round_id, input_hash=released_hash(key, held))
        if earlier is None:
            return
        found = f"{plan.title}: this input is unchanged since its upload at {earlier.time}"
        if self._consent.policy.skip_unchanged:
            log.warning("%s, so this member sits out", found)
            raise SitOutError
        risk = "The difference of the two sums shows what the others changed"
        if self._costs:
            risk = "Each sum with fresh noise tells more of it"
        elif self._work:
            risk += "; to stop that, all give Policy(skip_unchanged=True) or --skip-unchanged"
        log.warning("%s, and goes out again. %s", found, risk)
        self._same_input = earlier
        self._compare(plan.cohort.names, "may be in the sum this time")

    def _compare(self, clients: Sequence[object], tense: str) -> None:
        earlier = self._same_input
        before = earlier and (earlier.contributors or earlier.cohort)
        if earlier and before and (changed := sorted(set(before) ^ set(map(str, clients)))):
            self._same_input = None
            log.warning(
                "%s: this unchanged input went to another cohort at %s (%d clients then, %d "
                "%s). The difference of the two sums can reveal the data of %s",
                *(self._plan.title, earlier.time, len(before), len(clients), tense),
                ", ".join(changed[:8]) + (" and more" if len(changed) > 8 else ""),
            )

    def _note(self, **fields: object) -> None:
        if self.entries and self.entry is not None:
            self.entries.update(self.entry, **fields)


@contextlib.contextmanager
def recording_bad_opening(entries: Entries | None, round_id: str) -> Iterator[None]:
    """For checks that come before a round has a plan: the floors, and a computation's digest."""
    try:
        yield
    except Exception as error:
        if entries:
            with contextlib.suppress(InputError):
                entries.add("client", round_id, outcome=f"refused: {public_reason(error)}")
        raise


def _refuse_repeat(earlier: Entry | None) -> None:
    if earlier:
        raise ProtocolError(
            f"this member already uploaded to a round named {earlier.name!r}, at {earlier.time}; "
            "two sums over different members reveal their difference. To go ahead all the same, "
            "give it allow_repeats=True or --allow-repeats"
        )
