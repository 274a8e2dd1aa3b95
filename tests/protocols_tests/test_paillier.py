import math
import os
import random

import gmpy2
import numpy as np
import pytest

import secure_agg as sa
from secure_agg_crypto.primitives import randomisers
from secure_agg_crypto.protocols.with_aggregator.paillier import _server_key
from secure_agg_crypto.protocols.with_aggregator.slots import Slots
from secure_agg_crypto.vectors.rings import Ring, Segment


class Textbook:
    """Paillier's scheme as first published, in Python integers."""

    def __init__(self, key):
        self.p, self.q = int(key._p), int(key._q)
        self.n = self.p * self.q
        self.order = math.lcm(self.p - 1, self.q - 1)

    def encrypt(self, plain, r):
        square = self.n**2
        return pow(self.n + 1, plain, square) * pow(r, self.n, square) % square

    def decrypt(self, cipher):
        def level(x):
            return (pow(int(x), self.order, self.n**2) - 1) // self.n

        return level(cipher) * pow(level(self.n + 1), -1, self.n) % self.n


@pytest.fixture
def key():
    return _server_key(2048)


def test_keys_have_the_form_that_the_randomisers_need(key):
    book = Textbook(key)
    assert book.n.bit_length() == 2048
    assert book.p % 4 == book.q % 4 == 3
    assert math.gcd(book.p - 1, book.q - 1) == 2


def test_each_implementation_decrypts_the_other(key):
    book, rng = Textbook(key), random.Random(0)
    plains = [0, 1, book.n - 1, rng.randrange(book.n)]
    ours = key.public.encrypt(plains)
    theirs = [book.encrypt(plain, rng.randrange(book.n)) for plain in plains]
    assert [book.decrypt(cipher) for cipher in ours] == key.decrypt(theirs) == plains
    assert key.decrypt(key.public.add(ours, theirs)) == [2 * plain % book.n for plain in plains]
    assert not set(ours) & set(key.public.encrypt(plains))


@pytest.mark.parametrize("exponent", [bytes(128), b"\xff" * 128, random.Random(1).randbytes(128)])
def test_the_table_gives_true_powers(key, exponent):
    n, base = key.public.n, key.public.base
    factor, shift = randomisers.power(n, base, exponent)
    assert factor * (1 + shift * n) % n**2 == pow(base, int.from_bytes(exponent, "little"), n**2)


def test_worker_processes_draw_distinct_valid_randomisers(key):
    ciphers = key.public.encrypt(range(1100))
    assert len({cipher % key.public.n for cipher in ciphers}) == 1100
    assert key.decrypt(ciphers[::100]) == list(range(0, 1100, 100))


def test_worker_processes_use_the_callers_exponents(key):
    n, base = key.public.n, key.public.base
    drawn = randomisers.draw(n, base, 520, random.Random(2).randbytes, cores=2)
    rng = random.Random(2)
    exponents = [int.from_bytes(rng.randbytes(128), "little") for _ in drawn]
    for (factor, shift), exponent in list(zip(drawn, exponents, strict=True))[::37]:
        assert factor * (1 + shift * n) % n**2 == pow(base, exponent, n**2)


def test_118_slots_hold_16_bit_values_from_1024_clients():
    def ciphertexts(length):
        return Slots((Segment(Ring(2**26), length, 65535),), 1024, 3072).count

    assert (ciphertexts(118), ciphertexts(119)) == (1, 2)


@pytest.mark.parametrize("bits", [512, 2032, 2049, 2**14, 3072.0])
def test_a_bad_key_length_is_refused(bits):
    with pytest.raises(sa.InputError, match="key_bits"):
        sa.Paillier(key_bits=bits)


def test_the_default_key_has_3072_bits_and_is_reused():
    seen = []
    for _ in range(2):
        assert sa.secure_sum([1, 2, 3], protocol="paillier", observer=seen.append).value == 6
    keys = {
        t.message.header[-3 * 384 :] for t in seen if t.phase == "open" and t.sender == "server"
    }
    assert [int.from_bytes(key[:384]).bit_length() for key in keys] == [3072]


def test_a_modular_sum_hides_its_carries_from_the_server(key):
    def decrypted():
        seen = []
        result = sa.secure_sum(
            [6, 6, 6], modulus=7, protocol=sa.Paillier(2048), observer=seen.append
        )
        assert result.value == 4
        return key.decrypt([gmpy2.mpz.from_bytes(bytes(seen[-1].message.payload))])[0]

    first, second = decrypted(), decrypted()
    assert first % 7 == second % 7 == 4
    assert first != second
    assert max(first, second) > 2**50


def test_vectors_of_several_ciphertexts_are_exact():
    values = np.frombuffer(os.urandom(3 * 500 * 2), np.int16).reshape(3, 500)
    total = sa.secure_sum(values, protocol=sa.Paillier(2048)).value
    assert total.tolist() == [sum(column) for column in zip(*values.tolist(), strict=True)]
