"""The settled parameters of a pairwise run, and the values that both roles derive from them."""

from dataclasses import dataclass

from secure_agg_crypto.errors import Party, ProtocolError
from secure_agg_crypto.identity.identities import PublicIdentity
from secure_agg_crypto.parties import ClientSet
from secure_agg_crypto.primitives import boxes, shamir
from secure_agg_crypto.primitives.derivation import Label, derive, digest, encode
from secure_agg_crypto.primitives.keys import BoxPublicKey, BoxSecretKey
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.messages_pb2 import Keys
from secure_agg_crypto.protocols.pairwise.graph import Graph

BOX_BYTES = boxes.OVERHEAD + 2 * shamir.SHARE_BYTES


@dataclass(frozen=True)
class Agreement:
    context: Context
    graph: Graph
    threshold: int
    min_clients: int
    active: bool

    def commitment(self, client: int, seed: bytes) -> bytes:
        return digest(Label.COMMITMENT, self.context.digest, client, seed)

    def self_mask(self, client: int, seed: bytes) -> bytes:
        return derive(seed, Label.SELF_MASK, self.context.digest, client)

    def pair_mask(self, client: int, key: BoxSecretKey, peer: int, peer_key: BoxPublicKey) -> bytes:
        """The lower-numbered client of a pair adds this mask, and the other subtracts it."""
        first, second = sorted([(client, key.public.raw), (peer, peer_key.raw)])
        return derive(key.agree(peer_key), Label.PAIR_MASK, self.context.digest, *first, *second)

    def advertisement(self, keys: Keys) -> bytes:
        fields = keys.client, keys.share_key, keys.mask_key
        return encode(Label.ADVERTISE, self.context.digest, *fields)

    def confirmation(self, survivors: ClientSet) -> bytes:
        return encode(Label.SURVIVORS, self.context.digest, survivors.bitmap)

    def check_advertisement(self, keys: Keys, owner: PublicIdentity) -> None:
        if not owner.verify_key.verifies(self.advertisement(keys), keys.signature):
            raise ProtocolError(
                "the keys of ",
                Party(keys.client),
                " lack its signature for this context: they "
                "were substituted, or it was told something else",
            )

    def check_confirmation(
        self, survivors: ClientSet, owner: PublicIdentity, signature: bytes
    ) -> None:
        if not owner.verify_key.verifies(self.confirmation(survivors), signature):
            raise ProtocolError(f"{owner.name} did not sign this list of survivors")
