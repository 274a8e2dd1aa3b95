"""The soak's counts, and its verdict."""

import collections
import threading
import time
from collections.abc import Iterable
from typing import Any

from soak.rounds import KINDS, PROTOCOLS

FAILURES = ("wrong", "hangs", "tracebacks", "lost_members")
OUTCOMES = ("right", "named_errors", "server_killed", *FAILURES)


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start = time.monotonic()
        self._rounds = 0
        self._totals = dict.fromkeys(OUTCOMES, 0)
        self._by: dict[str, dict[str, collections.Counter[str]]] = {
            "by_kind": {k: collections.Counter() for k in (*KINDS, *PROTOCOLS, "sampled")},
            "by_fault": {},
        }
        self._errors: collections.Counter[str] = collections.Counter()

    def round(self, outcome: str, kinds: Iterable[str], faults: Iterable[str], detail: str) -> None:
        with self._lock:
            self._rounds += 1
            self._totals[outcome] += 1
            for table, rows in (("by_kind", kinds), ("by_fault", faults)):
                for row in set(rows):
                    self._by[table].setdefault(row, collections.Counter())[outcome] += 1
            if outcome == "named_errors":
                self._errors[detail.partition(" (")[0]] += 1
            if self._rounds % 25 == 0:
                seconds = time.monotonic() - self._start
                print(f"{self._rounds} rounds, {seconds:.0f} s: {self._totals}", flush=True)

    def failure(self, outcome: str, detail: str) -> None:
        """Counts a failure that is not the outcome of a round."""
        with self._lock:
            self._totals[outcome] += 1
            print(f"{outcome}: {detail}", flush=True)

    def summary(self) -> dict[str, Any]:
        with self._lock:
            never = [kind for kind, counts in self._by["by_kind"].items() if not counts["right"]]
            return {
                "passed": not never and not any(self._totals[name] for name in FAILURES),
                "rounds": self._rounds,
                "seconds": round(time.monotonic() - self._start),
                **self._totals,
                "never_right": never,
                **{
                    table: {row: dict(counts) for row, counts in sorted(rows.items())}
                    for table, rows in self._by.items()
                },
                "errors": dict(self._errors.most_common()),
            }
