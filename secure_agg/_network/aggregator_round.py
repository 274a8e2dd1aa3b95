"""The aggregator of rounds over any transport."""

import weakref

from secure_agg._network.credentials import Credentials
from secure_agg._network.record import RoundRecord
from secure_agg_crypto.checks import reading
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.rounds import letters
from secure_agg_crypto.rounds.aggregator import AggregatorSide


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
        self._roster = own.roster
        self._seal = letters.Seal(own.keyring().box(SERVER), own.roster)
        self._side = AggregatorSide(own.keyring(), record)
        self._last = b"", b""

    def answer(self, request: bytes) -> bytes:
        """Returns the reply, or raises `ProtocolError`. A repeated request gets the same reply."""
        letter = self._seal.open(request)
        if (asked := letter.digest()) != self._last[0]:
            with reading("the request"):
                address = letters.address_of(letter)
                consultation = letters.read_consultation(letter, self._roster)
            reply = letters.write_reply(self._side.answer(consultation), address)
            self._last = asked, self._seal.close(reply)
        return self._last[1]
