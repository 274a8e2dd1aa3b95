"""The roster: every party's pinned public identity, and the members' floors."""

import dataclasses
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import tomli_w

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity import toml_files
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.identity.identities import Identity, PublicIdentity, fingerprint
from secure_agg_crypto.identity.key_store import KeyStore
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.primitives.derivation import Label, digest

VERSION = 1
_FORMAT = "secure-agg-roster"
_FLOORS = [field.name for field in dataclasses.fields(Floors)]


@dataclasses.dataclass(frozen=True)
class Roster:
    """Clients are numbered in the order of their names, so the file's order does not matter."""

    server: PublicIdentity
    aggregator: PublicIdentity | None
    clients: tuple[PublicIdentity, ...]
    floors: Floors

    def __post_init__(self) -> None:
        object.__setattr__(self, "clients", tuple(sorted(self.clients, key=lambda c: c.name)))

    @cached_property
    def members(self) -> dict[int, PublicIdentity]:
        operators = {SERVER: self.server, AGGREGATOR: self.aggregator}
        return {p: m for p, m in operators.items() if m} | dict(enumerate(self.clients))

    @cached_property
    def by_verify_key(self) -> dict[bytes, int]:
        return {member.verify_key.raw: party for party, member in self.members.items()}

    @cached_property
    def digest(self) -> bytes:
        floors = self.floors
        fields = [f for p, m in self.members.items() for f in (str(p), m.name, m.key_text)]
        shares = f"({float(floors.max_corrupt)}, {float(floors.max_dropout)}, {floors.active})"
        protocols = f"[{', '.join(map(repr, sorted(floors.protocols)))}]"
        return digest(
            Label.ROSTER, floors.min_clients, floors.threshold, shares, protocols, *fields
        )

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.digest)

    def key_store(self, identities: Iterable[Identity]) -> KeyStore:
        return KeyStore(self.members, identities, self.digest)

    def to_toml(self) -> str:
        floors = {k: v for k, v in dataclasses.asdict(self.floors).items() if v is not None}
        parts = [tomli_w.dumps({"format": _FORMAT, "version": VERSION, "floors": floors})]
        for party, member in self.members.items():
            heading = {SERVER: "[server]", AGGREGATOR: "[aggregator]"}.get(party, "[[clients]]")
            parts.append(
                f"{heading}\n{tomli_w.dumps({'name': member.name, 'key': member.key_text})}"
            )
        return "\n".join(parts)

    @classmethod
    def load(cls, path: StrPath) -> "Roster":
        text = toml_files.read_text(path)
        table = toml_files.parse(text, path, _FORMAT, VERSION)
        toml_files.check_fields(table, str(path), ("server", "clients"), ("aggregator", "floors"))
        settings = toml_files.check_fields(table.get("floors", {}), f"{path}, floors", (), _FLOORS)
        try:
            floors = Floors(**settings)
        except InputError as error:
            raise InputError(f"{path}, floors: {error}") from None
        groups = {
            role: _members(entries if role == "clients" else [entries], role, text, path)
            for role, entries in table.items()
            if role != "floors"
        }
        check_distinct(member for group in groups.values() for member in group)
        aggregator = groups["aggregator"][0][1] if "aggregator" in groups else None
        clients = tuple(member for _, member in groups["clients"])
        return cls(groups["server"][0][1], aggregator, clients, floors)


def check_distinct(members: Iterable[tuple[str, PublicIdentity]]) -> None:
    """Refuses a repeated name or key. Each member comes with the place it was read from."""
    seen: dict[object, str] = {}
    for where, member in members:
        marks = member.name.casefold(), member.verify_key.raw, member.box_key.raw
        for mark, what in zip(marks, ("name", "key", "key"), strict=True):
            if mark in seen:
                raise InputError(
                    f"{where}: duplicate {what}: {member.name!r} has the same {what} as the "
                    f"member at {seen[mark]}"
                )
            seen[mark] = where


def _members(
    entries: list[Any], role: str, text: str, path: StrPath
) -> list[tuple[str, PublicIdentity]]:
    members = []
    for where, entry in toml_files.tables(entries, role, text, path):
        fields = toml_files.check_fields(entry, where, ("name", "key"))
        try:
            members.append((where, PublicIdentity.parse(fields["name"], fields["key"])))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return members
