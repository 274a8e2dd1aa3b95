"""Keys by placement and party. A party's keyring holds its own secrets and no others."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.identity.identities import Identity, PublicIdentity
from secure_agg_crypto.parties import ClientId, describe
from secure_agg_crypto.primitives.boxes import Box
from secure_agg_crypto.primitives.derivation import derive
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.primitives.randomness import Random, system_random


class Keyring(Secret):
    """One party's view of a key store. It signs and boxes, and hands out no secret.

    A protocol's roles are given theirs as `keys`.

    Args:
        party: A client's index, -1 for the server or -2 for the aggregator.
        own: Gives this party's secret identity, when it is needed.
        public: Gives any party's public identity, by its number.

    Example:
        >>> store = sa.ChannelGrid().keys  # Throwaway identities.
        >>> first, second = store.keyring(0), store.keyring(1)
        >>> second.public(0).verify_key.verifies(b"hello", first.sign(b"hello"))
        True
        >>> digest = bytes(32)  # In a role, `context.digest`.
        >>> second.box(0).open(b"note", digest, first.box(1).seal(b"note", digest, b"hello"))
        b'hello'
    """

    def __init__(
        self, party: int, own: Callable[[], Identity], public: Callable[[int], PublicIdentity]
    ) -> None:
        self.party = party
        self._own = own
        self.public = public
        self._pinned: Mapping[int, PublicIdentity] = {}
        # No argument sets this, since the class is public and must offer no way to seed it.
        self.random: Random = system_random
        """The source of every random byte that this party's roles use."""

    def name_of(self, client: int) -> ClientId:
        """Returns a client's name in the roster, or its number if it has none.

        Args:
            client: Its number.
        """
        pinned = self._pinned.get(client)
        return pinned.name if pinned else client

    def sign(self, message: bytes) -> bytes:
        """Returns this party's signature.

        Args:
            message: What to sign. Put `context.digest` in it.

        Raises:
            InputError: This party's secret key is not held here.
        """
        return self._own().signing_key.sign(message)

    def box(self, peer: int) -> Box:
        """Returns the box that seals messages for a peer, and opens those from it.

        Args:
            peer: The other party's number.

        Raises:
            InputError: The roster lacks the peer, or this party's secret key is not held here.
        """
        return Box(self.party, self._own().box_key, peer, self.public(peer).box_key, self.random)

    def shared_key(self, peer: int, kind: bytes, context: bytes) -> bytes:
        """Returns a 256-bit key that only this party and a peer can derive, with no message.

        Args:
            peer: The other party's number.
            kind: What the key is for.
            context: The run's `context.digest`. The same context gives the same key.

        Raises:
            InputError: The roster lacks the peer, or this party's secret key is not held here.
        """
        pair = sorted([self.party, peer])
        secret = self._own().box_key.agree(self.public(peer).box_key)
        return derive(secret, kind, context, *pair, *(self.public(x).box_key.raw for x in pair))


class KeyStore(Secret):
    """The public identities of a cohort, and the secret ones of the parties hosted here.

    With nothing pinned, a party gets a throwaway identity when one is first needed.
    """

    def __init__(
        self,
        pinned: Mapping[int, PublicIdentity] | None = None,
        identities: Iterable[Identity] = (),
        roster_digest: bytes | None = None,
    ) -> None:
        self.roster_digest = roster_digest or os.urandom(32)
        self._throwaway = pinned is None
        self._public = dict(pinned or {})
        self._secret: dict[int, Identity] = {}
        self._lock = threading.Lock()
        for identity in identities:
            self._secret[self.party_of(identity)] = identity

    def party_of(self, identity: Identity) -> int:
        keys = identity.public.verify_key, identity.public.box_key
        for party, public in self._public.items():
            if (public.verify_key, public.box_key) == keys:
                return party
        raise InputError(
            f"the key of {identity.name!r} ({identity.public.fingerprint}) is not in the roster; "
            "have its .pub file added, or use the key that the roster pins"
        )

    def keyring(self, party: int, random: Random | None = None) -> Keyring:
        """Without `random`, the party's roles draw from the operating system."""
        keyring = Keyring(party, lambda: self._identity(party), self.public)
        if not self._throwaway:
            keyring._pinned = self._public
        if random is not None:
            keyring.random = random
        return keyring

    def public(self, party: int) -> PublicIdentity:
        if party in self._public:
            return self._public[party]
        if not self._throwaway:
            raise InputError(f"the roster has no key for {describe(party)}; add one")
        return self._identity(party).public

    def learn(self, public: Mapping[int, PublicIdentity]) -> None:
        """Takes the throwaway public identities of parties that another process hosts."""
        self._public.update(public)

    def _identity(self, party: int) -> Identity:
        with self._lock:
            if party not in self._secret:
                if not self._throwaway or party in self._public:
                    raise InputError(f"the secret key of {describe(party)} is not held here")
                self._secret[party] = Identity.generate(describe(party))
            return self._secret[party]
