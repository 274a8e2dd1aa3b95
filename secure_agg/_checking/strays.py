"""A message that is out of turn, replayed, foreign or cut short is refused or does no harm.

Roles cannot be copied, so each pair of a state and a stray message takes a run of its own. The
runs share one context, so that a message of a later stage, recorded earlier, bears its digest.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from secure_agg._checking.run import Case, HonestRun, Turn, trial
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.parties import AGGREGATOR, describe
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol

Messages = Mapping[Turn, Message]


class _Stray(NamedTuple):
    name: str
    origin: Turn
    make: Callable[[Messages, Message], Message | None]
    """Takes this run's messages so far, and the one that is due. None if there is no such stray."""
    whole: bool = True


class _AlreadyCovered(Exception):
    """The rest of this run would repeat one that another trial makes."""


class _StrayRequest(HonestRun):
    """A party gets the stray instead of a request, or before it."""

    def __init__(self, case: Case, at: Turn, stray: _Stray, instead: bool) -> None:
        super().__init__(case)
        self._at, self._stray, self._instead = at, stray, instead
        self.answered = False

    def ask(self, turn: Turn, request: Message) -> Message | None:
        if turn != self._at:
            return super().ask(turn, request)
        if (message := self._stray.make(self.requests, request)) is None:
            raise _AlreadyCovered
        reply = self.tell(turn.party, message, self._stray.origin.is_upload)
        self.answered = reply is not None
        if not self._instead:
            reply = super().ask(turn, request)
        if reply is None:  # It is a dropout from here on.
            raise _AlreadyCovered
        return reply


class _StrayReply(HonestRun):
    """The server gets the stray instead of a reply."""

    def __init__(self, case: Case, at: Turn, stray: _Stray) -> None:
        super().__init__(case)
        self._at, self._stray = at, stray

    def deliver(self, turn: Turn, reply: Message) -> Message | None:
        message = self._stray.make(self.replies, reply) if turn == self._at else reply
        if message is None:
            raise _AlreadyCovered
        return super().deliver(turn, message)


class _RepeatedReplies(HonestRun):
    """The server gets each client's reply twice."""

    def deliver(self, turn: Turn, reply: Message) -> Message | None:
        follow_up = super().deliver(turn, reply)
        if turn.party != AGGREGATOR:
            super().deliver(turn, reply)
        return follow_up


def check(protocol: Protocol, clients: int) -> None:
    case = Case.sample(protocol, clients)
    with trial("with no stray message"):
        twin, other = HonestRun(case), HonestRun(case.retried())
        twin.play_honestly()
        other.play_honestly()
    origins, states = _sample_turns(list(twin.requests))
    for at in states:
        for stray in _strays(at, origins, twin.requests, other.requests, "request"):
            with trial(f"{describe(at.party)}, in the {at.stage!r} stage, got {stray.name}"):
                before = _StrayRequest(case, at, stray, instead=False)
                _play(before)
                if before.answered:
                    _play(_StrayRequest(case, at, stray, instead=True))
        for stray in _strays(at, origins, twin.replies, other.replies, "reply"):
            sender = describe(at.party)
            with trial(f"the server, in the {at.stage!r} stage, got from {sender} {stray.name}"):
                # Any whole upload is the upload of some input, and a client may choose its input.
                chosen = at.is_upload and stray.origin.is_upload and stray.whole
                _play(_StrayReply(case, at, stray), at.party if chosen else None)
    with trial("the server got each reply twice"):
        _play(_RepeatedReplies(case))
    for party in sorted({at.party for at in states}):
        for origin in origins:
            name = _name(origin, "request")
            with trial(f"{describe(party)}, after the last stage, got {name}"):
                _check_after_the_end(case, party, origin, other)


def _play(run: HonestRun, input_unknown: int | None = None) -> None:
    with contextlib.suppress(_AlreadyCovered):
        if run.play() and input_unknown not in run.server.included:
            run.check_sum()


def _check_after_the_end(case: Case, party: int, origin: Turn, other: HonestRun) -> None:
    run = HonestRun(case)
    run.play_honestly()
    for source in (run, other):
        if origin in source.replies:
            run.tell(party, source.requests[origin], origin.is_upload)
            with contextlib.suppress(ProtocolError):
                run.server.receive(party, source.replies[origin])
    run.check_sum()


def _sample_turns(turns: list[Turn]) -> tuple[list[Turn], list[Turn]]:
    """The turns whose messages stray, and those at which they arrive.

    In each stage they are the first and last of the clients', and of the aggregator's.
    """
    groups: dict[tuple[int, bool], list[Turn]] = {}
    for turn in turns:
        groups.setdefault((turn.step, turn.party == AGGREGATOR), []).append(turn)
    first, last = ({group[end] for group in groups.values()} for end in (0, -1))
    origins = sorted(first | last)
    return origins, [turn for turn in origins if turn in last or turn.party == AGGREGATOR]


def _strays(
    at: Turn, origins: list[Turn], twin: Messages, other: Messages, kind: str
) -> Iterator[_Stray]:
    for origin in origins:
        name = _name(origin, kind)
        if origin.step > at.step:
            yield _Stray(f"{name}, too early", origin, functools.partial(_kept, twin[origin]))
        elif origin != at:
            yield _Stray(f"{name}, replayed", origin, functools.partial(_replayed, origin))
        if origin in other and (origin.party == at.party or origin.step == at.step):
            yield _Stray(f"{name} of another run", origin, functools.partial(_kept, other[origin]))
    for part in ("header", "payload"):
        size = len(getattr(twin[at], part))
        for length in sorted({0, size // 2, size - 1}) if size else ():
            name = f"{_name(at, kind)}, its {part} cut to {length} bytes"
            yield _Stray(name, at, functools.partial(_cut, part, length), whole=False)


def _name(turn: Turn, kind: str) -> str:
    return f"the {turn.stage!r} {kind} {'to' if kind == 'request' else 'of'} {describe(turn.party)}"


def _kept(message: Message, so_far: Messages, due: Message) -> Message:
    return message


def _replayed(origin: Turn, so_far: Messages, due: Message) -> Message | None:
    return so_far.get(origin)


def _cut(part: str, length: int, so_far: Messages, due: Message) -> Message:
    if part == "header":
        return Message(due.header[:length], due.payload)
    return Message(due.header, due.payload[:length])
