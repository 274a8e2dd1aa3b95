"""The interface of a secure-sum protocol, and the look-up of protocols by name."""

import abc
import dataclasses
import functools
import json
import typing
from collections.abc import Callable
from importlib import metadata
from typing import Any, ClassVar, Literal, Self

from secure_agg_crypto.checks import check_integer, shown
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.protocols.roles import Responder, ServerRole
from secure_agg_crypto.vectors import packing
from secure_agg_crypto.vectors.rings import Vector

ENTRY_POINT_GROUP = "secure_agg.protocols"
Load = Callable[[], Vector]
"""Gives a client's input, as a fresh vector that the role may overwrite."""


class Ledger(typing.Protocol):
    """The aggregator's record of the rounds that it has released. Its role is given one.

    >>> def release(ledger, context, request, total):
    ...     return ledger.release(context.round_id, request, lambda: total)
    """

    def release(
        self, round_id: str, request: bytes, answer: Callable[[], packing.Buffer]
    ) -> packing.Buffer:
        """Releases a round once, and records that before it returns.

        Args:
            round_id: The context's `round_id`.
            request: A digest of what is asked, such as the set of submissions.
            answer: Works out the answer. It is called only the first time.

        Returns:
            The answer, which is the same whenever the request is repeated.

        Raises:
            ProtocolError: The round was released for another request.
        """


@dataclasses.dataclass(frozen=True)
class Protocol(abc.ABC):
    """A way to sum vectors securely. Subclasses are frozen dataclasses of JSON-typed settings.

    A protocol declares what it can do, and the defaults promise nothing.

    >>> settled = sa.Pairwise(active=True).settle(10)
    >>> settled.floor_enforcer, settled.clients_needed(10), settled.speaks_once
    ('clients', 7, False)
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    uses_aggregator: ClassVar[bool] = False
    uploads_masked_vector: ClassVar[bool] = True
    """Whether an upload's payload starts with a packed vector, which observers may decode."""
    speaks_once: ClassVar[bool] = False
    """Whether a client sends one message, and needs nothing from the server to make it."""
    allows_replacement: ClassVar[bool] = False
    """Whether two uploads from one client in one context tell no more than one."""
    proves_inputs: ClassVar[bool] = False
    """Whether a client is dropped if its input breaks the context's `claims`. Terms that claims
    cannot express are then refused."""
    if typing.TYPE_CHECKING:  # Each subclass declares this field, at the position that suits it.

        @property
        def min_clients(self) -> int: ...

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "min_clients", check_integer("min_clients", self.min_clients, least=2)
        )

    @property
    def uses_identities(self) -> bool:
        """Whether roles sign or box with the parties' long-lived keys."""
        return self.uses_aggregator

    @property
    def needs_roster(self) -> bool:
        """Whether it can run between machines only with pinned keys and floors."""
        return True

    @property
    def floor_enforcer(self) -> Literal["server", "clients", "aggregator"]:
        """Who sees to it that no sum of fewer than `min_clients` is unmasked.

        A member with a privacy budget does not rely on the server for that.
        """
        return "server"

    def clients_needed(self, clients: int) -> int:
        """How many must stay to the end for a settled protocol to give a sum.

        Args:
            clients: The size of the cohort.

        Returns:
            By default the whole cohort.
        """
        return clients

    @property
    def settings(self) -> dict[str, Any]:
        """By name, what members must agree on. The names and values enter the context hash."""
        return dataclasses.asdict(self)

    @property
    def description(self) -> str:
        return json.dumps([self.name, self.version, self.settings], sort_keys=True)

    def settle(self, clients: int, floors: Floors | None = None) -> Self:
        """Fixes every setting for a cohort.

        Args:
            clients: The size of the cohort.
            floors: The roster's, between machines.

        Returns:
            A copy with no setting left open.

        Raises:
            InputError: No settings suit this cohort.
        """
        least = max(self.min_clients, floors.min_clients if floors else 0)
        if clients < least:
            raise InputError(
                f"a secure sum needs at least {least} clients (min_clients), found {clients}: "
                "a smaller sum says too much about each input"
            )
        check_integer("the number of clients", clients, least=least)
        return dataclasses.replace(self, min_clients=least)  # type: ignore[call-arg]

    def withstanding(self, clients: int, max_corrupt: float) -> Self:
        """Before `settle`: the protocol, made to hold if this share sides with the server.

        A protocol whose secrecy rests on some share of honest clients must override this.

        Args:
            clients: The size of the cohort.
            max_corrupt: The share.

        Returns:
            A copy with stronger settings, if these are too weak.
        """
        return self

    def enforcing_floor(self, clients: int, floors: Floors) -> Self:
        """Before `settle`: the protocol, made to hold a lying server to `min_clients` if it can.

        Args:
            clients: The size of the cohort.
            floors: The roster's.

        Returns:
            A copy whose `floor_enforcer` is not the server, if the open settings allow one.
        """
        return self

    def check_floors(self, clients: int, floors: Floors) -> None:
        """A member's check of the settled protocol that the server proposes.

        Args:
            clients: The size of the cohort.
            floors: The member's own.

        Raises:
            ProtocolError: A setting is below a floor.
        """
        if self.min_clients < floors.min_clients:
            raise ProtocolError(
                f"min_clients is {self.min_clients}, below the floor of {floors.min_clients}"
            )

    def check_context(self, context: Context) -> None:  # noqa: B027
        """Every party calls this before a run.

        Args:
            context: The run.

        Raises:
            InputError: The protocol cannot carry this vector.
        """

    def max_payload(self, context: Context) -> int:
        """Returns the most bytes that any message of a run carries beside its header.

        Args:
            context: The run.
        """
        return packing.packed_size(context.layout)

    def expected_reply(self, context: Context, request: Message) -> Message | None:
        """Returns what an aggregator that accepts everything would answer, if that is no secret.

        A collection then sends it all of its requests in one visit.

        Args:
            context: The run.
            request: The server's message to the aggregator.
        """
        return None

    @abc.abstractmethod
    def client(self, context: Context, keys: Keyring, load: Load) -> Responder:
        """Returns one client's role.

        Args:
            context: The run.
            keys: The client's own keys, and everyone's public ones.
            load: Gives the input once, in the "upload" stage.
        """

    @abc.abstractmethod
    def server(self, context: Context, keys: Keyring) -> ServerRole:
        """Returns the server's role.

        Args:
            context: The run.
            keys: The server's own keys, and everyone's public ones.
        """

    def aggregator(self, context: Context, keys: Keyring, ledger: Ledger) -> Responder:
        """Returns the aggregator's role, if `uses_aggregator` is true.

        Args:
            context: The run.
            keys: The aggregator's own keys, and everyone's public ones.
            ledger: Releases a round once.

        Raises:
            ProtocolError: The protocol has no aggregator.
        """
        raise ProtocolError(f"the {self.name} protocol has no aggregator")


