"""The roles of a protocol: state machines with no sockets or clock. Failure is permanent."""

import abc
from collections.abc import Iterable

from secure_agg_crypto.errors import Party, ProtocolError, TooFewClientsError
from secure_agg_crypto.parties import AGGREGATOR
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message, Streamed
from secure_agg_crypto.vectors.rings import Vector


class Responder(Secret, abc.ABC):
    """A client or an aggregator: it answers each of the server's requests with one message.

    >>> from secure_agg.protocols import Message, Responder
    >>> class Echo(Responder):
    ...     def answer(self, request):
    ...         return Message(request.header)
    >>> Echo().receive(Message(b"hello")).header
    b'hello'
    """

    _aborted = False
    _streams = False
    """Whether the carrier takes a `Streamed` reply as it is."""

    def receive(self, request: Message) -> Message:
        """Returns the reply that `answer` gives. After one error it answers nothing.

        Args:
            request: The server's message.

        Raises:
            ProtocolError: The request is wrong, or an earlier one was.
        """
        if self._aborted:
            raise ProtocolError("this party has aborted the round and answers nothing")
        try:
            reply = self.answer(request)
            unfinished = isinstance(reply, Streamed) and not self._streams
            return Message(reply.header, reply.payload) if unfinished else reply
        except BaseException:
            self._aborted = True
            raise

    @abc.abstractmethod
    def answer(self, request: Message) -> Message:
        """Returns the reply, once it has checked the request.

        Args:
            request: The server's message.

        Raises:
            ProtocolError: The request is wrong.
        """

    def save(self) -> bytes | None:
        """Returns a client's state between messages, without its input, or None if it cannot."""
        return None

    def resume(self, saved: bytes) -> None:
        """Brings a newly made role to the state that `save` gave.

        Args:
            saved: That state.

        Raises:
            ProtocolError: The protocol cannot resume.
        """
        raise ProtocolError("this protocol cannot resume")


class ServerRole(Secret, abc.ABC):
    """The server. It asks a set of parties in each stage; those that stay silent have dropped.

    A carrier calls `advance`, sends `request(party)` to each party in `waiting`, hands the replies
    to `receive`, and repeats until `total` is set.

    >>> from secure_agg.protocols import Message, ServerRole, zeros
    >>> class Silent(ServerRole):
    ...     def next_stage(self):
    ...         self.finish(zeros(self.context.layout), included=[])
    ...     def request(self, party):
    ...         return Message(b"")
    ...     def accept(self, sender, reply):
    ...         raise sa.ProtocolError("nothing was asked")

    Args:
        context: The run.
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
        """Closes the stage, and opens the next or finishes.

        Raises:
            TooFewClientsError: Too few clients remain.
            ProtocolError: The aggregator has not answered, or the round has ended.
        """
        self._check_running()
        self._aborted = True
        if AGGREGATOR in self.waiting:
            raise ProtocolError("the aggregator did not answer")
        self.waiting = set()
        self.next_stage()
        self._aborted = False

    def receive(self, sender: int, reply: Message) -> Message | None:
        """Takes a reply, through `accept`.

        Args:
            sender: A client's number, or `AGGREGATOR`.
            reply: Its message.

        Returns:
            None, or a message for the aggregator, whose reply must be the next one received.

        Raises:
            ProtocolError: The reply is wrong or unasked. A client's drops only that client.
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
        """Returns this stage's request to a party. It may be called from several threads.

        Args:
            party: A client's number, or `AGGREGATOR`.
        """

    @abc.abstractmethod
    def accept(self, sender: int, reply: Message) -> Message | None:
        """Checks a reply in full, and only then changes state.

        Args:
            sender: A client's number, or `AGGREGATOR`.
            reply: Its message.

        Returns:
            None, or a message for the aggregator.

        Raises:
            ProtocolError: The reply is wrong.
        """

    def ask(self, stage: str, parties: Iterable[int]) -> None:
        """Opens a stage.

        Args:
            stage: Its name. The one in which clients send their input is named "upload".
            parties: Some clients, or `AGGREGATOR` alone.
        """
        self.stage = stage
        self.waiting = set(parties)

    def require(self, remaining: int, required: int) -> None:
        """Checks the size of the cohort after a stage.

        Args:
            remaining: How many clients are left.
            required: How many are needed.

        Raises:
            TooFewClientsError: Too few are left.
        """
        if remaining < required:
            where = f"after the {self.stage} stage"
            raise TooFewClientsError(remaining, required, self.context.clients, where)

    def finish(self, total: Vector, included: Iterable[int]) -> None:
        """Ends the round.

        Args:
            total: The sum, which is reduced in place.
            included: The clients whose inputs it holds.
        """
        for segment, lanes in zip(self.context.layout, total, strict=True):
            segment.ring.reduce(lanes)
        self.total = total
        self.included = tuple(sorted(included))

    def _check_running(self) -> None:
        if self._aborted or self.total is not None:
            raise ProtocolError("the server has ended this round")
