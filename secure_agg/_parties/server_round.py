"""The server of one round over any transport."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from secure_agg._parties.credentials import Credentials
from secure_agg._parties.opened_round import OpenedRound, RoundContent, RoundName, plan_round
from secure_agg._records.server_record import ServerRecord
from secure_agg_crypto.checks import check_flag, check_integer, reading
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.identities import checked_name
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.rounds import carried
from secure_agg_crypto.rounds.arrays import ArrayProgram
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Request
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.terms.terms import Terms
from secure_agg_crypto.vectors.packing import Buffer


class ServerRound(Secret):
    """The server of one sum or mean. It gives and takes bytes; you carry them and keep the time.

    Args:
        terms: What is summed.
        names: The clients. With a roster, all of its clients or some.
        broadcast: What each client's callback is given.
        protocol: A protocol, or its name.
        roster: The roster file. Without one, identities are throwaway, and only pairwise masking
            without the active mode is possible.
        key: The server's key file, with a roster.
        passphrase: For a key file that has one.
        require_all: Unmask nothing unless every client is in the sum.
        state: The folder of the server's round record. With a key it is by default the key file's
            path with `.state` added.
        number: What the parties' logs and records call this round. It need not be unique.

    Raises:
        InputError: A file or a setting is unusable, or there are too few names.

    Example:
        >>> names = ["north", "south", "west"]
        >>> clients = {x: sa.ClientRound(x, lambda _: np.array([1, 2])) for x in names}
        >>> server = sa.ServerRound(sa.Terms(np.zeros(2, int), max_input=10), names)
        >>> while server.result is None:
        ...     for name, request in server.requests():
        ...         server.receive(name, clients[name].answer(request))
        ...     server.advance()
        >>> server.result.value.tolist()
        [3, 6]
    """

    def __init__(
        self,
        terms: Terms,
        names: Iterable[str],
        *,
        broadcast: Any = None,
        protocol: Protocol | str = "pairwise",
        roster: StrPath | None = None,
        key: StrPath | None = None,
        passphrase: str | None = None,
        require_all: bool = False,
        state: StrPath | None = None,
        number: int = 1,
    ) -> None:
        number = check_integer("number", number, least=1, most=2**63 - 1)
        own = None
        if roster is not None or key is not None:
            own = Credentials.load("server", roster, key, passphrase)
        cohort = (
            Cohort.of_roster(own.roster, [] if names is None else names)
            if own
            else Cohort.of_names(names)
        )
        self._roster = own.roster if own else None
        self._roster_keys = own.keyring() if own else None
        """Numbered as in the roster, since a member opens a message before it knows the cohort."""
        everyone = own.roster.members if own else {}
        self._in_roster = {member.name: party for party, member in everyone.items()}
        self._names = {party: str(name) for party, name in enumerate(cohort.names)}
        if self._roster and self._roster.aggregator:
            self._names[AGGREGATOR] = self._roster.aggregator.name
        self._parties = {name: party for party, name in self._names.items()}
        content = RoundContent.of_arrays(
            ArrayProgram(terms, len(cohort), broadcast, with_step=True)
        )
        plan, opening = plan_round(
            content,
            cohort,
            resolve(protocol),
            RoundName(os.urandom(16), number, os.urandom(16)),
            require_all=check_flag("require_all", require_all),
            list_cohort=True,
        )
        keys = cohort.keyring(SERVER, own.identity if own else None)
        record = ServerRecord(state, own.default_state if own else None)
        self._round = OpenedRound(content, plan, opening, keys, record)
        self._side = self._round.side
        self._boxes: dict[int, carried.MessageBox] = {}
        self._turns: collections.Counter[int] = collections.Counter()
        self._asked_aggregator = False
        with self._round.recording():
            self._side.advance()

    @property
    def result(self) -> Result | None:
        """None until the round has ended."""
        return self._side.result

    def requests(self) -> Iterator[tuple[str, bytes]]:
        """Yields a name and its request for each party that owes an answer. Ask again to resend."""
        yield from self._consultations()
        for client in sorted(self._side.waiting - {AGGREGATOR}):
            if client in self._side.waiting:
                yield self._addressed(client, self._side.request(client))
                if not self._asked_aggregator:
                    yield from self._consultations()

    def receive(self, name: str, reply: bytes) -> None:
        """Takes a party's answer. A late or repeated one is ignored; a bad one drops its client.

        Args:
            name: The party that answers.
            reply: What its `answer` returned.

        Raises:
            InputError: No party of this round has the name.
            ProtocolError: The aggregator's reply is bad.
        """
        if (party := self._parties.get(checked_name(name))) is None:
            raise InputError(f"{name!r} is not in this round")
        if party not in self._side.waiting:
            return
        try:
            message = self._box(party).open(reply)
            with reading("the message"):
                address, answer = carried.address_of(message), carried.read_reply(message)
            if address["member"] != self._names[party]:
                raise ProtocolError("the message is another party's")
        except ProtocolError as error:
            if party == AGGREGATOR:
                raise ProtocolError(f"the aggregator sent a bad message: {error}") from None
            if self._roster_keys:
                error.named(self._roster_keys.name_of)
            self._side.drop(party, f"it sent a bad message: {error}")
            return
        if address == self._address(party):
            self._turns[party] += 1
            self._asked_aggregator &= party != AGGREGATOR
            if message.header.get("sits_out") and party != AGGREGATOR:
                self._side.drop(party, "it sat this round out")
            else:
                with self._round.recording():
                    self._side.receive(party, answer)

    def advance(self) -> None:
        """Closes the stage. Whoever has not answered is a dropout, and a partial result is logged.

        Raises:
            TooFewClientsError: Too few clients remain. The round has ended with nothing unmasked.
            ProtocolError: The aggregator did not answer, or the round has failed.
        """
        side = self._side
        if AGGREGATOR in side.waiting and not self._asked_aggregator:
            # Replies have come in that the aggregator has yet to see, one request at a time.
            for client in sorted(side.waiting - {AGGREGATOR}):
                side.drop(client, f"it did not answer ({side.stage} stage)")
        elif side.result is None:
            with self._round.recording():
                side.advance()

    def _consultations(self) -> Iterator[tuple[str, bytes]]:
        for request in self._side.consultations():
            self._asked_aggregator = True
            yield self._addressed(AGGREGATOR, request)

    def _addressed(self, party: int, request: Request) -> tuple[str, bytes]:
        message = carried.write_request(request, self._address(party))
        return self._names[party], self._box(party).close(message)

    def _address(self, party: int) -> dict[str, Any]:
        attempt = self._side.plan.attempt.hex()
        return {"member": self._names[party], "attempt": attempt, "turn": self._turns[party]}

    def _box(self, party: int) -> carried.MessageBox:
        if party not in self._boxes:
            keys = self._roster_keys
            box = keys.box(self._in_roster[self._names[party]]) if keys else None
            self._boxes[party] = carried.MessageBox(box, self._roster)
        return self._boxes[party]


def requests_apart(
    server: ServerRound, stand_in: Callable[[str, Buffer], Buffer]
) -> Iterator[tuple[str, bytes]]:
    """The clients' requests, for a transport that carries the broadcast once for all.

    From a name and the broadcast, `stand_in` gives what that client's request holds in its place.
    """
    for client in sorted(server._side.waiting - {AGGREGATOR}):
        request = server._side.request(client)
        if values := request.values:
            held = stand_in(server._names[client], values.broadcast)
            values = dataclasses.replace(values, broadcast=held)
        yield server._addressed(client, dataclasses.replace(request, values=values))
