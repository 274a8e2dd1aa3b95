"""Paillier's cryptosystem with `g = N + 1` and Damgård-Jurik-Nielsen randomisers.

Neither GMP's arithmetic nor the randomisers' table look-ups run in constant time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import gmpy2

from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.primitives import randomisers
from secure_agg_crypto.primitives.keys import Secret
from secure_agg_crypto.primitives.randomness import Random, random_bits, system_random

MIN_BITS = 2048
MAX_BITS = 8192


@dataclass(frozen=True)
class PaillierPublicKey:
    """The modulus `n`, and the `n`-th residue `base` whose powers randomise ciphertexts."""

    n: int
    base: int

    @classmethod
    def from_bytes(cls, raw: bytes, bits: int) -> "PaillierPublicKey":
        size = bits // 8
        key = cls(gmpy2.mpz.from_bytes(raw[:size]), gmpy2.mpz.from_bytes(raw[size:]))
        if len(raw) != 3 * size or key.n.bit_length() != bits or bits < MIN_BITS or key.n % 2 == 0:
            raise ProtocolError(f"expected a Paillier key of {max(bits, MIN_BITS)} bits")
        if key.read(raw[size:])[0] ** 2 % key.n == 1:
            raise ProtocolError("the Paillier key's randomiser hides nothing")
        return key

    def to_bytes(self) -> bytes:
        return self.n.to_bytes(self.ciphertext_bytes // 2) + self.write([self.base])

    @property
    def ciphertext_bytes(self) -> int:
        return self.n.bit_length() // 4

    def encrypt(
        self, plaintexts: Sequence[int], random: Random = system_random, cores: int = 1
    ) -> list[int]:
        n, square = self.n, self.n**2
        noise = randomisers.draw(n, self.base, len(plaintexts), random, cores)
        return [
            factor * (1 + (plain + shift) % n * n) % square
            for plain, (factor, shift) in zip(plaintexts, noise, strict=True)
        ]

    def add(self, left: Sequence[int], right: Sequence[int]) -> list[int]:
        square = self.n**2
        return [a * b % square for a, b in zip(left, right, strict=True)]

    def write(self, ciphertexts: Sequence[int]) -> bytes:
        return b"".join(number.to_bytes(self.ciphertext_bytes) for number in ciphertexts)

    def read(self, raw: bytes) -> list[int]:
        """Parses ciphertexts, and checks that each is in range and coprime to `n`."""
        size, square = self.ciphertext_bytes, self.n**2
        numbers = [gmpy2.mpz.from_bytes(raw[i : i + size]) for i in range(0, len(raw), size)]
        if not all(0 < number < square for number in numbers):
            raise ProtocolError("a Paillier ciphertext is out of range")
        if any(gmpy2.gcd(number, self.n) != 1 for number in numbers):
            raise ProtocolError("a Paillier ciphertext is not coprime to the modulus")
        return numbers


class PaillierSecretKey(Secret):
    def __init__(self, p: int, q: int, random: Random) -> None:
        self._p, self._q = gmpy2.mpz(p), gmpy2.mpz(q)
        n = self._p * self._q
        while (x := random_bits(n.bit_length(), random)) >= n or gmpy2.gcd(x, n) != 1:
            pass
        self.public = PaillierPublicKey(n, gmpy2.powmod(-x * x % n, n, n * n))
        self._inverses = gmpy2.invert(q, p), gmpy2.invert(p, q)

    @classmethod
    def generate(cls, bits: int, random: Random = system_random) -> "PaillierSecretKey":
        p = _prime(bits // 2, random)
        return cls(p, _prime(bits // 2, random, p), random)

    def decrypt(self, ciphertexts: Sequence[int]) -> list[int]:
        """Releases the interpreter lock, so threads can share the work."""
        p, q = self._p, self._q
        q_inverse, p_inverse = self._inverses
        plaintexts = []
        for ciphertext in ciphertexts:
            with gmpy2.context(allow_release_gil=True):
                powers = [gmpy2.powmod(ciphertext, r - 1, r * r) for r in (p, q)]
            # Modulo p**2, c**(p-1) is 1 - m*q*p; likewise for q.
            modulo_p = -(powers[0] // p) * q_inverse % p
            modulo_q = -(powers[1] // q) * p_inverse % q
            plaintexts.append(modulo_q + (modulo_p - modulo_q) * q_inverse % p * q)
        return plaintexts


def _prime(bits: int, random: Random, partner: int = 3) -> int:
    """A prime that is 3 modulo 4, with gcd(prime - 1, partner - 1) = 2 and both top bits set."""
    while True:
        candidate = random_bits(bits, random) | 3 << (bits - 2) | 3
        if gmpy2.gcd(candidate - 1, partner - 1) == 2 and gmpy2.is_prime(candidate, 40):
            return candidate
