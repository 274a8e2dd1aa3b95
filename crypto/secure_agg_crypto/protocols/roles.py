"""The roles of a protocol: state machines with no sockets or clock. Failure is permanent."""

import abc
from collections.abc import Iterable

from secure_agg_crypto.errors import Party, ProtocolError, TooFewClientsError
from secure_agg_crypto.parties import AGGREGATOR
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.vectors.rings import Vector


class Responder(Secret, abc.ABC):
    """A client or an aggregator: it answers each of the server's requests with one message."""

    _aborted = False

    def receive(self, request: Message) -> Message:
        if self._aborted:
            raise ProtocolError("this party has aborted the round and answers nothing")
        try:
            return self.answer(request)
        except BaseException:
            self._aborted = True
            raise

    @abc.abstractmethod
    def answer(self, request: Message) -> Message:
        """Checks the request, raising `ProtocolError` if it is wrong, and returns the reply."""

    def save(self) -> bytes | None:
        """A client's state between messages, without its input. None if it cannot be saved."""
        return None

    def resume(self, saved: bytes) -> None:
        """Brings a newly made role to the state that `save` gave."""
        raise ProtocolError("this protocol cannot resume")


class ServerRole(Secret, abc.ABC):
    """The server. It asks a set of parties in each stage; those that stay silent have dropped.

    A carrier calls `advance`, sends `request(party)` to each party in `waiting`, hands the replies
    to `receive`, and repeats until `total` is set.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.stage = ""
        self.waiting: set[int] = set()
        self.total: Vector | None = None
        self.included: tuple[int, ...] = ()
        self.refusals: dict[int, str] = {}
        """Why each rejected client is left out."""
        self.faults: dict[int, ProtocolError] = {}
        """The errors behind those refusals that have one."""
        self._aborted = False

    def advance(self) -> None:
        """Closes the stage, and opens the next or finishes."""
        self._check_running()
        self._aborted = True
        if AGGREGATOR in self.waiting:
            raise ProtocolError("the aggregator did not answer")
        self.waiting = set()
        self.next_stage()
        self._aborted = False

    def receive(self, sender: int, reply: Message) -> Message | None:
        """Takes a reply. A client's wrong reply raises `ProtocolError` and drops only that client.

        A returned message goes to the aggregator, whose reply must be the next one received.
        """
        self._check_running()
        if sender not in self.waiting:
            raise ProtocolError("a message from ", Party(sender), " is late, repeated or unasked")
        self.waiting.remove(sender)
        try:
            follow_up = self.accept(sender, reply)
        except ProtocolError as error:
            self._aborted = sender == AGGREGATOR
            self.refusals[sender] = str(error)
            self.faults[sender] = error
            raise ProtocolError(
                Party(sender), " sent a bad message: ", *(error.parts or [error])
            ) from None
        if follow_up is not None:
            self.waiting.add(AGGREGATOR)
        return follow_up

    @abc.abstractmethod
    def next_stage(self) -> None:
        """Calls `ask` or `finish`."""

    @abc.abstractmethod
    def request(self, party: int) -> Message:
        """This stage's request to a party. It may be called from several threads."""

    @abc.abstractmethod
    def accept(self, sender: int, reply: Message) -> Message | None:
        """Checks a reply in full, and only then changes state."""

    def ask(self, stage: str, parties: Iterable[int]) -> None:
        """Opens a stage. The one in which clients send their input is named "upload"."""
        self.stage = stage
        self.waiting = set(parties)

    def require(self, remaining: int, required: int) -> None:
        if remaining < required:
            where = f"after the {self.stage} stage"
            raise TooFewClientsError(remaining, required, self.context.clients, where)

    def finish(self, total: Vector, included: Iterable[int]) -> None:
        for segment, lanes in zip(self.context.layout, total, strict=True):
            segment.ring.reduce(lanes)
        self.total = total
        self.included = tuple(sorted(included))

    def _check_running(self) -> None:
        if self._aborted or self.total is not None:
            raise ProtocolError("the server has ended this round")
