"""Hashing and key derivation from length-prefixed fields, and the one table of purpose labels."""

import enum
import hashlib
import itertools
from collections.abc import Iterable

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

Field = bytes | str | int
_SHA256 = SHA256()


class Label(bytes, enum.Enum):
    """Every hash, derived key, signature and box names its purpose with one of these."""

    CONTEXT = b"secure-agg/1/context"
    CONTENT = b"secure-agg/1/content"
    FINGERPRINT = b"secure-agg/1/fingerprint"
    ROSTER = b"secure-agg/1/roster"
    LOGIN = b"secure-agg/1/login"
    CHANNEL = b"secure-agg/1/channel"
    LETTER = b"secure-agg/1/letter"
    RATCHET = b"secure-agg/1/ratchet"
    RECORD = b"secure-agg/1/record"
    ROTATION = b"secure-agg/1/rotation"
    GRAPH = b"secure-agg/1/pairwise/graph"
    ADVERTISE = b"secure-agg/1/pairwise/advertise"
    SHARES = b"secure-agg/1/pairwise/shares"
    COMMITMENT = b"secure-agg/1/pairwise/commitment"
    SELF_MASK = b"secure-agg/1/pairwise/self-mask"
    PAIR_MASK = b"secure-agg/1/pairwise/pair-mask"
    SURVIVORS = b"secure-agg/1/pairwise/survivors"
    SETUP = b"secure-agg/1/aggregated/setup"
    SUBMISSION = b"secure-agg/1/aggregated/submission"
    SUBMISSIONS = b"secure-agg/1/aggregated/submissions"
    SERVER_MASK = b"secure-agg/1/two-server/mask"
    VERIFY_KEY = b"secure-agg/1/prio3/verify-key"
    LEADER_SHARE = b"secure-agg/1/prio3/leader-share"
    FIXED_PAIR_MASK = b"secure-agg/1/all-or-nothing/pair-mask"
    COLLECTION = b"secure-agg/1/collection"
    SEALED = b"secure-agg/1/collection/sealed"
    EVIDENCE = b"secure-agg/1/collection/evidence"


def encode(label: bytes, *fields: Field) -> bytes:
    """Joins a label and fields so that no other label and fields give the same bytes."""
    parts: list[bytes] = []
    for field in (label, *fields):
        if isinstance(field, int):
            field = b"%d" % field
        elif isinstance(field, str):
            field = field.encode()
        parts += (len(field).to_bytes(8, "big"), field)
    return b"".join(parts)


def digest(label: Label, *fields: Field) -> bytes:
    """SHA-256 of the encoded fields."""
    return hashlib.sha256(encode(label, *fields)).digest()


def digest_texts(label: Label, texts: Iterable[str]) -> bytes:
    """Equals `digest`, for a great many fields."""
    hashed, fields = hashlib.sha256(encode(label)), map(str.encode, texts)
    while batch := [len(field).to_bytes(8) + field for field in itertools.islice(fields, 4096)]:
        hashed.update(b"".join(batch))
    return hashed.digest()


def hkdf(secret: bytes, info: bytes, *, salt: bytes | None = None, length: int = 32) -> bytes:
    """HKDF-SHA256 (RFC 5869)."""
    return HKDF(_SHA256, length, salt, info).derive(secret)


def derive(secret: bytes, label: bytes, *fields: Field) -> bytes:
    """A 256-bit key for one purpose."""
    return hkdf(secret, encode(label, *fields))
