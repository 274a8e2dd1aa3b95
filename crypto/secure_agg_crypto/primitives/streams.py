"""libsodium's secret stream: a long message encrypted in chunks, each of which is authenticated.

Chunks cannot be reordered or dropped, and the last is marked.
"""

from collections.abc import Iterable, Iterator

from nacl import bindings, exceptions

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.primitives.randomness import system_random

CHUNK_BYTES = 2**20
OPENER_BYTES = 56
"""A stream's key and header, which whoever is to read it must get in secret."""
_KEY_BYTES = 32
_TAG_BYTES = 17
_MORE = bindings.crypto_secretstream_xchacha20poly1305_TAG_MESSAGE
_FINAL = bindings.crypto_secretstream_xchacha20poly1305_TAG_FINAL


def encrypted_size(size: int) -> int:
    """Every chunk but the last is full, and the last may be empty."""
    return size + _TAG_BYTES * (size // CHUNK_BYTES + 1)


def encrypt(parts: Iterable[bytes | bytearray | memoryview]) -> tuple[bytes, Iterator[bytes]]:
    """Returns the opener of a fresh stream, and its chunks."""
    key, state = system_random(_KEY_BYTES), bindings.crypto_secretstream_xchacha20poly1305_state()
    header = bindings.crypto_secretstream_xchacha20poly1305_init_push(state, key)

    def chunks() -> Iterator[bytes]:
        push, held = bindings.crypto_secretstream_xchacha20poly1305_push, bytearray()
        for part in parts:
            rest = memoryview(part)
            while rest:
                room = CHUNK_BYTES - len(held)
                held += rest[:room]
                rest = rest[room:]
                if len(held) == CHUNK_BYTES:
                    yield push(state, bytes(held), None, _MORE)
                    held.clear()
        yield push(state, bytes(held), None, _FINAL)

    return key + header, chunks()


def decrypt(opener: bytes, stream: memoryview) -> Iterator[bytes]:
    """Yields each chunk's content. The message is whole only if this ends without an error."""
    state, tag = bindings.crypto_secretstream_xchacha20poly1305_state(), _MORE
    key, header = opener[:_KEY_BYTES], opener[_KEY_BYTES:]
    bindings.crypto_secretstream_xchacha20poly1305_init_pull(state, header, key)
    for start in range(0, len(stream), CHUNK_BYTES + _TAG_BYTES):
        chunk = bytes(stream[start : start + CHUNK_BYTES + _TAG_BYTES])
        if tag != _MORE:
            raise ProtocolError("it goes on past its end")
        try:
            content, tag = bindings.crypto_secretstream_xchacha20poly1305_pull(state, chunk)
        except exceptions.CryptoError:
            raise ProtocolError("it is damaged") from None
        yield content
    if tag != _FINAL:
        raise ProtocolError("it is cut short")