def added_settings(protocol: Protocol, built_in: type[Protocol]) -> dict[str, Any]:
    """The fields that a subclass adds to a built-in protocol, which spells out only its own."""
    own = {field.name for field in dataclasses.fields(built_in)}
    return {name: x for name, x in dataclasses.asdict(protocol).items() if name not in own}


def at_least(protocol: Protocol, clients: int) -> Protocol:
    """The same protocol, unmasking no sum of fewer clients than these."""
    if clients <= protocol.min_clients:
        return protocol
    return dataclasses.replace(protocol, min_clients=clients)  # type: ignore[call-arg]


def resolve(protocol: Protocol | str) -> Protocol:
    """Returns the protocol itself, or the one of that name with its default settings."""
    if isinstance(protocol, Protocol):
        return protocol
    if not isinstance(protocol, str):
        raise InputError(f"protocol must be a name or a Protocol instance, found {shown(protocol)}")
    return protocol_class(protocol)()


@functools.cache
def protocol_class(name: str) -> type[Protocol]:
    points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    matches = {point.value: point for point in points.select(name=name)}
    if not matches:
        raise InputError(
            f"unknown protocol {shown(name)}; installed: {', '.join(sorted(points.names))}"
        )
    if len(matches) > 1:
        raise InputError(f"several packages register the protocol {name!r}: {sorted(matches)}")
    found = matches.popitem()[1].load()
    if not (isinstance(found, type) and issubclass(found, Protocol) and found.name == name):
        raise InputError(f"the entry point {name!r} is not a Protocol class of that name")
    return found
