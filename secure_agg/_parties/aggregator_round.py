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
        self._seal = carried.MessageBox(own.keyring().box(SERVER), own.roster)
        self._side = RecordingAggregator(own, record)
        self._last = b"", b""
        self._turns: cachetools.LRUCache[str, int] = cachetools.LRUCache(_REMEMBERED_ROUNDS)
        """By attempt, the last turn that was answered."""

    def answer(self, request: bytes) -> bytes:
        """Returns the reply, or raises `ProtocolError`. A repeated request gets the same reply.

        A damaged request, or a late copy of an earlier one, is refused and changes nothing.
        """
        letter = self._seal.open(request)
        with reading("the request"):
            asked, address = letter.digest(), carried.address_of(letter)
        if asked != self._last[0]:
            if address["turn"] <= self._turns.get(address["attempt"], -1):
                raise ProtocolError("the request is out of turn: the aggregator is past it")
            with reading("the request"):
                consultation = carried.read_consultation(letter, self._roster)
            reply = carried.write_reply(self._side.answer(consultation), address)
            self._last = asked, self._seal.close(reply)
            self._turns[address["attempt"]] = address["turn"]
        return self._last[1]
