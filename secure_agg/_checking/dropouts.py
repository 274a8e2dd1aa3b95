"""Whoever leaves, and whenever, a run gives the sum of enough clients or a named error."""

import itertools
from collections.abc import Iterator, Mapping

from secure_agg._checking.run import Case, HonestRun, Turn, trial
from secure_agg_crypto.parties import AGGREGATOR, describe
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol


class RunWithDropouts(HonestRun):
    def __init__(self, case: Case, leaving: Mapping[int, int]) -> None:
        super().__init__(case)
        self._leaving = leaving

    def ask(self, turn: Turn, request: Message) -> Message | None:
        if turn.party in self._leaving and turn.step >= self._leaving[turn.party]:
            return None
        return super().ask(turn, request)


def check(protocol: Protocol, clients: int) -> None:
    case = Case.sample(protocol, clients)
    with trial("with no dropout"):
        honest = HonestRun(case)
        honest.play_honestly()
    stages = {turn.step: turn.stage for turn in honest.requests}
    for leaving in _departures(list(honest.requests), clients):
        told = ", ".join(f"{describe(p)} at {stages[step]!r}" for p, step in leaving.items())
        with trial(f"losing {told}"):
            run = RunWithDropouts(case.retried(), leaving)
            if run.play():
                run.check_sum()


def _departures(turns: list[Turn], clients: int) -> Iterator[dict[int, int]]:
    """Each gives, by party, the step from which it is silent."""
    steps = sorted({turn.step for turn in turns if turn.party != AGGREGATOR})
    for step in steps:
        yield from ({client: step} for client in range(clients))
        yield from (dict.fromkeys(range(count), step) for count in range(2, clients + 1))
        yield dict.fromkeys(range(1, clients, 2), step)
    for early, late in itertools.combinations(steps, 2):
        yield {0: early, 1: late}
        yield {0: late, clients // 2: early}
    for step in sorted({turn.step for turn in turns if turn.party == AGGREGATOR}):
        yield {AGGREGATOR: step}
