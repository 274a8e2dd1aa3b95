"""The randomness of an encoding, which is passed in."""

from dataclasses import dataclass

from secure_agg_crypto.primitives.randomness import Random, system_random
from secure_agg_crypto.vectors.masks import apply_masks
from secure_agg_crypto.vectors.rings import Lanes, Ring, Segment

_WORDS = Ring(2**32)


@dataclass(frozen=True, repr=False)
class Randomness:
    shared: bytes = b""
    """The context hash: public, the same for all parties, and new in each round."""
    secret: Random = system_random

    def key(self) -> bytes:
        """A fresh secret key for `words`."""
        return self.secret(32)


def words(key: bytes, count: int) -> Lanes:
    """Uniform 32-bit words: the mask that AES-256 gives under this key."""
    drawn = _WORDS.zeros(count)
    apply_masks((Segment(_WORDS, count, 2**32 - 1),), [drawn], [key])
    return drawn
