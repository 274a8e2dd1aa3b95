"""Lets a client stop between messages, and never answer one turn in two ways.

Two different answers in one turn can expose an input, and a client may be resumed from any of its
old snapshots. So the record keeps each answer under the round and the turn. The turn is the
client's own count of its answers, which the server cannot choose. A request is one of these:

| The request | The reply | The client's state | In |
|---|---|---|---|
| The last one again, or on record for a turn that is behind | Repeated | Stays | `_repeated` |
| An opening that is on record | Repeated | Stays | `_repeated` |
| Of another round, or out of turn | Refused | Stays | `_check_turn` |
| This turn's, with no answer on record | Made, recorded, then sent | Moves on | `_answer_anew` |
| This turn's, and on record: the snapshot is old | Repeated | Catches up | `_catch_up` |
| Not the one that is on record for this turn | Refused | Aborts | `RoundRecord.answer_to` |

With a record, every reply is thus one that the record holds. Without one, nothing stops an old
snapshot. Catching up works because all that the client draws comes from one ratchet, which is in
the snapshot: the same request leads to the same state again.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from secure_agg._parties.client_driver import ClientDriver, ClientSetup
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.checks import reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.primitives.randomness import Ratchet
from secure_agg_crypto.rounds import carried
from secure_agg_crypto.rounds.arrays import CallbackWork
from secure_agg_crypto.rounds.carried import CarriedMessage, MessageBox
from secure_agg_crypto.rounds.client import Accept
from secure_agg_crypto.rounds.messages import Opening, Reply, Request
from secure_agg_crypto.rounds.steps import SitOutError
from secure_agg_crypto.terms.terms import Terms
from secure_agg_crypto.vectors import scratch
from secure_agg_crypto.vectors.packing import Buffer

_DIGEST_BYTES = 32
"""A recorded answer is the digest of the reply, and then the reply as it was sent."""
_ANSWERED = "this client has already answered this round"


@dataclass(frozen=True, repr=False)
class _Asked:
    """A request, as far as it can be read outside its round."""

    message: CarriedMessage
    address: dict[str, Any]
    opening: Opening | None
    digest: bytes

    @classmethod
    def read(cls, message: CarriedMessage) -> Self:
        with reading("the request"):
            address, opening = carried.address_of(message), carried.read_opening(message)
            return cls(message, address, opening, message.arrived_as or message.digest())


@dataclass(repr=False)
class _Progress:
    """How far the client is in its round. A snapshot holds this."""

    opening: Opening
    driver: ClientDriver[CallbackWork]
    random: Ratchet
    turn: int = 0
    last_request: bytes = b""
    last_reply: bytes = b""
    recorded: bool = False
    """Whether the last answer is in a state folder, without which the client must not go on."""


class ReplayingClient:
    """`open_record` gives the record for the time of one message, or None if none is kept."""

    def __init__(
        self,
        setup: ClientSetup,
        accept: Accept[CallbackWork],
        box: MessageBox,
        open_record: Callable[[], contextlib.AbstractContextManager[RoundRecord | None]],
        check_folder: Callable[[RoundRecord], None],
    ) -> None:
        self._setup, self._accept, self._box = setup, accept, box
        self._open_record, self._check_folder = open_record, check_folder
        self._progress: _Progress | None = None
        self._aborted = False
        self.terms: Terms | None = None
        """Those of the last round that the client agreed to."""

    def answer(self, request: bytes, restore: Callable[[Buffer], Buffer] | None = None) -> bytes:
        """`restore` gives the broadcast, from what the request holds in its place."""
        if self._aborted:
            raise ProtocolError("this client has aborted the round and answers nothing")
        message = self._box.open(request)
        if restore is not None:
            with reading("the request"):
                about, held, *inner = message.parts
            message = CarriedMessage(message.header, [about, restore(held), *inner])
        asked, progress = _Asked.read(message), self._progress
        if asked.address["member"] != self._setup.name:
            raise ProtocolError(f"the request is for {asked.address['member']!r}")
        if progress and asked.digest == progress.last_request:
            return progress.last_reply
        with self._open_record() as record:
            if record and (kept := _repeated(progress, asked, record)):
                return bytes(memoryview(kept)[_DIGEST_BYTES:])
            due = _check_turn(progress, asked)
            # Nothing has changed so far. From here on, any error leaves the client aborted.
            self._progress, self._aborted = None, True
            progress = self._open(due, record) if isinstance(due, Opening) else due
            self._take_turn(progress, asked, record)
            self._progress, self._aborted = progress, False
        return progress.last_reply

    def save(self, *, with_reply: bool) -> CarriedMessage:
        if (progress := self._progress) is None:
            return CarriedMessage({"aborted": self._aborted}, [])
        opening, request, reply = progress.opening, progress.last_request, progress.last_reply
        if not with_reply:
            request = reply = b""
        header = {
            "opens": [opening.task.hex(), opening.round],
            "attempt": opening.attempt.hex(),
            "turn": progress.turn,
            "recorded": progress.recorded,
            "request": request.hex(),
            "random": progress.random.state.hex(),
            "side": progress.driver.side.save(),
        }
        return CarriedMessage(header, [opening.announcement, reply])

    def resume(self, saved: CarriedMessage) -> None:
        """Call `check_record` next."""
        header = saved.header
        if not saved.parts:
            self._aborted = header["aborted"]
        elif opening := carried.read_opening(saved):
            progress = self._progress = self._open(opening, None)  # The record has its entry.
            progress.driver.resume(header["side"], progress.driver.workload.secure)
            progress.random.state = bytes.fromhex(header["random"])
            progress.turn = carried.address_of(saved)["turn"]
            progress.recorded = header["recorded"]
            progress.last_request = bytes.fromhex(header["request"])
            progress.last_reply = bytes(saved.parts[1])

    def check_record(self) -> None:
        """A snapshot without the record of its answers could be made to give others."""
        if (progress := self._progress) is None or not progress.recorded:
            return
        with self._open_record() as record:
            round_id = progress.opening.round_id
            if not (record and record.has_answered_turn(round_id, progress.turn - 1)):
                raise InputError(
                    "the saved state belongs with a state folder that holds its answers; give that "
                    "folder as state, or if it is lost start afresh with the next round"
                )

    def _open(self, opening: Opening, record: RoundRecord | None) -> _Progress:
        if record:
            self._check_folder(record)
        random = Ratchet()
        driver = ClientDriver(self._setup, opening, self._accept, record, random)
        driver.agree()
        self.terms = driver.workload.terms
        return _Progress(opening, driver, random)

    def _take_turn(self, progress: _Progress, asked: _Asked, record: RoundRecord | None) -> None:
        driver, round_id = progress.driver, progress.opening.round_id
        kept = record.answer_to(round_id, progress.turn, asked.digest) if record else None
        with reading("the request"):
            request = carried.read_request(asked.message, driver.workload.secure)
        driver.attach(record)
        if not driver.claim():  # Even sitting out takes a turn, so the claim cannot wait.
            raise ProtocolError(_ANSWERED)
        if kept:
            reply = _catch_up(progress, request, asked)
        else:
            reply = _answer_anew(driver, request, asked)
        if driver.side.holds_input:  # No snapshot holds one, so a later upload would lack it.
            raise ProtocolError("the server left this client between the parts of an exchange")
        if record is None:
            sent = self._box.close(reply)
        else:
            # If another process has recorded an answer meanwhile, that one is returned.
            if not kept:
                fresh = scratch.joined([reply.digest(), self._box.close(reply)])
                kept = record.keep_answer(round_id, progress.turn, asked.digest, fresh)
            # Only an upload depends on more than the snapshot and the request.
            if request.values is None and kept[:_DIGEST_BYTES] != reply.digest():
                raise ProtocolError("this snapshot cannot reach the answer that is on record")
            sent = bytes(memoryview(kept)[_DIGEST_BYTES:])
        progress.turn += 1
        progress.recorded = record is not None
        progress.last_request, progress.last_reply = asked.digest, sent


def _repeated(progress: _Progress | None, asked: _Asked, record: RoundRecord) -> Buffer | None:
    """The recorded answer to this very request, if the client has no state to move past it."""
    if asked.opening:  # That round's secrets are in a snapshot, or are lost.
        return record.answer_to(asked.opening.round_id, 0, asked.digest)
    if progress and (turn := asked.address["turn"]) < progress.turn:
        with contextlib.suppress(ProtocolError):  # Any other request is out of turn.
            return record.answer_to(progress.opening.round_id, turn, asked.digest)
    return None


def _check_turn(progress: _Progress | None, asked: _Asked) -> Opening | _Progress:
    """Returns the new round that the request opens, or the round whose next turn it is."""
    if asked.opening:
        if progress and asked.opening.round_id == progress.opening.round_id:
            raise ProtocolError(_ANSWERED)
        return asked.opening
    if progress is None or asked.address["attempt"] != progress.opening.attempt.hex():
        raise ProtocolError(
            "the request is from the middle of a round that this client is not in; give it "
            "the saved= of its last answer"
        )
    if asked.address["turn"] != progress.turn:
        raise ProtocolError(
            f"the request is out of turn: this client has answered {progress.turn} so far"
        )
    return progress


def _answer_anew(
    driver: ClientDriver[CallbackWork], request: Request, asked: _Asked
) -> CarriedMessage:
    try:
        return carried.write_reply(driver.answer(request), asked.address)
    except SitOutError:
        driver.close("not included: it sat this round out")
        return carried.write_reply(Reply(), asked.address | {"sits_out": True})


def _catch_up(progress: _Progress, request: Request, asked: _Asked) -> CarriedMessage:
    """Runs no callback and spends no budget. The reply is only to compare with the record's."""
    reply = progress.driver.retrace(request, progress.driver.workload.secure)
    if request.values is not None:
        # The real upload drew its noise from the ratchet, which could still give that noise.
        progress.random.state = Ratchet().state
    return carried.write_reply(reply, asked.address)
