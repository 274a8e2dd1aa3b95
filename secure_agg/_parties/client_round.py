"""A client of a round over any transport, which can stop between messages.

All that the client draws comes from one ratchet, so a saved client gives the same answer to the
same request. The record holds each answer under the client's own count of requests, which the
server cannot choose, so an old snapshot cannot give a second, different answer.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from secure_agg._parties.consent import MemberConsent, RoundConsent, recording_bad_opening
from secure_agg._parties.credentials import Credentials
from secure_agg._records.entries import Entries
from secure_agg._records.input_key import stored_input_key
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.checks import check_flag, reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.identities import checked_name
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.primitives.randomness import Ratchet
from secure_agg_crypto.rounds import carried
from secure_agg_crypto.rounds.accuracy import warn_of_input
from secure_agg_crypto.rounds.arrays import CallbackWork
from secure_agg_crypto.rounds.carried import CarriedMessage
from secure_agg_crypto.rounds.client import ClientSide, read_opening
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening, Reply
from secure_agg_crypto.rounds.policy import Policy
from secure_agg_crypto.rounds.steps import SitOutError
from secure_agg_crypto.terms.terms import Terms

_DIGEST_BYTES = 32


@functools.lru_cache(maxsize=2)
def _named(*names: str) -> Cohort:
    """A resumed client reads the same names for each message."""
    return Cohort.of_names(names)


@dataclass(repr=False)
class _Progress:
    """How far the client is in its round."""

    opening: Opening
    side: ClientSide
    work: CallbackWork
    consent: RoundConsent
    random: Ratchet
    turn: int = 0
    last_request: bytes = b""
    last_reply: bytes = b""
    recorded: bool = False
    """Whether the last answer is in a state folder, without which the client must not go on."""


class ClientRound(Secret):
    """A client of a `ServerRound`. It turns each request into a reply.

    Args:
        name: This client's name.
        callback: Gets the round's broadcast or None, and returns a value or a `Weighted`. It is
            called once, for the request that asks for the upload. None sits the round out.
        policy: What this client answers. Clipping that it does not allow is refused.
        allow_repeats: Upload again under a round's name, which the state folder would refuse.
        roster: The roster file, if the server has one.
        key: This client's key file, with a roster.
        state: The folder of this client's round record. With a key it is by default the key file's
            path with `.state` added. Warning: without one, an old snapshot answers a stage again,
            and a server that gets two different answers can expose an input.
        saved: What `save` returned, to go on from there.
        passphrase: For a key file that has one.
    """

    def __init__(
        self,
        name: str,
        callback: Callable[[Any], Any],
        *,
        policy: Policy | None = None,
        allow_repeats: bool = False,
        roster: StrPath | None = None,
        key: StrPath | None = None,
        state: StrPath | None = None,
        saved: bytes | None = None,
        passphrase: str | None = None,
    ) -> None:
        if not callable(callback):
            raise InputError("the callback is a function from the broadcast to this client's value")
        self._name, self._callback, self._state = checked_name(name), callback, state
        self._credentials, self._seal = None, carried.MessageBox()
        if roster is not None or key is not None:
            own = self._credentials = Credentials.load("clients", roster, key, passphrase)
            if own.name != self._name:
                raise InputError(f"the roster gives this key to {own.name!r}, not to {name!r}")
            self._seal = carried.MessageBox(own.keyring().box(SERVER), own.roster)
            self._state = own.default_state if state is None else state
        self._consent = MemberConsent(
            Policy() if policy is None else policy,
            self._input_key,
            strict=True,
            allow_repeats=check_flag("allow_repeats", allow_repeats),
        )
        if self._consent.policy.epsilon is not None and self._state is None:
            raise InputError("a privacy budget is kept in the state folder; give state=")
        if self._consent.policy.skip_unchanged and self._state is None:
            raise InputError("skip_unchanged needs the record in the state folder; give state=")
        self._progress: _Progress | None = None
        self._terms: Terms | None = None
        self._failed = False
        if saved is not None:
            self._resume(saved)

    @property
    def terms(self) -> Terms | None:
        """Those of the last round that this client accepted. The callback may read them."""
        return self._terms

    def answer(self, request: bytes) -> bytes:
        """Returns the reply. A repeated request gets the same one.

        A damaged or misdelivered request raises `ProtocolError` and changes nothing. After any
        other error this client answers no more.
        """
        if self._failed:
            raise ProtocolError("this client has aborted the round and answers nothing")
        letter = self._seal.open(request)
        with reading("the request"):
            address, opening = carried.address_of(letter), carried.read_opening(letter)
            asked = letter.arrived_as or letter.digest()
        if address["member"] != self._name:
            raise ProtocolError(f"the request is for {address['member']!r}")
        progress = self._progress
        if progress is not None and asked == progress.last_request:
            return progress.last_reply
        with self._record() as record:
            if opening is None:
                if record and (earlier := self._answered_before(address, asked, record)):
                    return earlier[_DIGEST_BYTES:]
                progress = self._expecting(address)
            elif record and (earlier := record.answer_to(opening.round_id, 0, asked)):
                return earlier[_DIGEST_BYTES:]  # Its secrets are in a snapshot, or are lost.
            elif progress is not None and opening.round_id == progress.opening.round_id:
                raise ProtocolError("this client has already answered this round")
            else:
                self._progress, self._failed = None, True
                progress = self._open(opening, record)
            self._progress, self._failed = None, True  # Until the turn is taken.
            self._take_turn(progress, letter, asked, record)
            self._progress, self._failed = progress, False
        return progress.last_reply

    def save(self, *, with_reply: bool = True) -> bytes:
        """This client's state, for `saved=`. Warning: it holds the round's secret keys.

        Without its last reply, which may be a whole upload, only a state folder can repeat that.
        """
        header: dict[str, Any] = {"member": self._name, "roster": self._roster_digest}
        if (progress := self._progress) is None:
            return carried.write_saved(CarriedMessage(header | {"aborted": self._failed}, []))
        opening, request, reply = progress.opening, progress.last_request, progress.last_reply
        if not check_flag("with_reply", with_reply):
            request = reply = b""
        header |= {
            "opens": [opening.task.hex(), opening.round],
            "attempt": opening.attempt.hex(),
            "turn": progress.turn,
            "recorded": progress.recorded,
            "request": request.hex(),
            "random": progress.random.state.hex(),
            "side": progress.side.save(),
        }
        return carried.write_saved(CarriedMessage(header, [opening.announcement, reply]))

    @property
    def _roster_digest(self) -> str | None:
        return self._credentials.roster.digest.hex() if self._credentials else None

    @contextlib.contextmanager
    def _record(self) -> Iterator[RoundRecord | None]:
        if self._state is None:
            yield None
        else:
            with contextlib.closing(RoundRecord(self._state)) as record:
                yield record

    def _answered_before(
        self, address: dict[str, Any], asked: bytes, record: RoundRecord
    ) -> bytes | None:
        """The recorded answer, if this very request came in a turn that is behind the client."""
        if (progress := self._progress) and address["turn"] < progress.turn:
            with contextlib.suppress(ProtocolError):  # Any other request is out of turn.
                return record.answer_to(progress.opening.round_id, address["turn"], asked)
        return None

    def _expecting(self, address: dict[str, Any]) -> _Progress:
        progress = self._progress
        if progress is None or address["attempt"] != progress.opening.attempt.hex():
            raise ProtocolError(
                "the request is from the middle of a round that this client is not in; give it "
                "the saved= of its last answer"
            )
        if address["turn"] != progress.turn:
            raise ProtocolError(
                f"the request is out of turn: this client has answered {progress.turn} so far"
            )
        return progress

    def _open(self, opening: Opening, record: RoundRecord | None) -> _Progress:
        accept = functools.partial(CallbackWork, self._callback)
        entries = Entries(record) if record else None
        if record and self._credentials:
            self._credentials.warn_if_forgetful(record)
        elif record:
            self._input_key()  # A fault in it shows now, and not once the callback has run.
        with recording_bad_opening(entries, opening.round_id):
            plan, work = read_opening(opening, self._cohort, accept)
        random, identity = Ratchet(), (self._credentials.identity if self._credentials else None)
        keys = plan.cohort.keyring(plan.cohort.number_of(self._name), identity, random)
        consent = RoundConsent(self._consent, plan, work, entries)
        with consent.recording_refusals():
            consent.open()
        self._terms = work.terms
        return _Progress(opening, ClientSide(plan, keys, work, consent), work, consent, random)

    def _cohort(self, announced: Any) -> Cohort:
        own, names = self._credentials, announced["cohort"]
        cohort = Cohort.of_roster(own.roster, names) if own else _named(*names)
        if cohort.names != names or self._name not in names:
            raise ValueError("the cohort is out of order, or lacks this client")
        return cohort

    def _input_key(self) -> bytes:
        if self._credentials:
            return self._credentials.input_key()
        return stored_input_key(self._state or "")

    def _take_turn(
        self, progress: _Progress, letter: CarriedMessage, asked: bytes, record: RoundRecord | None
    ) -> None:
        round_id = progress.opening.round_id
        earlier = record.answer_to(round_id, progress.turn, asked) if record else None
        with reading("the request"):
            request = carried.read_request(letter, progress.work.secure)
        if record and not progress.turn and not record.claim(round_id):
            raise ProtocolError("this client has already answered this round")
        # An upload that is on record is repeated from there. Masking anew only moves the state on.
        progress.work.blank = earlier is not None
        progress.consent.attach(Entries(record) if record else None)
        try:
            with progress.consent.recording_refusals():
                answer, address = progress.side.answer(request), carried.address_of(letter)
        except SitOutError:
            answer, address = Reply(), carried.address_of(letter) | {"sits_out": True}
            progress.consent.close("not included: it sat this round out")
        if earlier is not None and request.values is not None:
            progress.random.state = Ratchet().state  # The old one could give the upload's noise.
        warn_of_input(self._name, answer.wiped)
        reply = carried.write_reply(answer, address)
        if progress.side.holds_input:  # Zeros in its place could otherwise go into a later upload.
            raise ProtocolError("the server left this client between the parts of an exchange")
        if record is None:
            sent = self._seal.close(reply)
        else:
            kept = earlier or record.keep_answer(
                round_id, progress.turn, asked, reply.digest() + self._seal.close(reply)
            )
            if request.values is None and not kept.startswith(reply.digest()):
                raise ProtocolError("this snapshot cannot reach the answer that is on record")
            sent = kept[_DIGEST_BYTES:]
        progress.turn += 1
        progress.recorded = record is not None
        progress.last_request, progress.last_reply = asked, sent

    def _resume(self, saved: bytes) -> None:
        if not isinstance(saved, bytes | bytearray | memoryview):
            raise InputError(f"saved takes the bytes from save(), found {type(saved).__name__}")
        try:
            with reading("the saved state"):
                letter = carried.read_saved(saved)
                header = letter.header
                if (header["member"], header["roster"]) != (self._name, self._roster_digest):
                    raise InputError("it belongs to another client, or to another roster")
                if not letter.parts:
                    self._failed = header["aborted"]
                elif opening := carried.read_opening(letter):
                    progress = self._progress = self._open(opening, None)
                    progress.side.resume(header["side"], progress.work.secure)
                    progress.random.state = bytes.fromhex(header["random"])
                    progress.turn = carried.address_of(letter)["turn"]
                    progress.recorded = header["recorded"]
                    progress.last_request = bytes.fromhex(header["request"])
                    progress.last_reply = bytes(letter.parts[1])
        except ProtocolError as error:
            raise InputError(*error.parts) from None
        if self._progress and self._progress.recorded:
            self._check_folder(self._progress)

    def _check_folder(self, progress: _Progress) -> None:
        with self._record() as record:
            if not (
                record and record.has_answered_turn(progress.opening.round_id, progress.turn - 1)
            ):
                raise InputError(
                    "the saved state belongs with a state folder that holds its answers; give that "
                    "folder as state, or if it is lost start afresh with the next round"
                )
