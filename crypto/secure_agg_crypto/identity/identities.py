"""A party's long-lived name and keys."""

import base64
import unicodedata
from dataclasses import dataclass
from functools import cached_property

from nacl import bindings

from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.primitives.derivation import Label, digest
from secure_agg_crypto.primitives.keys import (
    BoxPublicKey,
    BoxSecretKey,
    Secret,
    SigningKey,
    VerifyKey,
)

MAX_NAME_LENGTH = 64
_PREFIX = "sa1-"
_CHECKSUM_BYTES = 6
_JOINERS = dict.fromkeys([0x200C, 0x200D])  # Unprintable, but Persian and Indic spelling need them.


def checked_name(name: object) -> str:
    """Returns the name in Unicode's composed form, so that all systems spell it alike."""
    if isinstance(name, str):
        name = unicodedata.normalize("NFC", name)
        shown = name if name.isascii() else name.translate(_JOINERS)
        if (
            shown
            and len(name) <= MAX_NAME_LENGTH
            and shown.isprintable()
            and shown == shown.strip()
        ):
            return name
    raise InputError(
        f"a name is text of 1 to {MAX_NAME_LENGTH} printable characters, with no space at its ends"
    )


@dataclass(frozen=True)
class PublicIdentity:
    """What a roster pins for one party."""

    name: str
    verify_key: VerifyKey
    box_key: BoxPublicKey

    @property
    def fingerprint(self) -> str:
        """160 bits of a hash of both keys, to compare out of band."""
        return fingerprint(self._digest())

    @property
    def key_text(self) -> str:
        """Both keys and a checksum, as one word."""
        raw = self.verify_key.raw + self.box_key.raw + self._digest()[:_CHECKSUM_BYTES]
        return _PREFIX + base64.b32encode(raw).decode().lower()

    @classmethod
    def parse(cls, name: object, key_text: object) -> "PublicIdentity":
        name = checked_name(name)
        try:
            text = str(key_text).strip().lower()
            raw = base64.b32decode(text.removeprefix(_PREFIX), casefold=True)
            identity = cls(name, VerifyKey(raw[:32]), BoxPublicKey(raw[32:64]))
            identity.box_key.check_order()
            if identity.key_text == text and bindings.crypto_core_ed25519_is_valid_point(raw[:32]):
                return identity
        except (ValueError, ProtocolError):
            pass
        raise InputError(f"the key of {name!r} is damaged; copy it again from its .pub file")

    def _digest(self) -> bytes:
        return digest(Label.FINGERPRINT, self.verify_key.raw, self.box_key.raw)


class Identity(Secret):
    """A party's name with its secret signing and box keys."""

    def __init__(self, name: str, signing_key: SigningKey, box_key: BoxSecretKey) -> None:
        self.name = checked_name(name)
        self.signing_key = signing_key
        self.box_key = box_key

    @classmethod
    def generate(cls, name: str) -> "Identity":
        return cls(name, SigningKey.generate(), BoxSecretKey.generate())

    @cached_property
    def public(self) -> PublicIdentity:
        return PublicIdentity(self.name, self.signing_key.public, self.box_key.public)


def fingerprint(hashed: bytes) -> str:
    return hashed[:20].hex(" ", 2)
