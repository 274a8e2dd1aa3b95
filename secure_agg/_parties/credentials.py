"""A party's roster and key, read from their files and checked against each other."""

import logging
from dataclasses import dataclass
from typing import Self

from secure_agg._parties import rotations
from secure_agg._records.record import RoundRecord
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import StrPath
from secure_agg_crypto.identity.identities import Identity
from secure_agg_crypto.identity.key_files import load_identity
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.parties import placement_of
from secure_agg_crypto.primitives.derivation import Label, derive

log = logging.getLogger("secure_agg")


@dataclass(frozen=True, repr=False)
class Credentials:
    roster: Roster
    identity: Identity
    party: int
    default_state: str
    """The folder of this party's round record, unless it names another."""
    rotated: bool
    """Whether the roster notes that this key replaces another."""

    @classmethod
    def load(
        cls, placement: str, roster: StrPath | None, key: StrPath | None, passphrase: str | None
    ) -> Self:
        if roster is None or key is None:
            raise InputError("a roster and this party's key go together; give both")
        pinned, identity = Roster.load(roster), load_identity(key, passphrase)
        party = pinned.key_store([]).party_of(identity)
        if (found := placement_of(party)) != placement:
            raise InputError(
                f"the roster does not name {identity.name!r} as the server"
                if placement == "server"
                else f"the roster lists {identity.name!r} under {found}, not {placement}"
            )
        rotated = bool(rotations.noted(roster, [pinned.members[party]]))
        return cls(pinned, identity, party, f"{key}.state", rotated)

    @property
    def name(self) -> str:
        return self.roster.members[self.party].name

    def keyring(self) -> Keyring:
        return self.roster.key_store([self.identity]).keyring(self.party)

    def warn_if_forgetful(self, record: RoundRecord) -> None:
        if self.rotated:
            with record.transaction() as db:
                if db.execute("SELECT 1 FROM rounds LIMIT 1").fetchone() is None:
                    log.warning("%s has a rotated key, and %s", self.name, rotations.EMPTY_RECORD)

    def input_key(self) -> bytes:
        """The key of the record's hashes, so that the record alone allows no guessing of inputs."""
        return derive(self.identity.box_key.reveal(), Label.RECORD)
