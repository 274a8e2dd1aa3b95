"""The privacy that a member's record shows as spent."""

import dataclasses
from typing import Any, Self

from secure_agg._cli.display import finite
from secure_agg._records import account
from secure_agg._records.record import RoundRecord

# Release 0.1 had no noise, and recorded only that a round was answered.
_UPLOADS = (
    "SELECT id IN (SELECT entry FROM spending) FROM rounds "
    "WHERE role = 'client' AND (uploaded OR outcome = 'answered') ORDER BY id"
)
_NOISY_TERMS = (
    "SELECT COUNT(*) FROM rounds JOIN texts ON digest = terms "
    "WHERE id IN (SELECT entry FROM spending) AND json_extract(text, '$.like') IS NOT NULL"
)


@dataclasses.dataclass(frozen=True)
class Spent:
    epsilon: float | None
    """Of the uploads with noise. None if there are none, or if their loss has no bound."""
    delta: float | None
    uploads_with_noise: int
    uploads_without_noise: int
    computations: int
    """The uploads with noise that may also have sent something without it."""
    unapproved_sensitivity: bool
    budget_order: int | None
    budget_epsilon: float | None
    """As a budget counts it, at its one order. `epsilon` is at the best order."""

    @classmethod
    def of(cls, record: RoundRecord, delta: float | None) -> Self:
        with record.transaction() as db:
            total = account.recount(db)
            noisy = [bool(row[0]) for row in db.execute(_UPLOADS)]
            (under_terms,) = db.execute(_NOISY_TERMS).fetchone()
        delta = delta or total.delta
        return cls(
            epsilon=finite(total.epsilon(delta)) if total.delta and delta else None,
            delta=delta,
            uploads_with_noise=noisy.count(True),
            uploads_without_noise=noisy.count(False),
            computations=noisy.count(True) - under_terms,
            unapproved_sensitivity=not total.enforced,
            budget_order=total.order,
            budget_epsilon=finite(total.epsilon(delta, total.order))
            if total.order and delta
            else None,
        )

    def fields(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def lines(self) -> list[str]:
        lines = []
        if self.budget_epsilon is not None:
            lines.append(
                f"a budget counts epsilon {self.budget_epsilon:.4g}, at its fixed order of "
                f"{self.budget_order}"
            )
        if self.uploads_with_noise:
            loss = "without a bound" if self.epsilon is None else f"{self.epsilon:.4g}"
            lines.append(
                f"spent: epsilon {loss} at delta {self.delta:g}, over "
                f"{_uploads(self.uploads_with_noise)} with noise"
            )
        if self.uploads_without_noise:
            lines.append(f"{_uploads(self.uploads_without_noise)} had no noise, and so no epsilon")
        if self.computations:
            lines.append(
                f"of {_uploads(self.computations)} to computations, only the noisy sums are counted"
            )
        if self.unapproved_sensitivity:
            lines.append("epsilon rests on a sensitivity that only the server chose")
        return lines


def _uploads(count: int) -> str:
    return f"{count:,} upload{'s' * (count != 1)}"
