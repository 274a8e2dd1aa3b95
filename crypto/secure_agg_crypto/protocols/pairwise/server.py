"""The server of pairwise masking. Its stages are keys, shares, upload, confirm and unmask.

It holds one vector, to which it adds each upload on arrival. A client that leaves before it
shares needs nothing rebuilt; one that leaves between sharing and uploading has its mask key
rebuilt; one that uploaded has its seed rebuilt.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable

from secure_agg_crypto.errors import Party, ProtocolError, TooFewClientsError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import ClientSet
from secure_agg_crypto.primitives import shamir
from secure_agg_crypto.primitives.keys import BoxPublicKey, BoxSecretKey
from secure_agg_crypto.protocols import envelopes
from secure_agg_crypto.protocols import messages_pb2 as pb
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.pairwise.agreement import BOX_BYTES, Agreement
from secure_agg_crypto.protocols.roles import ServerRole
from secure_agg_crypto.vectors import masks, packing, rings

_REPLIES = {
    "keys": "keys",
    "shares": "shares",
    "upload": "upload",
    "confirm": "confirmation",
    "unmask": "revealed",
}


class PairwiseServer(ServerRole):
    def __init__(self, agreement: Agreement, keys: Keyring, min_survivors: int) -> None:
        super().__init__(agreement.context)
        self._agreement = agreement
        self._keys = keys
        self._min_survivors = min_survivors
        self._advertised: dict[int, pb.Keys] = {}
        self._seen_keys: set[bytes] = set()
        self._commitments: dict[int, bytes] = {}
        self._mail: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
        self._sum = rings.zeros(self.context.layout)
        self._uploaded: set[int] = set()
        self._confirmations: dict[int, pb.Signature] = {}
        self._revealed: set[int] = set()
        self._shares: dict[int, dict[int, bytes]] = {}
        """By owner and holder, for each secret that must be rebuilt."""

    def next_stage(self) -> None:
        match self.stage:
            case "":
                self.ask("keys", range(self.context.clients))
            case "keys":
                self._check_cohort(self._advertised)
                self.ask("shares", self._advertised)
            case "shares":
                self._check_cohort(self._commitments)
                self.ask("upload", self._commitments)
            case "upload":
                self._fix_survivors()
                self.ask("confirm" if self._agreement.active else "unmask", self._uploaded)
            case "confirm":
                self.require(len(self._confirmations), self._agreement.threshold)
                self.ask("unmask", self._confirmations)
            case _:
                self._unmask()

    def request(self, party: int) -> Message:
        if self.stage == "keys":
            return envelopes.write(self.context, start={})
        if self.stage == "shares":
            listed = [self._advertised[c] for c in self._holders(party, self._advertised)]
            return envelopes.write(self.context, key_list=pb.KeyList(keys=listed))
        if self.stage == "upload":
            mail = self._mail[party]
            return envelopes.write(
                self.context, delivery=pb.Delivery(senders=mail, boxes=mail.values())
            )
        if self.stage == "unmask" and self._agreement.active:
            signatures = pb.Signatures(signatures=self._confirmations.values())
            return envelopes.write(self.context, confirmations=signatures)
        return envelopes.write(self.context, survivors=pb.Survivors(bitmap=self._survivors.bitmap))

    def accept(self, sender: int, reply: Message) -> None:
        envelope = envelopes.read(self.context, reply, _REPLIES[self.stage])
        match self.stage:
            case "keys":
                self._accept_keys(sender, envelope.keys)
            case "shares":
                self._accept_shares(sender, envelope.shares)
            case "upload":
                packing.check(self.context.layout, reply.payload)
                packing.accumulate(self.context.layout, self._sum, reply.payload)
                self._uploaded.add(sender)
            case "confirm":
                signature = envelope.confirmation.signature
                self._agreement.check_confirmation(
                    self._survivors, self._keys.public(sender), signature
                )
                self._confirmations[sender] = pb.Signature(client=sender, signature=signature)
            case _:
                self._accept_revealed(sender, envelope.revealed)

    def _accept_keys(self, sender: int, keys: pb.Keys) -> None:
        if keys.client != sender:
            raise ProtocolError("the keys name another client")
        pair = {keys.share_key, keys.mask_key}
        if len(pair) != 2 or not self._seen_keys.isdisjoint(pair):
            raise ProtocolError("a key is a duplicate")
        for key in pair:
            BoxPublicKey(key).check_order()
        if self._agreement.active:
            self._agreement.check_advertisement(keys, self._keys.public(sender))
        elif keys.signature:
            raise ProtocolError("the keys carry a signature that this mode does not use")
        keys.DiscardUnknownFields()
        self._seen_keys |= pair
        self._advertised[sender] = keys

    def _accept_shares(self, sender: int, shares: pb.Shares) -> None:
        recipients = [c for c in self._holders(sender, self._advertised) if c != sender]
        boxes = list(shares.boxes)
        if [len(box) for box in boxes] != [BOX_BYTES] * len(recipients):
            raise ProtocolError(f"expected {len(recipients)} boxes of {BOX_BYTES} bytes")
        if len(shares.commitment) != 32:
            raise ProtocolError("the commitment is malformed")
        self._commitments[sender] = shares.commitment
        for recipient, box in zip(recipients, boxes, strict=True):
            self._mail[recipient][sender] = box

    def _accept_revealed(self, sender: int, revealed: pb.Revealed) -> None:
        shares = dict(zip(revealed.owners, revealed.shares, strict=False))
        if not len(shares) == len(revealed.owners) == len(revealed.shares):
            raise ProtocolError("expected one share for each owner")
        if shares.keys() - self._holders(sender, self._commitments):
            raise ProtocolError("a share belongs to no neighbour")
        if any(len(share) != shamir.SHARE_BYTES for share in shares.values()):
            raise ProtocolError("a share is malformed")
        for owner, share in shares.items():
            self._shares[owner][sender] = share
        self._revealed.add(sender)

    def _holders(self, client: int, among: Container[int]) -> list[int]:
        return [holder for holder in self._agreement.graph.holders(client) if holder in among]

    def _check_cohort(self, present: Collection[int], owners: Iterable[int] = ()) -> None:
        self.require(len(present), max(self._min_survivors, self._agreement.threshold))
        if not self._agreement.graph.complete:
            for owner in (*present, *owners):
                self._require_holders(owner, len(self._holders(owner, present)))

    def _require_holders(self, owner: int, count: int) -> None:
        if count < self._agreement.threshold:
            where = "to hold the shares of ", Party(owner), f" after the {self.stage} stage"
            total = len(self._agreement.graph.holders(owner))
            raise TooFewClientsError(count, self._agreement.threshold, total, *where)

    def _fix_survivors(self) -> None:
        self._mail.clear()
        dropped = self._commitments.keys() - self._uploaded
        dropped = {client for client in dropped if self._holders(client, self._uploaded)}
        self._check_cohort(self._uploaded, dropped)
        if not self._agreement.graph.connects(self._uploaded):
            remaining, where = len(self._uploaded), "in a graph that the dropouts have split"
            raise TooFewClientsError(remaining, remaining + 1, self.context.clients, where)
        self._survivors = ClientSet.of(self._uploaded, self.context.clients)
        self._shares = {owner: {} for owner in self._uploaded | dropped}

    def _unmask(self) -> None:
        add: list[bytes] = []
        subtract: list[bytes] = []
        suspects: set[int] = set()
        for owner in self._shares:
            secret = self._rebuild(owner, suspects)
            if owner in self._uploaded:
                subtract.append(self._agreement.self_mask(owner, secret))
                continue
            key = BoxSecretKey(secret)
            for peer in self._holders(owner, self._uploaded):
                peer_key = BoxPublicKey(self._advertised[peer].mask_key)
                mask = self._agreement.pair_mask(owner, key, peer, peer_key)
                (add if owner < peer else subtract).append(mask)
        masks.apply_masks(self.context.layout, self._sum, add, subtract)
        self.finish(self._sum, self._uploaded)

    def _rebuild(self, owner: int, suspects: set[int]) -> bytes:
        """Rebuilds and checks a secret. With a share to spare, it passes over a false one."""
        shares, threshold = self._shares[owner], self._agreement.threshold
        if len(shares) < threshold:
            self._require_holders(owner, len(self._holders(owner, self._revealed)))
            raise ProtocolError(
                "too few neighbours could open the boxes of ",
                Party(owner),
                ", so its masks cannot be removed; take it out of the cohort",
            )
        holders = sorted(shares, key=lambda holder: (holder in suspects, holder))[: threshold + 1]
        for left_out in [None, *holders[:threshold]] if len(holders) > threshold else [None]:
            chosen = [holder for holder in holders if holder != left_out][:threshold]
            secret = shamir.combine({holder: shares[holder] for holder in chosen})
            if self._is_secret_of(owner, secret):
                suspects.update([] if left_out is None else [left_out])
                return secret
        raise ProtocolError(
            "the shares of ",
            Party(owner),
            " do not rebuild the secret that it committed to: it or "
            "its neighbours sent false shares",
        )

    def _is_secret_of(self, owner: int, secret: bytes) -> bool:
        if owner in self._uploaded:
            return self._agreement.commitment(owner, secret) == self._commitments[owner]
        return BoxSecretKey(secret).public.raw == self._advertised[owner].mask_key
