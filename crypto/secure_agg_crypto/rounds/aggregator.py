"""The aggregator's side of rounds: requests in, replies out. It serves one run at a time."""

from collections.abc import Callable

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.protocols.interface import Ledger
from secure_agg_crypto.protocols.roles import Responder
from secure_agg_crypto.rounds.messages import ProtocolRun, Reply, Request
from secure_agg_crypto.vectors.packing import Buffer


class AggregatorSide(Secret):
    def __init__(self, keys_in: Callable[[ProtocolRun], Keyring], ledger: Ledger) -> None:
        self._keys_in = keys_in
        self._ledger = ledger
        self._roles: dict[bytes, Responder] = {}

    def answer(self, request: Request) -> Reply:
        if request.run is None or request.message is None:
            raise ProtocolError("the aggregator takes only a protocol's messages")
        protocol, context = request.run.protocol, request.run.context
        if context.digest not in self._roles:
            self.forget()
            keys = self._keys_in(request.run)
            self._roles[context.digest] = protocol.aggregator(context, keys, self._ledger)
        return Reply(self._roles[context.digest].receive(request.message))

    def forget(self) -> None:
        """Lets go of the run in progress."""
        self._roles.clear()


class MemoryLedger:
    """A ledger that lasts as long as its process, as a simulation's aggregator does."""

    def __init__(self) -> None:
        self._released: dict[str, tuple[bytes, Buffer]] = {}

    def release(self, round_id: str, request: bytes, answer: Callable[[], Buffer]) -> Buffer:
        if round_id not in self._released:
            self._released[round_id] = request, answer()
        first_request, first_answer = self._released[round_id]
        if request != first_request:
            raise ProtocolError("this round was already released for another set of submissions")
        return first_answer
