"""What the encoding of a scheme is given, and what it must offer."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from secure_agg_crypto.encoding.codec import Decoded, Encoded, RefusalBounds
from secure_agg_crypto.encoding.weights import Weights
from secure_agg_crypto.errors import Party
from secure_agg_crypto.privacy.accounting import Noise
from secure_agg_crypto.structure.tensors import Array
from secure_agg_crypto.vectors.draws import Randomness
from secure_agg_crypto.vectors.rings import Layout, Vector


@dataclass(frozen=True)
class Setting:
    """What a scheme's layout depends on, beside its own tensors."""

    clients: int
    weights: Weights
    values: int
    """How many numbers a client's whole value holds."""


class Part(typing.Protocol):
    """The encoding of some of a value's tensors, in segments of their own."""

    layout: Layout
    digest: bytes
    refusal_bounds: RefusalBounds
    noises: tuple[Noise, ...]
    most_clipped: int
    """The most that one client adds to the server's count of what was clipped."""

    @property
    def float_limits(self) -> Sequence[float]:
        """The greatest size of a float in each tensor, or 0 for integers."""

    def write(
        self,
        arrays: Sequence[Array],
        who: Party,
        randomness: Randomness,
        weight: float,
        findings: Encoded,
        out: Vector | None,
    ) -> None:
        """Fills its segments, a block at a time. What was clipped or wiped out goes in `findings`.

        It reads the arrays only as `blocks` does. With no `out` it only finds.
        """

    def decode(self, total: Vector, count: int, context: bytes, divisor: Fraction) -> Decoded:
        """The sum of `count` clients' values, over `divisor`."""
