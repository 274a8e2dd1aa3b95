"""Distinct key types over libsodium. Secret ones never print, and do not pickle."""

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, Self

from nacl import bindings, exceptions

from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.primitives.randomness import Random, system_random

KEY_BYTES = 32
SIGNATURE_BYTES = 64
_CURVE_PRIME = 2**255 - 19


class Secret:
    """A base for holders of secrets, which keeps them out of logs and pickles."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<secret>)"

    def __reduce__(self) -> NoReturn:
        raise InputError(f"a {type(self).__name__} cannot be copied: it stays with its owner")


class _SecretKey(Secret):
    def __init__(self, raw: bytes) -> None:
        if len(raw) != KEY_BYTES:
            raise InputError(f"a secret key has {KEY_BYTES} bytes, found {len(raw)}")
        self._raw = raw

    @classmethod
    def generate(cls, random: Random = system_random) -> Self:
        return cls(random(KEY_BYTES))

    def reveal(self) -> bytes:
        """The secret itself, for a key file or for secret sharing."""
        return self._raw


@dataclass(frozen=True, slots=True)
class BoxPublicKey:
    """An X25519 public key in its one canonical encoding, so equal keys have equal bytes."""

    raw: bytes

    def __post_init__(self) -> None:
        if len(self.raw) != KEY_BYTES or int.from_bytes(self.raw, "little") >= _CURVE_PRIME:
            raise ProtocolError("an X25519 public key is malformed")

    def check_order(self) -> None:
        """Refuses a point of low order, with which every agreement gives a known secret."""
        BoxSecretKey(bytes(KEY_BYTES)).agree(self)


class BoxSecretKey(_SecretKey):
    """An X25519 secret key."""

    @cached_property
    def public(self) -> BoxPublicKey:
        return BoxPublicKey(bindings.crypto_scalarmult_base(self._raw))

    def agree(self, peer: BoxPublicKey) -> bytes:
        """The raw shared secret. Derive a key from it; never use it as one."""
        try:
            return bindings.crypto_scalarmult(self._raw, peer.raw)
        except exceptions.CryptoError:
            raise ProtocolError("an X25519 public key has low order") from None


@dataclass(frozen=True, slots=True)
class VerifyKey:
    """An Ed25519 public key."""

    raw: bytes

    def __post_init__(self) -> None:
        if len(self.raw) != KEY_BYTES:
            raise ProtocolError("an Ed25519 public key is malformed")

    def verifies(self, message: bytes, signature: bytes) -> bool:
        if len(signature) != SIGNATURE_BYTES:
            return False
        try:
            bindings.crypto_sign_open(signature + message, self.raw)
        except exceptions.CryptoError:
            return False
        return True


class SigningKey(_SecretKey):
    """An Ed25519 secret key, held as its seed."""

    @cached_property
    def _pair(self) -> tuple[bytes, bytes]:
        return bindings.crypto_sign_seed_keypair(self._raw)

    @property
    def public(self) -> VerifyKey:
        return VerifyKey(self._pair[0])

    def sign(self, message: bytes) -> bytes:
        return bindings.crypto_sign(message, self._pair[1])[:SIGNATURE_BYTES]
