"""Packs many values into each Paillier plaintext, with room for the whole cohort's sum.

A slot holds an integer sum. Where that can pass the ring's modulus, its carries would tell the
server more than the modular sum, so the slot also has room for a random multiple of the modulus.
"""

from collections.abc import Iterator, Sequence

import gmpy2

from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.primitives.randomness import Random, random_bits
from secure_agg_crypto.vectors.rings import Layout, Segment, Vector

_HIDING_BITS = 64


class Slots:
    def __init__(self, layout: Layout, clients: int, key_bits: int) -> None:
        self._layout = layout
        self._clients = clients
        self._plaintext_bits = key_bits - 1
        self.count = sum(-(-segment.length // self._measure(segment)[1]) for segment in layout)

    def pack(self, vector: Vector) -> list[int]:
        plaintexts = []
        for index, segment, span, bits, _ in self._plaintexts():
            numbers = segment.ring.to_ints(vector[index][span])
            if max(numbers) > segment.largest:
                raise InputError("a value exceeds its segment's bound, and would spill over")
            plaintexts.append(gmpy2.pack(numbers, bits))
        return plaintexts

    def unpack(self, plaintexts: Sequence[int], vector: Vector) -> None:
        for place, plaintext in zip(self._plaintexts(), plaintexts, strict=True):
            index, segment, span, bits, _ = place
            count = span.stop - span.start
            if plaintext >> count * bits:
                raise ProtocolError("the decrypted sum overflows its slots")
            numbers = gmpy2.unpack(plaintext, bits)
            vector[index][span] = segment.ring.from_ints(numbers + [0] * (count - len(numbers)))

    def blinding(self, random: Random) -> dict[int, int]:
        """By position, fresh plaintexts that hide the carries of modular sums."""
        blinds = {}
        for position, (_, segment, span, bits, hiding) in enumerate(self._plaintexts()):
            if hiding:
                multiples = [random_bits(hiding, random) for _ in range(span.start, span.stop)]
                blinds[position] = gmpy2.pack(multiples, bits) * segment.ring.modulus
        return blinds

    def _measure(self, segment: Segment) -> tuple[int, int, int]:
        """The bits of a slot, the slots in a plaintext, and the bits of the hiding multiple."""
        most, modulus = self._clients * segment.largest, segment.ring.modulus
        hiding = self._clients.bit_length() + _HIDING_BITS if most >= modulus else 0
        bits = max((most + (2**hiding - 1) * modulus).bit_length(), 1)
        return bits, self._plaintext_bits // bits, hiding

    def _plaintexts(self) -> Iterator[tuple[int, Segment, slice, int, int]]:
        for index, segment in enumerate(self._layout):
            bits, slots, hiding = self._measure(segment)
            for start in range(0, segment.length, slots):
                yield index, segment, slice(start, min(start + slots, segment.length)), bits, hiding
