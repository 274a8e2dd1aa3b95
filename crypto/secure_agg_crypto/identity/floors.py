"""What a roster's members insist on."""

import dataclasses

from secure_agg_crypto.checks import check_fraction, check_integer
from secure_agg_crypto.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Floors:
    """The least protection that members accept, whatever the server proposes."""

    min_clients: int = 3
    threshold: int = 2
    max_corrupt: float = 0.2
    max_dropout: float = 1 / 3
    active: bool | None = None
    """Whether pairwise masking must resist a lying server. None: for up to 100 clients."""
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
