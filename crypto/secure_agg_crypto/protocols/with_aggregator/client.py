"""The client of an aggregator protocol. It answers one request, once."""

from collections.abc import Callable

from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import AGGREGATOR
from secure_agg_crypto.primitives.derivation import Label
from secure_agg_crypto.protocols import envelopes
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Load
from secure_agg_crypto.protocols.roles import Responder
from secure_agg_crypto.protocols.with_aggregator.sharing import Sharing
from secure_agg_crypto.vectors.uploads import Upload


class SubmittingClient(Responder):
    def __init__(
        self, context: Context, keys: Keyring, load: Load, sharing: Callable[[bytes], Sharing]
    ) -> None:
        self._context = context
        self._keys = keys
        self._load = load
        self._sharing = sharing
        self._expected = ["collect"]

    def answer(self, request: Message) -> Message:
        setup = envelopes.read(self._context, request, *self._expected).collect
        self._expected = []
        sharing = self._sharing(setup.public_key)
        payload, secret = sharing.split(self._keys.party, self._load())
        box = self._keys.box(AGGREGATOR).seal(Label.SUBMISSION, sharing.box_context, secret)
        if isinstance(payload, Upload):
            payload.trailer = box
        else:
            payload = b"".join([payload, box])
        return envelopes.write(self._context, payload, submission={"client": self._keys.party})

    def save(self) -> bytes:
        return b"waiting" if self._expected else b"done"

    def resume(self, saved: bytes) -> None:
        self._expected = ["collect"] if saved == b"waiting" else []
