"""All or nothing (Kursawe, Danezis and Kohlweiss, 2011).

Each pair of clients derives a mask from their long-lived keys and the context. The lower number
adds it and the higher subtracts it, so the masks cancel in the sum of everyone and in no other.
Nothing is ever unmasked, so a server that lies about the cohort gets only noise.

Two different uploads in one context would reveal their difference. The caller's record sees to it
that a context is answered once. Whoever holds all uploads has the sum, so every transport carries
them encrypted for the server.
"""

import dataclasses
from typing import Any, ClassVar, Literal, Self

from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.primitives.derivation import Label
from secure_agg_crypto.protocols import envelopes
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.interface import Load, Protocol, added_settings
from secure_agg_crypto.protocols.pairwise.parameters import Allowance
from secure_agg_crypto.protocols.roles import Responder, ServerRole
from secure_agg_crypto.vectors import packing, rings
from secure_agg_crypto.vectors.uploads import Upload


@dataclasses.dataclass(frozen=True)
class AllOrNothing(Protocol):
    """One server, and one message from each client. If any client is absent there is no sum.

    The masks come from the roster's keys, so whoever later steals those can read kept uploads.

    >>> sa.secure_sum([1, 2, 3], protocol=sa.AllOrNothing()).value.item()
    6

    Args:
        min_clients: The smallest cohort. Every client of the cohort is needed.

    Raises:
        InputError: `min_clients` is below 2.
    """

    name: ClassVar[str] = "all-or-nothing"
    speaks_once: ClassVar[bool] = True
    min_clients: int = 3

    @property
    def uses_identities(self) -> bool:
        return True

    @property
    def floor_enforcer(self) -> Literal["clients"]:
        return "clients"

    @property
    def settings(self) -> dict[str, Any]:
        return {"min_clients": self.min_clients} | added_settings(self, AllOrNothing)

    def settle(self, clients: int, floors: Floors | None = None) -> Self:
        super().settle(clients, floors)
        if floors and (fault := _too_few_honest(clients, floors)):
            raise InputError(f"{fault}; lower it, or add clients")
        return dataclasses.replace(self, min_clients=clients)

    def check_floors(self, clients: int, floors: Floors) -> None:
        super().check_floors(clients, floors)
        if fault := _too_few_honest(clients, floors):
            raise ProtocolError(fault)

    def client(self, context: Context, keys: Keyring, load: Load) -> Responder:
        return _Client(context, keys, load)

    def server(self, context: Context, keys: Keyring) -> ServerRole:
        return _Server(context)


def _too_few_honest(clients: int, floors: Floors) -> str | None:
    corrupt = Allowance.of(clients, floors.max_corrupt, 0).corrupt
    if corrupt + 2 <= clients:
        return None
    return (
        f"max_corrupt allows for {corrupt} of {clients} clients, which leaves no two honest inputs "
        "to hide each other"
    )


class _Client(Responder):
    def __init__(self, context: Context, keys: Keyring, load: Load) -> None:
        self._context, self._keys, self._load = context, keys, load
        self._expected = ["collect"]

    def answer(self, request: Message) -> Message:
        context, me = self._context, self._keys.party
        if envelopes.read(context, request, *self._expected).collect.public_key:
            raise ProtocolError("the all-or-nothing protocol takes no public key")
        self._expected = []
        keys = [
            self._keys.shared_key(peer, Label.FIXED_PAIR_MASK, context.digest)
            for peer in range(context.clients)
            if peer != me
        ]
        payload = Upload(context.layout, self._load(), add=keys[me:], subtract=keys[:me])
        return envelopes.write(context, payload, submission={"client": me})

    def save(self) -> bytes:
        return b"waiting" if self._expected else b"done"

    def resume(self, saved: bytes) -> None:
        self._expected = ["collect"] if saved == b"waiting" else []


class _Server(ServerRole):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sum = rings.zeros(context.layout)
        self._uploads = 0

    def next_stage(self) -> None:
        everyone = range(self.context.clients)
        if not self.stage:
            self.ask("upload", everyone)
        else:
            self.require(self._uploads, len(everyone))
            self.finish(self._sum, everyone)

    def request(self, party: int) -> Message:
        return envelopes.write(self.context, collect={})

    def accept(self, sender: int, reply: Message) -> None:
        if envelopes.read(self.context, reply, "submission").submission.client != sender:
            raise ProtocolError("the submission names another client")
        packing.check(self.context.layout, reply.payload)
        packing.accumulate(self.context.layout, self._sum, reply.payload)
        self._uploads += 1
