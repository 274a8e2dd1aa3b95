"""The clients of a round, and the protocol settings that they accept."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from typing import Self

from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.identity.identities import Identity, checked_name
from secure_agg_crypto.identity.key_store import Keyring, KeyStore
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.parties import ClientId
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.primitives.randomness import Random
from secure_agg_crypto.protocols.interface import Protocol, at_least, protocol_class
from secure_agg_crypto.protocols.pairwise.parameters import Allowance

_WITHOUT_ROSTER = "with no roster there is only pairwise masking, and no active mode"


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Protocols number the clients from zero, in the order of `names`."""

    names: Sequence[ClientId]
    digest: bytes
    roster: Roster | None = None
    """None where identities are throwaway."""

    @classmethod
    def of_roster(cls, roster: Roster, names: Iterable[str] | None = None) -> Self:
        """All of a roster's clients, or a sample of them."""
        everyone = [client.name for client in roster.clients]
        chosen = everyone if names is None else _checked_names(names)
        if chosen == everyone:
            return cls(everyone, roster.digest, roster)
        if unknown := sorted(set(chosen).difference(everyone)):
            raise InputError(f"the roster has no client named {unknown[0]!r}")
        _check_sample_size(roster, len(chosen))
        return cls(chosen, digest(Label.ROSTER, roster.digest, *chosen), roster)

    @classmethod
    def of_names(cls, names: Iterable[str]) -> Self:
        checked = _checked_names(names)
        return cls(checked, digest(Label.ROSTER, *checked))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_sample(self) -> bool:
        return self.roster is not None and len(self) < len(self.roster.clients)

    @functools.cached_property
    def floors(self) -> Floors | None:
        """A server that picks a sample can put every corrupt member of the roster in it."""
        if self.roster is None or not self.is_sample:
            return self.roster.floors if self.roster else None
        floors, corrupt = self.roster.floors, _corrupt(self.roster)
        least = max(floors.min_clients, corrupt + 2)
        return dataclasses.replace(floors, min_clients=least, max_corrupt=corrupt / len(self))

    def name_of(self, client: int) -> ClientId:
        return self.names[client] if client < len(self.names) else client

    def number_of(self, name: str) -> int:
        if name not in self.names:
            raise ProtocolError("the server's cohort does not hold this client")
        return self.names.index(name)

    def keyring(
        self, party: int, identity: Identity | None, random: Random | None = None
    ) -> Keyring:
        """A party's keys, and everyone's public ones under their numbers in this cohort."""
        if self.roster is None or identity is None:
            return KeyStore().keyring(party, random)
        pinned = self.roster.members
        if self.is_sample:
            by_name = {client.name: client for client in self.roster.clients}
            pinned = {operator: member for operator, member in pinned.items() if operator < 0}
            pinned |= {client: by_name[str(name)] for client, name in enumerate(self.names)}
        return KeyStore(pinned, [identity], self.digest).keyring(party, random)

    def settle(self, protocol: Protocol, least: int = 0, max_corrupt: float = 0) -> Protocol:
        """The server's protocol with every setting fixed, if the members would accept it.

        No sum of fewer than `least` clients can then be unmasked, and it holds if the share
        `max_corrupt` sides with the server.
        """
        protocol = at_least(protocol, least)
        if least and self.floors:
            protocol = protocol.enforcing_floor(len(self), self.floors)
        protocol = protocol.withstanding(len(self), max_corrupt)
        try:
            return self.accept(protocol.settle(len(self), self.floors).description)
        except ProtocolError as error:
            raise InputError(f"members would refuse these settings: {error}") from None

    def accept(self, description: str) -> Protocol:
        """Builds the protocol that the server proposes, if a member's own floors allow it."""
        name, version, settings = json.loads(description)
        if self.floors is None and name not in Floors().protocols:
            # Only a roster can allow a plugin, so the server's word must not even import one.
            raise ProtocolError(
                f"the protocol {quoted(str(name))} needs a roster; {_WITHOUT_ROSTER}"
            )
        if self.floors and name not in self.floors.protocols:
            raise ProtocolError(
                f"the roster does not allow the protocol {quoted(str(name))}; to allow it, all "
                "parties add it to the protocols under [floors], as roster --allow-protocol does"
            )
        kind = protocol_class(name)
        if version != kind.version:
            raise ProtocolError(f"the server runs another version of the {name} protocol")
        protocol = kind(**settings)
        if self.floors is None and protocol.needs_roster:
            raise ProtocolError(
                f"these settings of the {name} protocol need a roster; {_WITHOUT_ROSTER}"
            )
        if self.floors:
            protocol.check_floors(len(self), self.floors)
        else:  # A server that names the cohort can invent neighbours, so no graph is a floor.
            Protocol.check_floors(protocol, len(self), Floors())
        if protocol.settle(len(self)) != protocol:
            raise ProtocolError("the server left some of the protocol's settings open")
        if protocol.uses_aggregator and not (self.roster and self.roster.aggregator):
            raise ProtocolError(f"the {name} protocol needs an aggregator in the roster")
        return protocol


def _check_sample_size(roster: Roster, size: int) -> None:
    floors, corrupt, everyone = roster.floors, _corrupt(roster), len(roster.clients)
    least = max(floors.min_clients, floors.threshold, corrupt + 2)
    if size >= least:
        return
    causes = [
        f"{name} is {n}"
        for name in ("min_clients", "threshold")
        if (n := getattr(floors, name)) > size
    ]
    if 2 <= size < corrupt + 2:
        share = (size - 2) * 1000 // everyone / 1000
        causes.append(
            f"max_corrupt allows for {corrupt} of its {everyone} clients, all of whom may be in "
            f"the cohort (max_corrupt={share:g} would do)"
        )
    raise InputError(
        f"a cohort of {size} is too small, and {least} would do: in the roster, "
        + " and ".join(causes)
    )


def _corrupt(roster: Roster) -> int:
    return Allowance.of(len(roster.clients), roster.floors.max_corrupt, 0).corrupt


def _checked_names(names: object) -> list[str]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise InputError(f"expected a list of the clients' names, found {type(names).__name__}")
    checked = sorted(map(checked_name, names))
    if len(set(checked)) != len(checked):
        raise InputError("the names list a client twice")
    return checked
