"""Rounds with members or a server of an older release.

Release 0.1 gives float64 only 22 bits. If one of its clients joins, or it is the server, the whole
round uses that precision. A step's frame says which holds: its `fine` field is one that 0.1 neither
sets nor reads. The encoding enters the context hash, so a disagreement fails and gives no sum.
"""

import copy
import dataclasses
import logging
from collections.abc import Iterable

from federating_strategies.staged.client_side import ClientProgram
from federating_strategies.staged.server_side import ServerProgram
from secure_agg._grpc.hub import Hub
from secure_agg._grpc.packets import Packet
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.rounds.arrays import ArrayProgram, ArrayWork
from secure_agg_crypto.rounds.revisions import RELEASE_0_2
from secure_agg_crypto.rounds.server import ServerSide
from secure_agg_crypto.rounds.steps import Workload
from secure_agg_crypto.terms.schemes import FixedPoint
from secure_agg_crypto.terms.terms import DEFAULT_PRECISION, Terms, schemes_of

log = logging.getLogger("secure_agg")


class PrecisionFallback:
    """The server's part, for one round."""

    def __init__(self, hub: Hub, side: ServerSide) -> None:
        self._hub = hub
        self._side = side
        self._too_old: list[int] = []
        self._warned = False

    def joined(self, client: int, member: int) -> None:
        if not self._hub.revision(member):
            self._too_old.append(client)

    def choose_program(self) -> None:
        """Once everybody has joined."""
        if not self._too_old:
            return
        program = copy.copy(self._side.program)
        if isinstance(program, ServerProgram):
            program.encoding_of = self._encoding
        elif isinstance(program, ArrayProgram):
            program.encoding = self._encoding(program.terms, len(self._side.plan.cohort))
        self._side.program = program

    def mark(self, packet: Packet) -> Packet:
        """A request as it is sent, which tells the newer clients of the choice."""
        if not self._too_old or packet.kind != "step":
            return packet
        return Packet.of(*packet.buffers, step=packet.frame.step)

    def _encoding(self, terms: Terms, clients: int) -> ArrayEncoding:
        if _is_fine(terms) and not self._warned:
            self._warned = True
            log.warning(
                "round %d: float64 gets only %d bits, as secure-agg is too old at %s; upgrade it "
                "there, or give precision_bits",
                self._side.plan.round,
                DEFAULT_PRECISION,
                ", ".join(str(self._side.reporting.name(x)) for x in sorted(self._too_old)),
            )
        return _coarse_encoding(terms, clients)


def follow_precision(packet: Packet, workload: Workload, clients: int) -> None:
    """A client's part: before it answers a request, it takes the precision of the server."""
    if packet.kind != "step" or packet.frame.fine:
        return
    if isinstance(workload, ClientProgram):
        workload.encoding_of = _coarse_encoding
    elif isinstance(workload, ArrayWork) and _is_fine(workload.terms):
        workload.use_encoding(_coarse_encoding(workload.terms, clients))


def warn_of_unchecked_settings(hub: Hub, terms: Terms, included: Iterable[object]) -> None:
    """Releases up to 0.2 do not compare a model's settings with their own."""
    checked = map(str, included if terms.model_settings else ())
    if old := [name for name in checked if hub.revision(hub.party_of(name)) <= RELEASE_0_2]:
        log.warning(
            "the model's settings were not checked at %s, where secure-agg is too old; compare "
            "them by hand, or upgrade it",
            ", ".join(old),
        )


def _is_fine(terms: Terms) -> bool:
    """Whether float64 has more precision than release 0.1 knows."""
    pairs = zip(terms.like.leaves, schemes_of(terms).tensors, strict=True)
    return any(
        leaf.dtype.name == "float64" and isinstance(x, FixedPoint) and x.precision_bits is None
        for leaf, x in pairs
    )


def _coarse_encoding(terms: Terms, clients: int) -> ArrayEncoding:
    if _is_fine(terms):
        terms = dataclasses.replace(terms, precision_bits=DEFAULT_PRECISION)
    return ArrayEncoding(terms, clients)
