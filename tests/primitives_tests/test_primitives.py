import itertools
import os
import random
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import secure_agg as sa
from secure_agg.protocols import apply_masks, pack, unpack, zeros
from secure_agg_crypto.primitives import shamir
from secure_agg_crypto.primitives.boxes import Box
from secure_agg_crypto.primitives.derivation import Label
from secure_agg_crypto.primitives.keys import BoxPublicKey, BoxSecretKey
from secure_agg_crypto.vectors.rings import Ring, Segment

MODULI = st.integers(1, 128).map(lambda bits: 2**bits) | st.integers(2, 2**63) | st.integers(2, 300)


@given(MODULI, st.integers(0, 40), st.randoms(use_true_random=False))
def test_ring_arithmetic_matches_python(modulus, length, rng):
    ring = Ring(modulus)
    edges = [0, 1, modulus - 1, modulus // 2]
    a, b = ([rng.choice([*edges, rng.randrange(modulus)]) for _ in range(length)] for _ in "ab")
    for operation, sign in ((ring.add, 1), (ring.subtract, -1)):
        lanes = ring.from_ints(a)
        operation(lanes, ring.from_ints(b))
        assert ring.to_ints(lanes) == [(x + sign * y) % modulus for x, y in zip(a, b, strict=True)]


@pytest.mark.parametrize("bits", range(1, 129))
def test_packing_takes_exactly_the_rings_bits(bits):
    rng, ring = random.Random(bits), Ring(2**bits)
    lengths = [0, 1, 37, *[2**17 + 5] * (bits in (3, 29, 67))]
    layout = tuple(Segment(ring, length, 0) for length in lengths)
    numbers = [[rng.getrandbits(bits) for _ in range(length)] for length in lengths]
    packed = pack(layout, [ring.from_ints(part) for part in numbers])
    assert len(packed) == sum(-(-length * bits // 8) for length in lengths)
    assert [ring.to_ints(lanes) for lanes in unpack(layout, packed)] == numbers


def test_a_packed_value_outside_its_ring_is_refused():
    with pytest.raises(sa.ProtocolError, match="outside its ring"):
        unpack((Segment(Ring(200), 2, 199),), bytes([3, 200]))


@pytest.mark.parametrize("modulus", [3, 129, 2**15 + 1, 3 * 2**61])
def test_masks_in_an_odd_ring_are_uniform(modulus):
    layout = (Segment(Ring(modulus), 300_000, 0),)
    mask = zeros(layout)
    apply_masks(layout, mask, [bytes(32)])
    assert int(mask[0].max()) < modulus
    thirds = np.bincount((mask[0].astype(np.uint64) // (modulus // 3) % 3).astype(int))
    assert np.abs(thirds - 100_000).max() < 1500  # Six standard deviations.


def test_long_vectors_get_the_same_masks_on_threads():
    layout, keys = (Segment(Ring(2**64), 200_000, 0),), [os.urandom(32) for _ in range(6)]
    mask = zeros(layout)
    apply_masks(layout, mask, keys)
    assert mask[0].all()
    for key in keys:  # One key at a time is too little work for a second thread.
        apply_masks(layout, mask, subtract=[key])
    assert not mask[0].any()


@pytest.mark.parametrize("secret", [bytes(32), b"\xff" * 32, bytes(range(32))])
def test_any_threshold_of_shares_rebuilds_the_secret(secret):
    assert gmpy2.next_prime(2**256) == shamir.PRIME
    holders = [0, 3, 4, 900, 2**20]
    shares = dict(zip(holders, shamir.split(secret, 3, holders, os.urandom), strict=True))
    for chosen in itertools.combinations(holders, 3):
        assert shamir.combine({holder: shares[holder] for holder in chosen}) == secret
        at_zero = sum(
            int.from_bytes(shares[i]) * np.prod([Fraction(j + 1, j - i) for j in chosen if j != i])
            for i in chosen
        )
        inverse = pow(at_zero.denominator, -1, shamir.PRIME)
        assert at_zero.numerator * inverse % shamir.PRIME == int.from_bytes(secret)
    assert shamir.combine({0: shares[0], 3: shares[3]}) != secret


def test_a_box_is_bound_to_its_kind_context_and_direction():
    ann, bob = BoxSecretKey.generate(), BoxSecretKey.generate()
    sender = Box(0, ann, 1, bob.public, os.urandom)
    recipient = Box(1, bob, 0, ann.public, os.urandom)
    box = sender.seal(Label.SHARES, b"c" * 32, b"content")
    assert box != sender.seal(Label.SHARES, b"c" * 32, b"content")
    assert recipient.open(Label.SHARES, b"c" * 32, box) == b"content"
    for end, kind, context, reason in [
        (sender, Label.SHARES, b"c" * 32, "reflected"),
        (recipient, Label.CHANNEL, b"c" * 32, "another kind"),
        (recipient, Label.SHARES, b"d" * 32, "another context"),
    ]:
        with pytest.raises(sa.ProtocolError, match=reason):
            end.open(kind, context, box)


@pytest.mark.parametrize("raw", [b"short", b"\xff" * 32, (2**255 - 19).to_bytes(32, "little")])
def test_a_public_key_has_one_encoding(raw):
    with pytest.raises(sa.ProtocolError, match="malformed"):
        BoxPublicKey(raw)
