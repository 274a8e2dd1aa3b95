"""The server's record of its rounds. No refusal depends on it, so it never costs a result."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from secure_agg._records.entries import Entries
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.rounds.plan import RoundPlan
from secure_agg_crypto.rounds.report import Report


class ServerRecord:
    """A folder that the caller chose must work at the start. The default one need not."""

    def __init__(self, state: StrPath | None, default: StrPath | None) -> None:
        self._folder = default if state is None else state
        self._entry: int | None = None
        if state is not None:
            RoundRecord(state).close()

    def begin(self, plan: RoundPlan, terms: Any) -> None:
        self._entry = None
        # A broadcast's description holds its text and bytes.
        terms = {key: part for key, part in terms.items() if key != "broadcast"}
        if self._folder is not None:
            with _tolerating_faults(), contextlib.closing(RoundRecord(self._folder)) as record:
                names = "server", plan.round_id, plan.protocol, plan.cohort
                self._entry = Entries(record).begin(*names, terms)

    def succeeded(self, report: Report) -> None:
        outcome = "partial result" if report.dropped else "result"
        self._update(outcome=outcome, contributors=list(report.included))

    def failed(self, cause: str) -> None:
        self._update(outcome=cause)

    def _update(self, **fields: Any) -> None:
        if self._folder is not None and self._entry is not None:
            with _tolerating_faults(), contextlib.closing(RoundRecord(self._folder)) as record:
                Entries(record).update(self._entry, **fields)


@contextlib.contextmanager
def _tolerating_faults() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        logging.getLogger("secure_agg").warning("this round goes unrecorded: %s", error)
