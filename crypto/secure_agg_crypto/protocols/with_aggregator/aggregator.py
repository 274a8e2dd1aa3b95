"""The aggregator. It restrains the server, so it takes nothing on the server's word.

After `open` it answers each forwarded box with a verdict, and `release` with its one combined
value. The ledger sees to it that a round is released for one set of submissions only.
"""

from collections.abc import Callable

from secure_agg_crypto.errors import Party, ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import ClientSet
from secure_agg_crypto.primitives import boxes
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.protocols import envelopes
from secure_agg_crypto.protocols import messages_pb2 as pb
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Ledger
from secure_agg_crypto.protocols.roles import Responder
from secure_agg_crypto.protocols.with_aggregator.sharing import (
    Sharing,
    box_digest,
    submissions_digest,
)
from secure_agg_crypto.vectors.packing import Buffer


class AggregatorRole(Responder):
    def __init__(
        self,
        context: Context,
        keys: Keyring,
        ledger: Ledger,
        sharing: Callable[[bytes], Sharing],
        min_clients: int,
    ) -> None:
        self._context = context
        self._keys = keys
        self._ledger = ledger
        self._new_sharing = sharing
        self._min_clients = min_clients
        self._accepted: dict[int, bytes] = {}
        # A release without `open` is the repeat of one that a restart interrupted.
        self._expected = ["open", "release"]

    def answer(self, request: Message) -> Message:
        envelope = envelopes.read(self._context, request, *self._expected)
        if envelope.HasField("open"):
            self._sharing = self._new_sharing(envelope.open.public_key)
            self._expected = ["forward", "release"]
            return envelopes.write(self._context, opened={})
        if envelope.HasField("forward"):
            verdict = pb.Verdict(client=envelope.forward.client)
            try:
                self._absorb(verdict.client, request.payload)
            except ProtocolError as error:
                verdict.refusal = str(error.named(self._keys.name_of))
            return envelopes.write(self._context, verdict=verdict)
        self._expected = ["release"]
        release = envelope.release
        asked = digest(Label.CONTENT, self._context.digest, release.bitmap, release.submissions)
        answer = self._ledger.release(self._context.round_id, asked, lambda: self._combine(release))
        return envelopes.write(self._context, answer, released={})

    def _absorb(self, client: int, payload: Buffer) -> None:
        if client >= self._context.clients:
            raise ProtocolError(Party(client), " is not in the aggregator's roster")
        if client in self._accepted:
            raise ProtocolError(Party(client), " has already submitted")
        size = boxes.OVERHEAD + self._sharing.secret_size
        box, note = payload[:size], bytes(payload[size:])
        if len(payload) != size + self._sharing.note_size:
            raise ProtocolError("the box from ", Party(client), " has the wrong size")
        secret = self._keys.box(client).open(
            Label.SUBMISSION, self._sharing.box_context, bytes(box)
        )
        self._sharing.absorb(client, secret, note)
        self._accepted[client] = box_digest(box)

    def _combine(self, release: pb.Release) -> Buffer:
        members = ClientSet.of(self._accepted, self._context.clients).bitmap
        if (release.bitmap, release.submissions) != (members, submissions_digest(self._accepted)):
            raise ProtocolError(
                "the server's set of submissions is not the one that the aggregator accepted"
            )
        if len(self._accepted) < self._min_clients:
            raise ProtocolError(
                f"{len(self._accepted)} accepted submissions are fewer than the aggregator's "
                f"minimum of {self._min_clients}"
            )
        return self._sharing.combined()
