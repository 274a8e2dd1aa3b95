"""The aggregator of rounds over any transport."""

import weakref

import cachetools

from secure_agg._parties.credentials import Credentials
from secure_agg._parties.recording_aggregator import RecordingAggregator
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.checks import reading
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.rounds import carried

_REMEMBERED_ROUNDS = 1024


class AggregatorRound(Secret):
    """The second operator of a `ServerRound`. It must stay in memory for the length of a round.

    Args:
        roster: The roster file.
        key: The aggregator's key file.
        state: The folder of its round record. By default the key file's path with `.state` added.
        passphrase: For a key file that has one.

    Raises:
        InputError: A file is unusable, or the key is not that of the roster's aggregator.

    Example:
        >>> def files(name):
        ...     return {"roster": "roster.toml", "key": f"{name}.key"}
        >>> names, terms = ["north", "south", "west"], sa.Terms(np.zeros(2, int), max_input=10)
        >>> parties = {x: sa.ClientRound(x, lambda _: np.array([1, 2]), **files(x)) for x in names}
        >>> parties["auditor"] = sa.AggregatorRound(**files("auditor"))
        >>> server = sa.ServerRound(terms, names, protocol="two-server", **files("hub"))
        >>> while server.result is None:
        ...     for name, request in server.requests():
        ...         server.receive(name, parties[name].answer(request))
        ...     server.advance()
        >>> server.result.value.tolist()
        [3, 6]
    """

    def __init__(
        self,
        *,
        roster: StrPath,
        key: StrPath,
        state: StrPath | None = None,
        passphrase: str | None = None,
    ) -> None:
        own = Credentials.load("aggregator", roster, key, passphrase)
        record = RoundRecord(own.default_state if state is None else state)
        weakref.finalize(self, record.close)
        own.warn_if_forgetful(record)
        self._roster = own.roster
        self._box = carried.MessageBox(own.keyring().box(SERVER), own.roster)
        self._side = RecordingAggregator(own, record)
        self._last = b"", b""
        self._turns: cachetools.LRUCache[str, int] = cachetools.LRUCache(_REMEMBERED_ROUNDS)
        """By attempt, the last turn that was answered."""

    def answer(self, request: bytes) -> bytes:
        """Answers one request of the server. A repeated request gets the same reply.

        Args:
            request: What `ServerRound.requests` gave for the aggregator.

        Returns:
            The reply, for `ServerRound.receive`.

        Raises:
            ProtocolError: The request fails a check. A damaged one, or a late copy of an earlier
                one, changes nothing.
        """
        message = self._box.open(request)
        with reading("the request"):
            asked, address = message.digest(), carried.address_of(message)
        if asked != self._last[0]:
            if address["turn"] <= self._turns.get(address["attempt"], -1):
                raise ProtocolError("the request is out of turn: the aggregator is past it")
            with reading("the request"):
                consultation = carried.read_consultation(message, self._roster)
            reply = carried.write_reply(self._side.answer(consultation), address)
            self._last = asked, self._box.close(reply)
            self._turns[address["attempt"]] = address["turn"]
        return self._last[1]
