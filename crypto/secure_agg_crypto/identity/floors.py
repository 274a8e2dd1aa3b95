"""What a roster's members insist on."""

import dataclasses

from secure_agg_crypto.checks import check_fraction, check_integer
from secure_agg_crypto.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Floors:
    """The least protection that members accept, whatever the server proposes.

    Args:
        min_clients: The fewest inputs that a sum may have. At least 2.
        threshold: The lowest threshold of pairwise masking. At least 2.
        max_corrupt: The share of colluding clients that pairwise masking must withstand.
        max_dropout: The share of dropouts that it must withstand.
        active: Whether it must resist a lying server. None: for up to 100 clients.
        protocols: The names of the protocols that members accept.

    Raises:
        InputError: A floor has the wrong type, or is out of range.

    Example:
        >>> from secure_agg.protocols import Floors
        >>> floors = Floors(min_clients=5, protocols=["pairwise"])
        >>> floors.min_clients, floors.protocols
        (5, ('pairwise',))
    """

    min_clients: int = 3
    threshold: int = 2
    max_corrupt: float = 0.2
    max_dropout: float = 1 / 3
    active: bool | None = None
    protocols: tuple[str, ...] = ("pairwise", "two-server", "paillier")

    def __post_init__(self) -> None:
        check_integer("min_clients", self.min_clients, least=2)
        check_integer("threshold", self.threshold, least=2)
        check_fraction("max_corrupt", self.max_corrupt)
        check_fraction("max_dropout", self.max_dropout)
        if self.active is not None and not isinstance(self.active, bool):
            raise InputError("active must be true or false")
        names: object = self.protocols
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise InputError("protocols must be a list of names")
        object.__setattr__(self, "protocols", tuple(names))
