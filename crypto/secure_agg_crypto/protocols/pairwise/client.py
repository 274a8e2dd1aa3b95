"""The client of pairwise masking.

| Request | Reply |
|---|---|
| start | keys: two fresh public keys |
| key_list | shares: a box for each neighbour, and a commitment to the seed |
| delivery | upload: input + self mask ± a mask for each neighbour whose box arrived |
| survivors | revealed shares; in the active mode a confirmation first |
| confirmations (active mode) | revealed shares |

Each request is answered once and in this order. So one list of survivors decides, for each
neighbour, whether its seed share or its key share is revealed, and no server can have both.
"""

import json
from collections.abc import Sequence

from secure_agg_crypto.errors import Party, ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import ClientSet
from secure_agg_crypto.primitives import shamir
from secure_agg_crypto.primitives.boxes import Box
from secure_agg_crypto.primitives.derivation import Label
from secure_agg_crypto.primitives.keys import BoxPublicKey, BoxSecretKey
from secure_agg_crypto.protocols import envelopes
from secure_agg_crypto.protocols import messages_pb2 as pb
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Load
from secure_agg_crypto.protocols.pairwise.agreement import BOX_BYTES, Agreement
from secure_agg_crypto.protocols.roles import Responder
from secure_agg_crypto.vectors.uploads import Upload


