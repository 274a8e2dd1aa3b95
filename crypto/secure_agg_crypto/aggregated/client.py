"""The client of an aggregator protocol. It answers one request, once."""

from collections.abc import Callable

from secure_agg_crypto import wire
from secure_agg_crypto.aggregated.scheme import Scheme
from secure_agg_crypto.context import Context
from secure_agg_crypto.derivation import Label
from secure_agg_crypto.key_store import Keyring
from secure_agg_crypto.parties import AGGREGATOR
from secure_agg_crypto.protocol import Load
from secure_agg_crypto.roles import Responder
from secure_agg_crypto.wire import Message


class SubmittingClient(Responder):
    def __init__(
        self, context: Context, keys: Keyring, load: Load, scheme: Callable[[bytes], Scheme]
    ) -> None:
        self._context = context
        self._keys = keys
        self._load = load
        self._scheme = scheme
        self._expected = ["collect"]

    def answer(self, request: Message) -> Message:
        setup = wire.read(self._context, request, *self._expected).collect
        self._expected = []
        scheme = self._scheme(setup.public_key)
        visible, secret = scheme.split(self._keys.party, self._load())
        box = self._keys.box(AGGREGATOR).seal(Label.SUBMISSION, scheme.box_context, secret)
        payload = b"".join([visible, box])
        return wire.write(self._context, payload, submission={"client": self._keys.party})
