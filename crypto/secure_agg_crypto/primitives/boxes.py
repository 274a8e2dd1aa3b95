"""libsodium's authenticated boxes, bound to a kind, a context, a sender and a recipient.

`crypto_box` has no associated data and one key serves both directions, so the four go inside.
PyNaCl's bindings take only bytes and copy them twice, so large boxes go straight to its libsodium.
"""

import functools
import hashlib
import struct
from collections.abc import Iterable

from nacl import bindings, exceptions
from nacl._sodium import ffi, lib  # type: ignore[import-not-found]

from secure_agg_crypto.errors import Party, ProtocolError
from secure_agg_crypto.primitives.keys import BoxPublicKey, BoxSecretKey, Secret
from secure_agg_crypto.primitives.randomness import Random

_NONCE_BYTES = 24
_TAG_BYTES = 16
_HEADER = struct.Struct("<8s32sii")
OVERHEAD = _NONCE_BYTES + _TAG_BYTES + _HEADER.size
_UNOPENED = "does not open: it was altered, misrouted or made with a stale key"


@functools.lru_cache(maxsize=64)
def _tag(kind: bytes) -> bytes:
    return hashlib.sha256(kind).digest()[:8]


class Box(Secret):
    """One party's end of the boxes that it exchanges with one peer."""

    def __init__(
        self,
        party: int,
        key: BoxSecretKey,
        peer: int,
        peer_key: BoxPublicKey,
        random: Random,
        agreed: bytes | None = None,
    ) -> None:
        """`agreed` is what `reveal` gave for the same keys, and spares the key agreement."""
        self._party = party
        self._peer = peer
        self._random = random
        try:
            self._key = agreed or bindings.crypto_box_beforenm(peer_key.raw, key.reveal())
        except exceptions.CryptoError:
            raise ProtocolError("the key of ", Party(peer), " has low order") from None

    def reveal(self) -> bytes:
        """The shared key, for a client that is saved."""
        return self._key

    def seal(self, kind: bytes, context: bytes, content: bytes) -> bytes:
        header = _HEADER.pack(_tag(kind), context, self._party, self._peer)
        nonce = self._random(_NONCE_BYTES)
        return nonce + bindings.crypto_box_easy_afternm(header + content, nonce, self._key)

    def seal_into(
        self, room: memoryview, kind: bytes, context: bytes, parts: Iterable[bytes | memoryview]
    ) -> None:
        """Like `seal`, with no copy. `room` has `OVERHEAD` bytes more than the parts."""
        end = start = _NONCE_BYTES + _TAG_BYTES
        for part in (_HEADER.pack(_tag(kind), context, self._party, self._peer), *parts):
            room[end : end + len(part)] = part
            end += len(part)
        room[:_NONCE_BYTES] = nonce = self._random(_NONCE_BYTES)
        box, plain = ffi.from_buffer(room[_NONCE_BYTES:]), ffi.from_buffer(room[start:])
        if lib.crypto_box_easy_afternm(box, plain, end - start, nonce, self._key):
            raise exceptions.CryptoError("encryption failed")

    def open(self, kind: bytes, context: bytes, box: bytes) -> bytes:
        plain = self.decrypt(box)
        self._check_header(kind, context, plain)
        return plain[_HEADER.size :]

    def open_into(
        self, room: memoryview, kind: bytes, context: bytes, box: memoryview
    ) -> memoryview:
        """Like `open`, with no copy. `room` is as long as the box."""
        nonce, sealed = bytes(box[:_NONCE_BYTES]), box[_NONCE_BYTES:]
        if len(sealed) < _TAG_BYTES:
            raise self._refusal("is truncated")
        if len(room) < len(box):
            raise ValueError("there is too little room")
        ends = ffi.from_buffer(room, require_writable=True), ffi.from_buffer(sealed)
        if lib.crypto_box_open_easy_afternm(*ends, len(sealed), nonce, self._key):
            raise self._refusal(_UNOPENED)
        plain = room[: len(sealed) - _TAG_BYTES].toreadonly()
        self._check_header(kind, context, plain)
        return plain[_HEADER.size :]

    def _check_header(self, kind: bytes, context: bytes, plain: bytes | memoryview) -> None:
        if len(plain) < _HEADER.size:
            raise self._refusal("has no header")
        found_kind, found_context, sender, recipient = _HEADER.unpack_from(plain)
        if (sender, recipient) != (self._peer, self._party):
            raise self._refusal("is reflected or misrouted")
        if found_kind != _tag(kind):
            raise self._refusal("is of another kind")
        if found_context != context:
            raise self._refusal("belongs to another context: another round, or other settings")

    def decrypt(self, box: bytes) -> bytes:
        """Opens a nonce followed by a `crypto_box`, without reading the header."""
        nonce, ciphertext = box[:_NONCE_BYTES], box[_NONCE_BYTES:]
        if len(ciphertext) < _TAG_BYTES:
            raise self._refusal("is truncated")
        try:
            return bindings.crypto_box_open_easy_afternm(ciphertext, nonce, self._key)
        except exceptions.CryptoError:
            raise self._refusal(_UNOPENED) from None

    def _refusal(self, reason: str) -> ProtocolError:
        return ProtocolError("the box from ", Party(self._peer), f" {reason}")
