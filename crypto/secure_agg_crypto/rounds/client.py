"""A client's side of a round: requests in, replies out.

It takes each step once and in order, and builds each protocol run's context from what it was itself
sent. After a failure its caller must ask it nothing more.
"""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, TypeVar

from secure_agg_crypto.checks import reading
from secure_agg_crypto.encoding.codec import Encoded
from secure_agg_crypto.errors import InputError, Party, ProtocolError, SecureAggError
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.protocols.roles import Responder
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.messages import Opening, Preview, Reply, Request, StepValues
from secure_agg_crypto.rounds.plan import MAX_JSON_BYTES, RoundPlan, chain, hash_of, read_json
from secure_agg_crypto.rounds.revisions import Needs, take_needs, unmet, with_needs
from secure_agg_crypto.rounds.steps import Contribution, SumSpec, Workload
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Vector, zeros

W = TypeVar("W", bound=Workload)
Accept = Callable[[Cohort, Any, Opening], W]
"""From the cohort, the description of arrays if any, and the opening. It may refuse."""


def announce(
    protocol: Protocol, arrays: Any = None, needs: Needs | None = None, **more: Any
) -> bytes:
    announced = {"protocol": protocol.description, "arrays": arrays, **more}
    text = json.dumps(with_needs(announced, needs or {})).encode()
    if len(text) > MAX_JSON_BYTES:
        raise InputError(
            f"the description of these tensors is over the limit of {MAX_JSON_BYTES} bytes; put "
            "numbers in arrays"
        )
    return text


def read_opening(
    opening: Opening, cohort_of: Callable[[Any], Cohort], accept: Accept[W]
) -> tuple[RoundPlan, W]:
    """Checks an invitation against the client's own floors. `cohort_of` gets the announcement."""
    with reading("the server's announcement"):
        announced = read_json(opening.announcement)
        revision = take_needs(announced)
        cohort = cohort_of(announced)
        protocol, arrays = cohort.accept(announced["protocol"]), announced["arrays"]
    workload = accept(cohort, arrays, opening)
    if lacking := unmet(workload.needs, revision):
        raise ProtocolError(f"the server's secure-agg is too old for {lacking}; upgrade it")
    return RoundPlan.opened(cohort, protocol, opening, workload.derived), workload


class Consent:
    """Is told what a client is about to give, and may refuse. This one lets everything pass."""

    def check_sum(self, secure: SumSpec) -> None:
        """Before any message of a secure sum."""

    def check_input(self, contribution: Contribution) -> None:
        """Once the client has computed its vector."""

    def uploading(self) -> None:
        """Before the vector is masked and sent."""