class PairwiseClient(Responder):
    def __init__(self, agreement: Agreement, keys: Keyring, load: Load) -> None:
        self._agreement = agreement
        self._context = agreement.context
        self._keys = keys
        self._me = keys.party
        self._load = load
        self._expected = ["start", "key_list", "delivery", "survivors"]
        self._expected += ["confirmations"] * agreement.active
        self._share_key = BoxSecretKey.generate(keys.random)
        self._mask_key = BoxSecretKey.generate(keys.random)
        self._seed = keys.random(shamir.SECRET_BYTES)
        self._peers: dict[int, tuple[bytes, BoxPublicKey]] = {}
        """Each neighbour's share key and mask key."""
        self._boxes: dict[int, Box] = {}
        self._absent: set[int] = set()
        """Neighbours that this client has no mask with."""
        self._survivors = ClientSet.of((), self._context.clients)
        self._own_keys = pb.Keys()
        self._held: dict[int, bytes] = {}
        """By owner: a share of its seed, then a share of its mask key."""

    def answer(self, request: Message) -> Message:
        envelope = envelopes.read(self._context, request, *self._expected[:1])
        match self._expected.pop(0):
            case "start":
                return self._advertise()
            case "key_list":
                return self._share(envelope.key_list.keys)
            case "delivery":
                return self._upload(envelope.delivery)
            case "survivors":
                self._take_survivors(envelope.survivors.bitmap)
                return self._confirm() if self._agreement.active else self._reveal()
            case _:
                self._check_confirmations(envelope.confirmations.signatures)
                return self._reveal()

    def save(self) -> bytes:
        secrets = self._share_key.reveal(), self._mask_key.reveal(), self._seed
        state = {
            "expected": self._expected,
            "secrets": [secret.hex() for secret in secrets],
            "own": self._own_keys.SerializeToString().hex(),
            "peers": [(c, a.hex(), b.raw.hex()) for c, (a, b) in self._peers.items()],
            "boxes": [(peer, box.reveal().hex()) for peer, box in self._boxes.items()],
            "absent": sorted(self._absent),
            "held": [(owner, shares.hex()) for owner, shares in self._held.items()],
            "survivors": self._survivors.bitmap.hex(),
        }
        return json.dumps(state).encode()

    def resume(self, saved: bytes) -> None:
        state = json.loads(saved)
        share_key, mask_key, self._seed = map(bytes.fromhex, state["secrets"])
        self._share_key, self._mask_key = BoxSecretKey(share_key), BoxSecretKey(mask_key)
        self._own_keys = pb.Keys.FromString(bytes.fromhex(state["own"]))
        self._peers = {
            c: (bytes.fromhex(a), BoxPublicKey(bytes.fromhex(b))) for c, a, b in state["peers"]
        }
        self._expected, self._absent = state["expected"], set(state["absent"])
        self._held = {owner: bytes.fromhex(shares) for owner, shares in state["held"]}
        self._survivors = ClientSet(bytes.fromhex(state["survivors"]), self._context.clients)
        for peer, agreed in state.get("boxes", ()):
            self._box(peer, bytes.fromhex(agreed))

    def _box(self, peer: int, agreed: bytes | None = None) -> Box:
        if peer not in self._boxes:
            ends = self._me, self._share_key, peer, BoxPublicKey(self._peers[peer][0])
            self._boxes[peer] = Box(*ends, self._keys.random, agreed)
        return self._boxes[peer]

    def _forget_secrets(self) -> None:
        """Once the masks' keys are derived, so that a saved client cannot unmask its upload."""
        self._seed, self._boxes = bytes(shamir.SECRET_BYTES), {}
        self._share_key = self._mask_key = BoxSecretKey(self._seed)

    def _advertise(self) -> Message:
        self._own_keys = pb.Keys(
            client=self._me,
            share_key=self._share_key.public.raw,
            mask_key=self._mask_key.public.raw,
        )
        if self._agreement.active:
            self._own_keys.signature = self._keys.sign(
                self._agreement.advertisement(self._own_keys)
            )
        return envelopes.write(self._context, keys=self._own_keys)

    def _share(self, listed: Sequence[pb.Keys]) -> Message:
        holders = self._check_key_list(listed)
        threshold, random = self._agreement.threshold, self._keys.random
        seed_shares = shamir.split(self._seed, threshold, holders, random)
        key_shares = shamir.split(self._mask_key.reveal(), threshold, holders, random)
        boxes = []
        for keys, seed_share, key_share in zip(listed, seed_shares, key_shares, strict=True):
            if keys.client == self._me:
                self._held[self._me] = seed_share + key_share
                continue
            self._peers[keys.client] = keys.share_key, BoxPublicKey(keys.mask_key)
            box = self._box(keys.client)
            boxes.append(box.seal(Label.SHARES, self._context.digest, seed_share + key_share))
        commitment = self._agreement.commitment(self._me, self._seed)
        return envelopes.write(self._context, shares=pb.Shares(boxes=boxes, commitment=commitment))

    def _check_key_list(self, listed: Sequence[pb.Keys]) -> list[int]:
        agreed = set(self._agreement.graph.holders(self._me))
        holders = [keys.client for keys in listed]
        if holders.count(self._me) != 1 or listed[holders.index(self._me)] != self._own_keys:
            raise ProtocolError("the key list must hold this client's own keys exactly once")
        if len(set(holders)) != len(holders):
            raise ProtocolError("the key list names a client twice")
        if not agreed.issuperset(holders):
            raise ProtocolError("the key list names a client that is no neighbour in the graph")
        if len({key for k in listed for key in (k.share_key, k.mask_key)}) != 2 * len(listed):
            raise ProtocolError("the keys in the key list are not all distinct")
        self._require(len(holders), "advertised keys")
        if self._agreement.active:
            for keys in listed:
                self._agreement.check_advertisement(keys, self._keys.public(keys.client))
        self._absent = agreed - {self._me}
        return holders

    def _upload(self, delivery: pb.Delivery) -> Message:
        senders = list(delivery.senders)
        if len(senders) != len(delivery.boxes) or len(set(senders)) != len(senders):
            raise ProtocolError("the delivery must hold one box for each sender")
        if not self._peers.keys() >= set(senders):
            raise ProtocolError("the delivery holds a box from a client outside the key list")
        add = [self._agreement.self_mask(self._me, self._seed)]
        subtract: list[bytes] = []
        faults: list[ProtocolError] = []
        for sender, sealed in zip(senders, delivery.boxes, strict=True):
            box, mask_key = self._box(sender), self._peers[sender][1]
            # A box that does not open gives no share and does not count, but its sender masks
            # with this client all the same. Aborting would let one member end the round.
            try:
                if len(sealed) != BOX_BYTES:
                    raise ProtocolError("the box from ", Party(sender), " has the wrong size")
                self._held[sender] = box.open(Label.SHARES, self._context.digest, sealed)
            except ProtocolError as error:
                faults.append(error)
            mask = self._agreement.pair_mask(self._me, self._mask_key, sender, mask_key)
            (add if self._me < sender else subtract).append(mask)
        self._require(
            len(self._held), "sent readable shares", *(["; ", *faults[0].parts] if faults else [])
        )
        self._absent = self._absent.difference(senders)
        self._peers = {}
        self._forget_secrets()
        payload = Upload(self._context.layout, self._load(), add, subtract)
        return envelopes.write(self._context, payload, upload={})

    def _take_survivors(self, bitmap: bytes) -> None:
        survivors = ClientSet(bitmap, self._context.clients)
        if self._me not in survivors:
            raise ProtocolError("this client uploaded, but is listed as dropped")
        if any(client in survivors for client in self._absent):
            raise ProtocolError("a listed survivor's shares never arrived")
        holders = self._agreement.graph.holders(self._me)
        self._require(sum(client in survivors for client in holders), "survived")
        if len(survivors) < self._agreement.min_clients:
            raise ProtocolError(
                f"{len(survivors)} survivors are fewer than min_clients, "
                f"{self._agreement.min_clients}"
            )
        self._survivors = survivors

    def _confirm(self) -> Message:
        signature = self._keys.sign(self._agreement.confirmation(self._survivors))
        confirmation = pb.Signature(client=self._me, signature=signature)
        return envelopes.write(self._context, confirmation=confirmation)

    def _check_confirmations(self, signatures: Sequence[pb.Signature]) -> None:
        signers = {entry.client for entry in signatures}
        if len(signers) != len(signatures) or not all(s in self._survivors for s in signers):
            raise ProtocolError("the confirmations must come from distinct survivors")
        self._require(len(signers), "confirmed the survivors")
        for entry in signatures:
            signer = self._keys.public(entry.client)
            self._agreement.check_confirmation(self._survivors, signer, entry.signature)

    def _reveal(self) -> Message:
        held, self._held = self._held, {}
        size = shamir.SHARE_BYTES
        shares = [both[:size] if o in self._survivors else both[size:] for o, both in held.items()]
        return envelopes.write(self._context, revealed=pb.Revealed(owners=held, shares=shares))

    def _require(self, count: int, *what: object) -> None:
        if count < (least := self._agreement.threshold):
            raise ProtocolError(f"the threshold is {least}, but only {count} clients ", *what)
