"""Two servers that check each input without seeing it. The server is Prio3's leader.

A client boxes the nonce, the public share and one input share of each report for each operator. The
server forwards the aggregator's box with a note: a digest of its nonces and public shares, its
verifier shares, and the verifier messages that it would accept. The aggregator decides the proofs,
and accepts only if the real messages are those. So its one verdict is that of both, and neither
adds a share before it.
"""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.primitives import boxes
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.prio3.vdaf import VerifyState
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import added_settings
from secure_agg_crypto.protocols.with_aggregator.protocol import AggregatedProtocol
from secure_agg_crypto.protocols.with_aggregator.reports import (
    HELPER,
    LEADER,
    Report,
    cut,
    reports_for,
)
from secure_agg_crypto.protocols.with_aggregator.sharing import Sharing
from secure_agg_crypto.vectors.packing import Buffer
from secure_agg_crypto.vectors.rings import Vector

_DIGEST_BYTES = 32
_FAILED = "its proof failed, so its input is outside the terms' bounds or was not properly shared"


@dataclasses.dataclass(frozen=True)
class Prio3(AggregatedProtocol):
    """Like `TwoServer`, but each client proves that its integers keep to the terms' bounds.

    One whose proof fails is a dropout. A proof shows that an input is well formed, not that it is
    true, and either operator can still falsify the sum. Integers need `max_input`, and
    `max_total` needs `max_input=1`. Floats, weights and privacy are refused. An upload is 16 bytes
    for each bit of input, which may have 2**22 bits.

    >>> votes = np.array([[1, 0, 0], [0, 0, 1], [1, 0, 0]])
    >>> sa.secure_sum(list(votes), max_input=1, max_total=1, protocol=sa.Prio3()).value.tolist()
    [2, 0, 1]

    Args:
        min_clients: The fewest accepted inputs that a released sum may hold.

    Raises:
        InputError: `min_clients` is below 2.
    """

    name: ClassVar[str] = "prio3"
    uploads_masked_vector: ClassVar[bool] = False
    speaks_once: ClassVar[bool] = True
    allows_replacement: ClassVar[bool] = True
    proves_inputs: ClassVar[bool] = True
    min_clients: int = 3

    @property
    def settings(self) -> dict[str, Any]:
        return {"min_clients": self.min_clients} | added_settings(self, Prio3)

    def check_context(self, context: Context) -> None:
        reports_for(context.claims)

    def max_payload(self, context: Context) -> int:
        each = (
            (*x.sizes(LEADER), *x.sizes(HELPER), *x.note_sizes) for x in reports_for(context.claims)
        )
        return 2 * boxes.OVERHEAD + _DIGEST_BYTES + sum(map(sum, each))

    def _sharing(self, context: Context, keys: Keyring, public_key: bytes | None) -> Sharing:
        if public_key:
            raise ProtocolError("the prio3 protocol takes no public key")
        return _ProvedSharing(context, keys)