class ClientSide(Secret):
    def __init__(
        self,
        plan: RoundPlan,
        keys: Keyring,
        workload: Workload,
        consent: Consent | None = None,
    ) -> None:
        self.plan = plan
        self.streams = False
        """Whether an upload may be returned as `Streamed`."""
        self._keys = keys
        self._workload = workload
        self._consent = consent or Consent()
        self._next_step = 0
        self._broadcasts = b""
        self._preview: Preview | None = None
        """Set from a preview until its step's values arrive."""
        self._role: Responder | None = None
        self._vector: list[tuple[Vector, Consent]] = []
        """The vector until it is uploaded, and who is told of that."""

    def answer(self, request: Request) -> Reply:
        return self._advance(request, self._workload, self._consent)

    def retrace(self, request: Request, secure: SumSpec) -> Reply:
        """Reaches the state that answering `request` once led to, without asking for the input.

        The protocol masks zeros in its place. That is no upload: consent is not told of it, and
        the reply is empty. Any other reply is the one that `answer` gives.
        """
        reply = self._advance(request, _Zeros(secure), Consent())
        return reply if request.values is None else Reply()

    def _advance(self, request: Request, work: Workload, consent: Consent) -> Reply:
        try:
            if request.preview is not None:
                self._preview = request.preview
                self._begin(request.preview.step, request.preview.broadcast_hash)
                self._start(request.preview.secure)
            reply = (
                Reply() if request.values is None else self._compute(request.values, work, consent)
            )
            if request.message is None:
                return reply
            if self._role is None:
                raise ProtocolError("the server sent a protocol's message out of turn")
            return dataclasses.replace(reply, message=self._role.receive(request.message))
        except SecureAggError as error:
            error.named(self.plan.cohort.name_of)
            raise

    @property
    def holds_input(self) -> bool:
        """Whether the client has computed a vector that it has not uploaded yet."""
        return bool(self._vector)

    def save(self) -> dict[str, Any]:
        """The state of a round of one step, as JSON values. It holds secrets, and no input."""
        if self._role is None or self.holds_input:
            raise ProtocolError("the server left this client between the parts of an exchange")
        if (role := self._role.save()) is None:
            raise InputError(f"the {self.plan.protocol.name} protocol cannot save its state")
        awaited = self._preview and self._preview.broadcast_hash.hex()
        return {"broadcasts": self._broadcasts.hex(), "awaited": awaited, "role": role.hex()}

    def resume(self, saved: Any, secure: SumSpec) -> None:
        self._next_step, self._broadcasts = 1, bytes.fromhex(saved["broadcasts"])
        if saved["awaited"] is not None:
            self._preview = Preview(0, secure, bytes.fromhex(saved["awaited"]))
        self._start(secure).resume(bytes.fromhex(saved["role"]))

    def _begin(self, step: int, broadcast_hash: bytes) -> None:
        if step != self._next_step or step >= self._workload.steps:
            raise ProtocolError(f"the server asked for step {step} out of turn")
        self._next_step += 1
        self._role, self._vector = None, []
        self._broadcasts = chain(self._broadcasts, broadcast_hash)

    def _context(self, secure: SumSpec) -> Context:
        return self.plan.context(self._next_step - 1, secure, self._broadcasts)

    def _randomness(self, secure: SumSpec) -> Randomness:
        return Randomness(self._context(secure).digest, self._keys.random)

    def _start(self, secure: SumSpec) -> Responder:
        least = self.plan.protocol.min_clients
        if needed := [noise.survivors for noise in secure.noises if noise.survivors > least]:
            raise ProtocolError(
                f"the server would unmask a sum of {least} clients, but the noise is sized for at "
                f"least {max(needed)}"
            )
        self._consent.check_sum(secure)
        context = self._context(secure)
        self._role = self.plan.protocol.client(context, self._keys, _taking(self._vector))
        self._role._streams = self.streams
        return self._role

    def _compute(self, values: StepValues, work: Workload, consent: Consent) -> Reply:
        preview, self._preview = self._preview, None
        broadcast_hash = hash_of([values.broadcast])
        if preview is None:
            self._begin(values.step, broadcast_hash)
        elif (values.step, broadcast_hash) != (preview.step, preview.broadcast_hash):
            raise ProtocolError("the broadcast is not the one that the server announced")
        me = self._keys.party
        contribution = work.step(
            me, values.step, values.broadcast, values.personal, self._randomness
        )
        secure = contribution.secure
        if preview is not None and (secure is None or secure.tensors != preview.secure.tensors):
            raise ProtocolError(Party(me), " and the server disagree on what is summed")
        if secure is not None:
            if preview is None:
                self._start(secure)
            consent.check_input(contribution)
            self._vector.append((contribution.vector, consent))
        return Reply(clear=contribution.clear, wiped=contribution.vector.wiped)


class _Zeros(Workload):
    def __init__(self, secure: SumSpec) -> None:
        self._secure = secure

    def step(self, *_: object, **__: object) -> Contribution:
        return Contribution(b"", self._secure, Encoded(zeros(self._secure.layout)))


def _taking(held: list[tuple[Vector, Consent]]) -> Callable[[], Vector]:
    """Gives the vector once. It refers to no client, so that a finished one is freed at once."""

    def take() -> Vector:
        if not held:
            raise ProtocolError("the server asked for an upload out of turn")
        vector, consent = held.pop()
        consent.uploading()
        return vector

    return take
