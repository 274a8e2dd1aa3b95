"""One round at a client, with no sockets: packets in, packets out.

The client checks the opening against its own floors, takes each step once and in order, and builds
each protocol run's context from what it was itself sent.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from secure_agg._network.packets import Packet
from secure_agg._network.terms import RoundTerms, accept_protocol, read_json
from secure_agg_crypto.checks import reading
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.roles import Responder
from secure_agg_crypto.rounds.steps import SumSpec, Workload
from secure_agg_crypto.vectors.packing import Buffer


@dataclasses.dataclass(frozen=True)
class Work:
    workload: Workload
    steps: int
    derived: bytes = b""


Accept = Callable[[Any, Buffer, Buffer], Work]
"""From the description of arrays, the computation and the public values. It may refuse."""


class BoundBudget:
    """Whether a client's value fits a bound is one bit about it, which the server learns.

    The first misfit ends the client, so `k` sets of bounds tell apart at most `k + 2` cases.
    """

    def __init__(self, sets: int) -> None:
        self._sets = sets
        self._seen: set[object] = set()

    def spend(self, spec: SumSpec) -> None:
        if any(spec.refusal_bounds):
            self._seen.add(spec.refusal_bounds)
        if len(self._seen) > self._sets:
            raise ProtocolError(
                f"the server has tried more than {self._sets} sets of bounds, which could be a "
                "search for this client's value; have it use clip=True, or raise max_bound_sets"
            )


class ClientRound:
    def __init__(
        self, roster: Roster, keys: Keyring, budget: BoundBudget, opening: Packet, accept: Accept
    ) -> None:
        announcement, computation, public = opening.buffers
        with reading("the server's announcement"):
            described = read_json(announcement)
            protocol = accept_protocol(described["protocol"], roster)
            arrays = described["arrays"]
        self.opening = opening.frame.opening
        self._keys = keys
        self._budget = budget
        self._work = accept(arrays, computation, public)
        self._terms = RoundTerms(roster, protocol, opening, self._work.derived)
        self._next_step = 0
        self._role: Responder | None = None

    def answer(self, request: Packet) -> Packet:
        if request.kind == "step":
            return Packet.of(b"", self._step(request.frame.step, *request.buffers), reply={})
        if request.kind != "request" or self._role is None:
            raise ProtocolError(f"the server sent a {request.kind!r} packet out of turn")
        header, payload = request.buffers
        reply = self._role.receive(Message(bytes(header), payload))
        return Packet.of(reply.header, reply.payload, reply={})

    def _step(self, index: int, broadcast: Buffer, personal: Buffer) -> bytes:
        if index != self._next_step or index >= self._work.steps:
            raise ProtocolError(f"the server asked for step {index} out of turn")
        self._next_step += 1
        self._role = None
        self._terms.bind(broadcast)
        contribution = self._work.workload.step(self._keys.party, index, broadcast, personal)
        if contribution.secure is not None:
            self._budget.spend(contribution.secure)
            context = self._terms.context(index, contribution.secure)
            self._role = self._terms.protocol.client(context, self._keys, [contribution.vector].pop)
        return contribution.clear
