"""The five variants of Prio3 (the draft's "Variants"): each is a circuit and a number."""

from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.prio3 import circuits
from secure_agg_crypto.prio3.field import FIELD64
from secure_agg_crypto.prio3.vdaf import Vdaf

MAX_LENGTH = 2**24
"""Of an encoded measurement, and of a chunk."""


class _Scalar(Vdaf[int]):
    def _decode(self, totals: list[int]) -> int:
        return totals[0]


class _Vector(Vdaf[list[int]]):
    def _decode(self, totals: list[int]) -> list[int]:
        return totals


class Prio3Count(_Scalar):
    """Counts the measurements that are 1. Each is 0 or 1.

    >>> import os
    >>> from secure_agg import prio3
    >>> vdaf = prio3.Prio3Count(shares=2)
    >>> public, shares = vdaf.shard(b"poll", 1, os.urandom(16), os.urandom(vdaf.RAND_SIZE))
    >>> [len(share) for share in shares]
    [48, 32]

    Args:
        shares: The number of aggregators, from 2 to 255.
    """

    ID = 1

    def __init__(self, shares: int) -> None:
        super().__init__(shares, circuits.Count())


class Prio3Sum(_Scalar):
    """Adds whole numbers from 0 to `max_measurement`.

    >>> from secure_agg import prio3
    >>> vdaf = prio3.Prio3Sum(shares=2, max_measurement=120)
    >>> vdaf.shard(b"ages", 121, bytes(16), bytes(vdaf.RAND_SIZE))
    Traceback (most recent call last):
    secure_agg_crypto.errors.InputError: the measurement must be a whole number from 0 to 120

    Args:
        shares: The number of aggregators, from 2 to 255.
        max_measurement: The largest valid measurement. The sum must stay below 2**64 - 2**32 + 1.
    """

    ID = 2

    def __init__(self, shares: int, max_measurement: int) -> None:
        most = FIELD64.modulus - 1
        largest = check_integer("max_measurement", max_measurement, least=1, most=most)
        super().__init__(shares, circuits.Sum(largest))


class Prio3SumVec(_Vector):
    """Adds vectors of whole numbers from 0 to `max_measurement`.

    >>> import os
    >>> from secure_agg import prio3
    >>> vdaf = prio3.Prio3SumVec(shares=2, length=3, max_measurement=255)
    >>> _, shares = vdaf.shard(b"beds", [7, 0, 255], os.urandom(16), os.urandom(vdaf.RAND_SIZE))
    >>> [len(share) for share in shares]
    [784, 64]

    Args:
        shares: The number of aggregators, from 2 to 255.
        length: The values in a vector. They may have 2**24 bits in all.
        max_measurement: The largest valid value, below 2**64.
        chunk_length: The bits that one gadget call checks. All parties need the same. By default,
            the one with the shortest proof.
    """

    ID = 3

    def __init__(
        self, shares: int, length: int, max_measurement: int, chunk_length: int | None = None
    ) -> None:
        largest = check_integer("max_measurement", max_measurement, least=1, most=2**64 - 1)
        length = check_integer("length", length, least=1, most=MAX_LENGTH // largest.bit_length())
        chunk = _chunk(chunk_length, length * largest.bit_length())
        super().__init__(shares, circuits.SumVec(length, largest, chunk))


class Prio3Histogram(_Vector):
    """Counts the measurements in each bucket. Each is a bucket's index.

    >>> import os
    >>> from secure_agg import prio3
    >>> vdaf, key = prio3.Prio3Histogram(shares=2, length=3), os.urandom(32)
    >>> outputs = []
    >>> for vote in (2, 0, 2):
    ...     nonce, rand = os.urandom(vdaf.NONCE_SIZE), os.urandom(vdaf.RAND_SIZE)
    ...     public, shares = vdaf.shard(b"poll", vote, nonce, rand)
    ...     started = [vdaf.verify_init(key, b"poll", i, nonce, public, shares[i]) for i in (0, 1)]
    ...     message = vdaf.verifier_shares_to_message(b"poll", [share for _, share in started])
    ...     outputs.append([vdaf.verify_next(b"poll", state, message) for state, _ in started])
    >>> vdaf.unshard([vdaf.aggregate(own) for own in zip(*outputs)], 3)
    [1, 0, 2]

    Args:
        shares: The number of aggregators, from 2 to 255.
        length: The number of buckets, up to 2**24.
        chunk_length: As for `Prio3SumVec`.
    """

    ID = 4

    def __init__(self, shares: int, length: int, chunk_length: int | None = None) -> None:
        length = check_integer("length", length, least=1, most=MAX_LENGTH)
        super().__init__(shares, circuits.Histogram(length, _chunk(chunk_length, length)))


class Prio3MultihotCountVec(_Vector):
    """Adds vectors of zeros and ones, each with at most `max_weight` ones.

    >>> from secure_agg import prio3
    >>> vdaf = prio3.Prio3MultihotCountVec(shares=2, length=3, max_weight=2)
    >>> vdaf.shard(b"survey", [True, True, True], bytes(16), bytes(vdaf.RAND_SIZE))
    Traceback (most recent call last):
    secure_agg_crypto.errors.InputError: the measurement has more ones than max_weight, 2

    Args:
        shares: The number of aggregators, from 2 to 255.
        length: The values in a vector, up to 2**24.
        max_weight: The most ones, from 1 to `length`.
        chunk_length: As for `Prio3SumVec`.
    """

    ID = 5

    def __init__(
        self, shares: int, length: int, max_weight: int, chunk_length: int | None = None
    ) -> None:
        length = check_integer("length", length, least=1, most=MAX_LENGTH)
        weight = check_integer("max_weight", max_weight, least=1, most=length)
        chunk = _chunk(chunk_length, length + weight.bit_length())
        super().__init__(shares, circuits.MultihotCountVec(length, weight, chunk))


def _chunk(given: int | None, meas_len: int) -> int:
    """A wire holds a seed and the calls, padded to a power of two, so 2**k - 1 calls waste none.

    The choice is part of the prio3 protocol's bytes, and so must not change.
    """
    if given is not None:
        return check_integer("chunk_length", given, least=1, most=MAX_LENGTH)
    chunks = {wire: -(-meas_len // (wire - 1)) for wire in (2 << k for k in range(15))}
    return chunks[min(chunks, key=lambda wire: wire + chunks[wire])]