class _ProvedSharing(Sharing):
    def __init__(self, context: Context, keys: Keyring) -> None:
        super().__init__(context, b"", keys.random)
        if not context.claims and any(x.length and x.largest for x in context.layout):
            raise ProtocolError("the prio3 protocol needs a context with claims")
        self._context, self._keys = context, keys
        reports = self._reports = reports_for(context.claims)
        self.open_size = boxes.OVERHEAD + sum(sum(x.sizes(LEADER)) for x in reports)
        self.secret_size = sum(sum(x.sizes(HELPER)) for x in reports)
        self.note_size = _DIGEST_BYTES + sum(sum(x.note_sizes) for x in reports)
        self._judged: set[int] = set()

    def split(self, client: int, vector: Vector) -> tuple[Buffer, bytes]:
        """It proves whatever it is given, and only a valid input stays hidden.

        So the encoding must have refused an honest client's input that breaks a claim.
        """
        for_leader, for_helper = list[bytes](), list[bytes]()
        for claim, vdaf in self._reports:
            ring = self.layout[claim.segment].ring
            lanes = vector[claim.segment][claim.start : claim.start + claim.length]
            numbers = (lanes[:, 0] if ring.wide else lanes).astype(np.uint64)
            nonce, rand = self.random(vdaf.NONCE_SIZE), self.random(vdaf.RAND_SIZE)
            public, shares = vdaf._shard_unchecked(self._context.digest, numbers, nonce, rand)
            for_leader += nonce, public, shares[LEADER]
            for_helper += nonce, public, shares[HELPER]
        box = self._keys.box(SERVER).seal(
            Label.LEADER_SHARE, self.box_context, b"".join(for_leader)
        )
        return box, b"".join(for_helper)

    def examine(self, client: int, visible: memoryview) -> tuple[Any, bytes]:
        data = self._keys.box(client).open(Label.LEADER_SHARE, self.box_context, bytes(visible))
        seen, started = self._start(LEADER, data)
        note = [seen]
        for state, share in started:
            note += share, state.joint_rand_seed
        return [state.out_share for state, _ in started], b"".join(note)

    def include(self, examined: Any) -> None:
        rows = zip(self._reports, self._totals, examined, strict=True)
        self._totals = [report.vdaf.aggregate([total, output]) for report, total, output in rows]

    def absorb(self, client: int, secret: bytes, note: bytes) -> None:
        if client in self._judged:
            raise ProtocolError("its reports have already been verified once")
        self._judged.add(client)
        seen, started = self._start(HELPER, secret)
        notes = cut(note[_DIGEST_BYTES:], [x.note_sizes for x in self._reports])
        ctx, outputs, alike = self._context.digest, [], seen == note[:_DIGEST_BYTES]
        try:
            for (_, vdaf), (state, share), (theirs, expected) in zip(
                self._reports, started, notes, strict=True
            ):
                message = vdaf.verifier_shares_to_message(ctx, [theirs, share])
                alike &= message == expected
                outputs.append(vdaf.verify_next(ctx, state, message))
        except ProtocolError:
            alike = False
        if not alike:
            raise ProtocolError(_FAILED)
        self.include(outputs)

    def combined(self) -> Buffer:
        return b"".join(self._totals)

    def recover(self, combined: Buffer) -> Vector:
        sizes = [[report.vdaf._output_size] for report in self._reports]
        if len(combined) != (size := sum(map(sum, sizes))):
            raise ProtocolError(f"expected aggregate shares of {size} bytes, not {len(combined)}")
        clients, theirs = self._context.clients, cut(bytes(combined), sizes)
        for (claim, vdaf), ours, (other,) in zip(self._reports, self._totals, theirs, strict=True):
            lanes = self.layout[claim.segment].ring.from_ints(vdaf.unshard([ours, other], clients))
            self.open_sum[claim.segment][claim.start : claim.start + claim.length] = lanes
        return self.open_sum

    @functools.cached_property
    def _totals(self) -> list[bytes]:
        """This operator's aggregate share of each report."""
        return [report.vdaf.aggregate([]) for report in self._reports]

    @functools.cached_property
    def _verify_key(self) -> bytes:
        """Only the two operators can derive it, and neither can choose it after a report."""
        other = AGGREGATOR if self._keys.party == SERVER else SERVER
        return self._keys.shared_key(other, Label.VERIFY_KEY, self._context.digest)

    def _start(self, holder: int, data: bytes) -> tuple[bytes, list[tuple[VerifyState, bytes]]]:
        """A digest of what both operators must have got, and each state and verifier share."""
        fields = list(cut(data, [report.sizes(holder) for report in self._reports]))
        seen = digest(
            Label.SUBMISSIONS, *(x for nonce, public, _ in fields for x in (nonce, public))
        )

        def start(report: Report, own: list[bytes]) -> tuple[VerifyState, bytes]:
            return report.vdaf.verify_init(self._verify_key, self._context.digest, holder, *own)

        try:
            return seen, list(map(start, self._reports, fields))
        except ProtocolError:
            raise ProtocolError(_FAILED) from None
