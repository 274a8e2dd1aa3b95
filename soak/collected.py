"""One collection from its first submission to its result, with kills all the way."""

import collections
import functools
import random
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import secure_agg as sa
from soak.forked import Answer, Forked, Step
from soak.keys import AGGREGATOR, ROSTER, SERVER

CLIENTS = ("a", "b", "c", "d", "e", "f")
_OPTIONAL = CLIENTS[4:]
_MAX_INPUT = 2**32 - 1
Kills = dict[str, collections.Counter[str]]


class BrokenPromiseError(Exception):
    pass


class Submission(NamedTuple):
    member: str
    values: list[int]
    data: bytes


class Trial:
    def __init__(self, folder: Path, name: str, protocol: str, kills: Kills) -> None:
        self._folder, self._protocol, self._kills = folder, protocol, kills
        self._dice = random.Random(name)
        self._size = self._dice.choice([1, 1000, 10_000])
        self._terms = sa.Terms(np.zeros(self._size, np.int64), name=name, max_input=_MAX_INPUT)
        self._two_server = protocol == "two-server"
        self._server, self._rival = self._fork_server(name), self._fork_server(f"{name}-rival")
        self._aggregator = Forked(
            lambda: functools.partial(sa.release, self._terms, **self._files(AGGREGATOR)),
            folder / f"{AGGREGATOR}.key.state",
            writes=14,
        )
        self._made: list[Submission] = []
        self._receipted: dict[str, Submission] = {}

    def run(self) -> None:
        try:
            self._take_in()
            self._insist(self._server, "close", sa.Collection.close)
            server, held = self._server, self._held()
            if self._two_server:
                server, held = self._release(held)
            self._check_sum(self._insist(server, "result", _result), held)
            server.kill()
            self._check_sum(_value(server.call(_result)), held)
            _require(self._held(server) == held, "closed", "what it holds has changed")
        finally:
            for party in (self._server, self._rival, self._aggregator):
                party.kill()

    def _take_in(self) -> None:
        """A submission that has its receipt is never sent again, since that would hide its loss."""
        members = self._dice.sample(CLIENTS, len(CLIENTS))
        if self._two_server:
            members.remove(self._dice.choice(_OPTIONAL))
            members += self._dice.choices(members, k=4)
        for member in members:
            replace = any(made.member == member for made in self._made)
            self._made.append(made := self._submit(member, replace=replace))
            kind = "replace" if replace else "add"
            if self._two_server and (replace or member in _OPTIONAL) and self._dice.random() < 0.4:
                if (answer := self._kill(self._server, kind, sa.Collection.add, made.data)) is None:
                    continue  # The member gives up, and cannot know whether it is in.
                _value(answer)
            else:
                self._insist(self._server, kind, sa.Collection.add, made.data)
            self._receipted[member] = made
            lost = self._receipted.keys() & _value(self._server.call(_missing))
            _require(not lost, "lost", f"{sorted(lost)} had receipts, and are missing")

    def _held(self, server: Forked | None = None) -> list[Submission]:
        """A closed collection repeats the receipts for what it holds, and calls the rest late."""
        fresh = [self._submit(x, state=self._folder / "forgetful" / x) for x in ("a", *_OPTIONAL)]
        held = []
        for made in fresh + self._made:
            if refusal := (server or self._server).call(sa.Collection.add, made.data).refusal:
                _require("it is late" in refusal, "closed", refusal)
            else:
                _require(made not in fresh, "closed", f"it took a new one from {made.member}")
                held.append(made)
        if server is None:
            for member, made in self._receipted.items():
                since = self._made[self._made.index(made) :]
                kept = [x for x in held if x.member == member]
                _require(len(kept) == 1 and kept[0] in since, "lost", f"that of {member} is gone")
        return held

    def _release(self, held: list[Submission]) -> tuple[Forked, list[Submission]]:
        """A rival server asks for the same name with one member fewer. Only one may be answered."""
        for made in held[1:]:
            _value(self._rival.call(sa.Collection.add, made.data))
        _value(self._rival.call(sa.Collection.close))
        sides = [(self._server, held), (self._rival, held[1:])]
        requests = [_value(server.call(sa.Collection.request)) for server, _ in sides]
        replies: dict[int, bytes] = {}
        for turn, side in enumerate([0, *self._dice.choices([0, 1], [3, 1], k=2), 0, 1, 0, 1]):
            if turn < 3:
                answer = self._kill(self._aggregator, "aggregator", _release, requests[side])
            else:
                answer = self._aggregator.call(_release, requests[side])
            if answer and "already released" not in answer.refusal:
                same = replies.setdefault(side, _value(answer)) == answer.value
                _require(same, "released", "one request got two different answers")
        _require(len(replies) == 1, "released", f"the name was released for {len(replies)} sets")
        ((side, reply),) = replies.items()
        self._insist(sides[side][0], "receive", sa.Collection.receive, reply)
        return sides[side]

    def _check_sum(self, found: Any, held: list[Submission]) -> None:
        plain = [sum(column) for column in zip(*(made.values for made in held), strict=True)]
        right = found == (plain, sorted(made.member for made in held))
        _require(right, "wrong", "the result is not the sum of the submissions")

    def _insist(self, party: Forked, kind: str, step: Step, *arguments: object) -> Any:
        """Repeats a call until it is answered. The first two tries end in kills."""
        for _ in range(2):
            if answer := self._kill(party, kind, step, *arguments):
                return _value(answer)
        return _value(party.call(step, *arguments))

    def _kill(self, party: Forked, kind: str, step: Step, *arguments: object) -> Answer | None:
        counts = self._kills.setdefault(kind, collections.Counter())
        dice = random.Random(self._dice.random())
        return party.call_and_kill(dice, counts, step, *arguments)

    def _submit(self, member: str, **options: Any) -> Submission:
        seed = f"{self._terms.name} {member} {len(self._made)}".encode()
        values = np.random.default_rng(list(seed)).integers(0, _MAX_INPUT + 1, self._size)
        options |= self._files(member)
        data = sa.submit(self._terms, values, protocol=self._protocol, **options)
        return Submission(member, values.tolist(), data)

    def _fork_server(self, name: str) -> Forked:
        state = self._folder / name
        options: dict[str, Any] = self._files(SERVER) | {"state": state, "protocol": self._protocol}
        return Forked(lambda: sa.Collection(self._terms, **options), state, writes=3)

    def _files(self, name: str) -> dict[str, Any]:
        return {"roster": self._folder / ROSTER, "key": self._folder / f"{name}.key"}


def _missing(collection: sa.Collection) -> tuple[str, ...]:
    return collection.missing


def _result(collection: sa.Collection) -> object:
    result = collection.result
    return result and (result.value.tolist(), sorted(map(str, result.report.included)))


def _release(release: Step, request: bytes) -> Any:
    return release(request)


def _value(answer: Answer) -> Any:
    _require(not answer.refusal, "refused", answer.refusal)
    return answer.value


def _require(holds: bool, check: str, detail: str) -> None:
    if not holds:
        raise BrokenPromiseError(f"{check}: {detail}")
