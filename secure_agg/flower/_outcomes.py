"""Fails a run in which no round gave a result, which Flower would end as it ends any other."""

import collections
from collections.abc import Iterable

from secure_agg.flower import _strategies
from secure_agg_crypto.errors import ProtocolError


class Outcomes:
    """A run is judged by its training, or by its evaluation if it has no training."""

    def __init__(self) -> None:
        self._succeeded: dict[str, bool] = {}

    def note(self, kind: str, failure: str | None, reasons: Iterable[str]) -> None:
        """Raises in the last round. `reasons` are why its nodes fell out."""
        if (progress := _strategies.find_progress()) is None:
            return
        number, last = progress
        self._succeeded[kind] = failure is None or (number > 1 and self._succeeded.get(kind, False))
        if number == last and not self._succeeded.get("train", self._succeeded[kind]):
            self._succeeded.clear()
            commonest = collections.Counter(reasons).most_common(1)
            raise ProtocolError(
                f"no round of this run gave a result, and {failure}"
                + "".join(f". For {count} of its nodes: {why}" for why, count in commonest)
            )
