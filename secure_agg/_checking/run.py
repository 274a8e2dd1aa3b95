"""One run of a protocol's roles, joined in memory, for `secure_agg.testing`."""

import collections
import contextlib
import dataclasses
import os
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from secure_agg_crypto.errors import ProtocolError, TooFewClientsError
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.parties import AGGREGATOR, SERVER, describe
from secure_agg_crypto.protocols.context import Claim, Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.protocols.roles import Responder
from secure_agg_crypto.rounds.aggregator import MemoryLedger
from secure_agg_crypto.vectors.rings import Layout, Ring, Segment, Vector

MAX_STAGES = 64
Numbers = list[list[int]]
"""A vector as Python integers, by segment."""


def full_segment(modulus: int, length: int) -> Segment:
    return Segment(Ring(modulus), length, modulus - 1)


def suited(layout: Layout, protocol: Protocol, clients: int) -> Layout:
    """Terms that can be proved have values of up to 64 bits, and sums that do not wrap."""
    if not protocol.proves_inputs:
        return layout
    return tuple(
        Segment(x.ring, x.length, min(x.largest, (x.ring.modulus - 1) // clients, 2**64 - 1))
        for x in layout
    )


_SMALL = (full_segment(2**64, 3),)


class Violation(Exception):
    """A run broke the property under test."""


@contextlib.contextmanager
def trial(circumstances: str) -> Iterator[None]:
    """Makes a stray exception a violation, and says in what circumstances a violation came."""
    try:
        yield
    except Violation as violation:
        raise Violation(f"{circumstances}: {violation}") from None
    except Exception as error:
        raise Violation(f"{circumstances}: stray {type(error).__name__}: {error}") from error


@dataclasses.dataclass(frozen=True)
class Case:
    """A settled protocol, a cohort and its inputs."""

    protocol: Protocol
    keys: KeyStore
    context: Context
    inputs: Sequence[Numbers]

    @classmethod
    def of(cls, protocol: Protocol, layout: Layout, inputs: Sequence[Numbers]) -> "Case":
        keys = KeyStore()
        names = keys.roster_digest, os.urandom(16), os.urandom(16)
        claims = tuple(Claim(i, 0, x.length, x.largest) for i, x in enumerate(layout))
        claims = claims if protocol.proves_inputs else ()
        context = Context(protocol.description, len(inputs), layout, *names, claims=claims)
        return cls(protocol, keys, context, inputs)

    @classmethod
    def sample(cls, protocol: Protocol, clients: int, layout: Layout = _SMALL) -> "Case":
        """A case with arbitrary inputs, which are the same at every call."""
        draw, layout = random.Random(0).randint, suited(layout, protocol, clients)
        inputs = [
            [[draw(0, segment.largest) for _ in range(segment.length)] for segment in layout]
            for _ in range(clients)
        ]
        return cls.of(protocol, layout, inputs)

    def retried(self) -> "Case":
        """Another run, as like this one as two runs can be."""
        context = dataclasses.replace(self.context, attempt=os.urandom(16))
        return dataclasses.replace(self, context=context)

    def vector(self, client: int) -> Vector:
        pairs = zip(self.context.layout, self.inputs[client], strict=True)
        return [segment.ring.from_ints(numbers) for segment, numbers in pairs]


class Turn(NamedTuple):
    """Where a request and its reply belong in a run."""

    step: int
    stage: str
    party: int
    earlier: int
    """How often this party has been asked in this stage, as an aggregator may be."""

    @property
    def is_upload(self) -> bool:
        return self.stage == "upload" and self.party != AGGREGATOR


class HonestRun:
    """An honest run. A subclass interferes by overriding `ask` or `deliver`."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.requests: dict[Turn, Message] = {}
        self.replies: dict[Turn, Message] = {}
        self.server = case.protocol.server(case.context, case.keys.keyring(SERVER))
        self._parties: dict[int, Responder] = {}
        self._loads: collections.Counter[int] = collections.Counter()
        self._uploads: dict[int, Message] = {}
        self._asked: collections.Counter[tuple[int, int]] = collections.Counter()
        self._refusal = ""

    def play(self) -> bool:
        """Runs to the end. False if the round ended with one of the two named errors."""
        try:
            for step in range(MAX_STAGES + 1):
                self.server.advance()
                if self.server.total is not None:
                    return True
                for party in sorted(self.server.waiting):
                    self._exchange(step, party, self.server.request(party))
        except (ProtocolError, TooFewClientsError) as error:
            self._refusal = self._refusal or str(error)
            return False
        raise Violation(f"the server has not finished after {MAX_STAGES} stages")

    def play_honestly(self) -> None:
        """Runs, and demands the sum of everyone."""
        everyone = tuple(range(self.case.context.clients))
        if not self.play() or self.server.included != everyone:
            why = self._refusal or f"it includes only {self.server.included}"
            raise Violation(f"an honest run did not sum all its clients: {why}")
        self.check_sum()

    def ask(self, turn: Turn, request: Message) -> Message | None:
        """The party's reply, or None if it stays silent."""
        return self.tell(turn.party, request, turn.is_upload)

    def deliver(self, turn: Turn, reply: Message) -> Message | None:
        """Hands the server a reply, and returns its follow-up for the aggregator."""
        try:
            return self.server.receive(turn.party, reply)
        except ProtocolError as error:
            self._refusal = self._refusal or str(error)
            if turn.party == AGGREGATOR:
                raise
            return None  # The server goes on without this client.

    def tell(self, party: int, request: Message, asks_for_upload: bool) -> Message | None:
        """Hands a party a request. None if the party refuses it."""
        role, loads = self._role(party), self._loads[party]
        try:
            reply = _carried(role.receive(request))
        except ProtocolError as error:
            self._refusal = self._refusal or f"{describe(party)} refused: {error}"
            return None
        first = self._uploads.get(party)
        # A client that ignores what it is asked may answer with its next message, which is no
        # upload. So an upload is known by the call to `load`, or else by its size.
        is_upload = self._loads[party] > loads or (
            asks_for_upload and loads > 0 and (first is None or _same_size(first, reply))
        )
        if is_upload and self._uploads.setdefault(party, reply) != reply:
            raise Violation(f"{describe(party)} uploaded twice, with different bytes")
        return reply

    def check_sum(self) -> None:
        case, included = self.case, self.server.included
        if len(set(included) & set(range(case.context.clients))) != len(included):
            raise Violation(f"`included` is not a set of clients: {included}")
        if len(included) < (least := case.protocol.min_clients):
            raise Violation(f"a sum of {len(included)} was released, and min_clients is {least}")
        totals = zip(case.context.layout, self.server.total or [], strict=True)
        for index, (segment, lanes) in enumerate(totals):
            ring, columns = (
                segment.ring,
                zip(*(case.inputs[c][index] for c in included), strict=True),
            )
            if ring.to_ints(lanes) != [sum(column) % ring.modulus for column in columns]:
                raise Violation(f"wrong sum of the clients {included}, modulo {ring.modulus}")

    def _exchange(self, step: int, party: int, request: Message) -> None:
        turn = Turn(step, self.server.stage, party, self._asked[step, party])
        self._asked[step, party] += 1
        request = _carried(request)
        reply = self.ask(turn, request)
        self.requests[turn] = request
        if reply is None:
            if party == AGGREGATOR:
                raise ProtocolError("the aggregator did not answer")
            return
        follow_up = self.deliver(turn, reply)
        self.replies[turn] = reply
        if follow_up is not None:
            self._exchange(step, AGGREGATOR, follow_up)

    def _role(self, party: int) -> Responder:
        def load() -> Vector:
            self._loads[party] += 1
            return self.case.vector(party)

        if party not in self._parties:
            protocol, context = self.case.protocol, self.case.context
            keys = self.case.keys.keyring(party)
            if party == AGGREGATOR:
                self._parties[party] = protocol.aggregator(context, keys, MemoryLedger())
            else:
                self._parties[party] = protocol.client(context, keys, load)
        return self._parties[party]


def _carried(message: Message) -> Message:
    """The message as it would arrive, sharing no memory with its sender."""
    return Message(bytes(message.header), bytes(message.payload))


def _same_size(upload: Message, reply: Message) -> bool:
    return (
        len(reply.payload) == len(upload.payload) if upload.payload else reply.size == upload.size
    )
