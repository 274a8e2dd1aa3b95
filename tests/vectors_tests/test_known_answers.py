import hashlib
import hmac
import os
import struct

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secure_agg.protocols import apply_masks, zeros
from secure_agg_crypto.primitives import derivation
from secure_agg_crypto.primitives.boxes import Box
from secure_agg_crypto.primitives.keys import BoxPublicKey, BoxSecretKey, SigningKey
from secure_agg_crypto.vectors import kernel, keystream
from secure_agg_crypto.vectors.rings import Ring, Segment
from wire_vectors import load


def vector(name):
    fields = load("known_answers")[name]
    return {key: bytes.fromhex(value) for key, value in fields.items() if key != "source"}


def counter_mode(key, counter, size):
    """AES-CTR built from single blocks."""
    start = int.from_bytes(counter)
    blocks = b"".join((start + i).to_bytes(16) for i in range(-(-size // 16)))
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks)[:size]


def test_x25519():
    known = vector("x25519")
    alice, bob = BoxSecretKey(known["alice_private"]), BoxSecretKey(known["bob_private"])
    assert (alice.public.raw, bob.public.raw) == (known["alice_public"], known["bob_public"])
    assert alice.agree(bob.public) == bob.agree(alice.public) == known["shared"]


def test_box():
    keys, known = vector("x25519"), vector("box")
    box = Box(
        1, BoxSecretKey(keys["bob_private"]), 0, BoxPublicKey(keys["alice_public"]), os.urandom
    )
    assert box.decrypt(known["nonce"] + known["ciphertext"]) == known["plaintext"]


def test_ed25519():
    known = vector("ed25519")
    key = SigningKey(known["seed"])
    assert key.public.raw == known["public"]
    assert key.sign(known["message"]) == known["signature"]
    assert key.public.verifies(known["message"], known["signature"])
    assert not key.public.verifies(b"other", known["signature"])


def test_hkdf():
    known = vector("hkdf_sha256")
    derived = derivation.hkdf(known["ikm"], known["info"], salt=known["salt"], length=42)
    assert derived == known["okm"]


def test_derivation_takes_length_prefixed_fields():
    fields = b"secure-agg/1/pairwise/self-mask", b"context", b"12"
    info = b"".join(len(field).to_bytes(8) + field for field in fields)
    expected = hmac.digest(hmac.digest(bytes(32), b"seed", "sha256"), info + b"\1", "sha256")
    assert derivation.derive(b"seed", derivation.Label.SELF_MASK, b"context", 12) == expected
    assert derivation.digest(derivation.Label.SELF_MASK, "context", 12) == (
        hashlib.sha256(info).digest()
    )


@pytest.mark.parametrize("route", [keystream.through_ctr, keystream.through_gcm, None])
def test_masks_are_aes_in_counter_mode_by_each_route(route, monkeypatch):
    known = vector("aes256_ctr")
    stream = counter_mode(known["key"], known["counter"], 16)
    assert (
        bytes(a ^ b for a, b in zip(stream, known["plaintext"], strict=True))
        == (known["ciphertext"])
    )
    if route is not None:
        monkeypatch.setattr(kernel, "level", lambda: None)
        monkeypatch.setattr(keystream, "fastest", lambda: route)
    layout = Segment(Ring(2**8), 5, 255), Segment(Ring(2**32), 2**16 + 3, 1)
    masks = zeros(layout)
    apply_masks(layout, masks, [known["key"]])

    def block(segment, number, size):
        return counter_mode(known["key"], struct.pack(">4I", segment, number, 0, 2), size)

    assert masks[0].tobytes() == block(0, 0, 5)
    assert np.array_equal(masks[1], np.frombuffer(block(1, 0, 2**18) + block(1, 1, 12), "<u4"))
