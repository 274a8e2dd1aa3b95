"""The keyed hash by which a member's record recognises an input that it has sent before."""

import hmac
from collections.abc import Iterator, Sequence

import numpy as np
from cryptography.hazmat.primitives.poly1305 import Poly1305

from secure_agg_crypto.structure import blocks
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.terms.terms import Terms

HASH_PREFIX = "v2-"
"""It sorts after all hashes of release 0.2, which are bare hexadecimal."""


def keyed_hash(key: bytes, arrays: Sequence[Array]) -> str:
    """HMAC of a universal hash, which is four times as fast as HMAC of the arrays themselves.

    Poly1305's key may be used again because its tag goes nowhere but into the HMAC.
    """
    universal = Poly1305(hmac.digest(key, b"universal key", "sha256"))
    for part in _parts(arrays):
        universal.update(part)
    return HASH_PREFIX + hmac.digest(key, b"tag" + universal.finalize(), "sha256").hex()[:32]


def released_hash(key: bytes, arrays: Sequence[Array]) -> str:
    """What release 0.2 put in a record."""
    hashed = hmac.new(key, digestmod="sha256")
    for part in _parts(arrays):
        hashed.update(part)
    return hashed.hexdigest()[:32]


def as_released(terms: Terms, arrays: Sequence[Array]) -> Sequence[Array]:
    """An input as release 0.2 held it, which under some terms took each long list apart."""
    if not (terms.like.has_lists and (terms.l2_bound or terms.updates)):
        return arrays
    leaves = terms.like.leaves  # Under these terms each list has one dtype. A weight may follow.
    apart: list[Array] = []
    for leaf, array in zip(leaves, arrays, strict=False):
        apart += [array] if leaf.each_shape == leaf.shape else map(np.asarray, array.flat)
    return [*apart, *arrays[len(leaves) :]]


def _parts(arrays: Sequence[Array]) -> Iterator[bytes | memoryview]:
    for array in arrays:
        yield f"{array.dtype.name}{array.shape}".encode()
        for block in blocks.of([array]):
            yield np.ascontiguousarray(block).view(np.uint8).data
