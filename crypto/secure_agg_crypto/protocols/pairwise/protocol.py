"""The settings of pairwise masking, and what members accept of them."""

import dataclasses
import warnings
from typing import Any, ClassVar, Literal, Self

from secure_agg_crypto.checks import check_fraction, check_integer
from secure_agg_crypto.errors import InputError, ProtocolError
from secure_agg_crypto.identity.floors import Floors
from secure_agg_crypto.identity.key_store import Keyring
from secure_agg_crypto.protocols.context import Context
from secure_agg_crypto.protocols.interface import Load, Protocol, added_settings
from secure_agg_crypto.protocols.pairwise.agreement import Agreement
from secure_agg_crypto.protocols.pairwise.client import PairwiseClient
from secure_agg_crypto.protocols.pairwise.graph import graph_for
from secure_agg_crypto.protocols.pairwise.parameters import (
    MAX_NEIGHBOURS,
    Allowance,
    least_neighbours,
)
from secure_agg_crypto.protocols.pairwise.server import PairwiseServer

_USUAL_DROPOUT = 1 / 3
_ALWAYS_COMPLETE = 32
_ACTIVE_BY_DEFAULT = 100


@dataclasses.dataclass(frozen=True)
class Pairwise(Protocol):
    """Pairwise masking: one server, four exchanges, and a bounded share of dropouts.

    >>> protocol = sa.Pairwise(min_clients=4)
    >>> sa.secure_sum([1] * 6, protocol=protocol, dropouts={0: "before_upload"}).value.item()
    5

    Args:
        max_dropout: The share of clients that may leave.
        max_corrupt: The share of clients that may collude with the server.
        neighbours: How many others each client masks with. By default a rule chooses.
            Warning: a value below the rule's gives up its guarantee.
        threshold: How many shares rebuild a secret. The same warning applies.
        min_clients: The fewest inputs that a released sum may hold.
        active: Resist a server that lies, with signed keys and a fifth exchange. By default on
            between machines for up to 100 clients, and otherwise off.

    Raises:
        InputError: A setting is out of range.

    Up to 32 clients are all neighbours, with a threshold above half the cohort where `max_dropout`
    permits. Larger cohorts get a sparse graph with the fewest neighbours for which privacy fails
    with a chance under 2**-40, and a round within the allowance under 2**-20. Past `max_dropout`, a
    sparse round raises `TooFewClientsError`.

    Where all are neighbours, an open `threshold` is at least two more than the clients that
    `max_corrupt` allows for, so that a sum holds two honest inputs. A cohort too small for that is
    an error. If that rule, the active mode or a roster allows fewer dropouts than a `max_dropout`
    that you gave, a `RuntimeWarning` says how many: of five clients with both shares at 0.4, only
    one may drop.
    """

    name: ClassVar[str] = "pairwise"
    max_dropout: float = _USUAL_DROPOUT
    max_corrupt: float = 0.2
    neighbours: int | None = None
    threshold: int | None = None
    min_clients: int = 3
    active: bool | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("max_dropout", "max_corrupt"):
            object.__setattr__(self, name, check_fraction(name, getattr(self, name)))
        if self.max_dropout + self.max_corrupt >= 1:
            raise InputError("max_dropout and max_corrupt must add up to less than 1")
        for name, least in (("neighbours", 1), ("threshold", 2)):
            if getattr(self, name) is not None:
                object.__setattr__(
                    self, name, check_integer(name, getattr(self, name), least=least)
                )
        if self.active is not None and not isinstance(self.active, bool):
            raise InputError("active must be True, False or None")

    @property
    def uses_identities(self) -> bool:
        return bool(self.active)

    @property
    def needs_roster(self) -> bool:
        return bool(self.active)

    @property
    def floor_enforcer(self) -> Literal["server", "clients"]:
        """Outside the active mode a client takes the server's word for who survived."""
        return "clients" if self.active else "server"

    def clients_needed(self, clients: int) -> int:
        k, t = self._settled()
        return max(self._least_uploads(clients, complete=k == clients - 1), t)

    def _least_uploads(self, clients: int, *, complete: bool) -> int:
        """A sparse graph is sized for the allowance, and no more."""
        if complete:
            return self.min_clients
        allowance = Allowance.of(clients, self.max_corrupt, self.max_dropout)
        return max(self.min_clients, clients - allowance.dropped, allowance.corrupt + 2)

    def enforcing_floor(self, clients: int, floors: Floors) -> Self:
        undecided = floors.active is None and self.active is None
        if undecided and clients <= MAX_NEIGHBOURS and not (self.neighbours or self.threshold):
            return dataclasses.replace(self, active=True)
        return self

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "max_dropout": self.max_dropout,
            "max_corrupt": self.max_corrupt,
            "neighbours": self.neighbours,
            "threshold": self.threshold,
            "min_clients": self.min_clients,
            "active": self.active,
        } | added_settings(self, Pairwise)

    def settle(self, clients: int, floors: Floors | None = None) -> Self:
        settled = super().settle(clients, floors)
        if floors:
            corrupt = max(self.max_corrupt, floors.max_corrupt)
            dropout = self.max_dropout if self.max_dropout + corrupt < 1 else (1 - corrupt) / 2
            settled = dataclasses.replace(settled, max_corrupt=corrupt, max_dropout=dropout)
        active = self.active
        if active is None:
            active = floors is not None and _demands_active(clients, floors)
        allowance = Allowance.of(clients, settled.max_corrupt, settled.max_dropout)
        # Members judge a sparse graph by the roster's share of dropouts, not by a reduced one.
        k = self._choose_neighbours(allowance, active, settled.max_dropout == self.max_dropout)
        t = self.threshold or max(
            _threshold(allowance, k, active), floors.threshold if floors else 2
        )
        if self.threshold is None and allowance.corrupt + 2 > clients:
            raise InputError(
                f"max_corrupt allows for {allowance.corrupt} of {clients} clients, which leaves no "
                "two honest inputs to hide each other; lower it, or add clients"
            )
        if t > k + 1:
            raise InputError(f"threshold {t} exceeds the {k + 1} holders of each client's shares")
        if active and t < allowance.active_threshold:
            raise InputError(f"the active mode needs a threshold of {allowance.active_threshold}")
        if self.threshold is None and k == clients - 1:
            cause = "the active mode" if active else "max_corrupt"
            from_floor = t > _threshold(allowance, k, active)
            self._warn_of_dropouts(clients, t, "the roster" if from_floor else cause)
        return dataclasses.replace(settled, neighbours=k, threshold=t, active=active)

    def withstanding(self, clients: int, max_corrupt: float) -> Self:
        # With one honest client left, the sum itself shows that client's upload.
        share = min(max_corrupt, max(clients - 2, 0) / max(clients, 1))
        corrupt = Allowance.of(clients, share, 0).corrupt
        complete = (self.neighbours or clients) >= clients - 1
        if complete and self.threshold is not None and self.threshold <= corrupt:
            raise InputError(
                f"the privacy's max_corrupt allows for {corrupt} of {clients} clients, who could "
                f"unmask an input at a threshold of {self.threshold}; raise it, or leave it unset"
            )
        if corrupt <= Allowance.of(clients, self.max_corrupt, 0).corrupt:
            return self
        if self.max_dropout + share < 1:
            return dataclasses.replace(self, max_corrupt=share)
        # Members judge a sparse graph by the roster's share of dropouts, not by a reduced one.
        dropout = min(max(clients - self.min_clients, 0) / clients, (1 - share) / 2)
        neighbours = self.neighbours or clients - 1
        return dataclasses.replace(
            self, max_corrupt=share, max_dropout=dropout, neighbours=neighbours
        )

    def _warn_of_dropouts(self, clients: int, t: int, cause: str) -> None:
        wanted = Allowance.of(clients, 0, self.max_dropout).dropped
        # By identity, so that a caller's own 1 / 3 counts as explicit.
        if self.max_dropout is not _USUAL_DROPOUT and clients - t < wanted:
            warnings.warn(
                f"max_dropout={self.max_dropout:g} allows for {wanted} of {clients} clients to "
                f"drop, but {cause} needs a threshold of {t}, which tolerates {clients - t}",
                RuntimeWarning,
                stacklevel=3,
            )

    def _choose_neighbours(self, allowance: Allowance, active: bool, may_be_sparse: bool) -> int:
        everyone = allowance.clients - 1
        k = min(self.neighbours or everyone, everyone)
        if (
            may_be_sparse
            and not (self.neighbours or self.threshold or active)
            and allowance.clients > _ALWAYS_COMPLETE
        ):
            k = least_neighbours(allowance) or everyone
        if k > MAX_NEIGHBOURS:
            raise InputError(
                f"these settings need more than {MAX_NEIGHBOURS} neighbours; lower max_dropout or "
                "max_corrupt, or use the two-server protocol"
            )
        if k < everyone and active:
            raise InputError("the active mode needs the complete graph; leave neighbours unset")
        if k < everyone and k % 2:
            raise InputError(f"neighbours must be even, or {everyone} for the complete graph")
        return k

    def check_floors(self, clients: int, floors: Floors) -> None:
        super().check_floors(clients, floors)
        k, t = self._settled()
        allowance = Allowance.of(clients, floors.max_corrupt, floors.max_dropout)
        if _demands_active(clients, floors) and not self.active:
            raise ProtocolError("the roster's floors demand the active mode")
        if k < clients - 1 and not allowance.stays_connected(k):
            raise ProtocolError(f"{k} neighbours are too few for the roster's floors")
        least = allowance.private_threshold(k) if k < clients - 1 else allowance.complete_threshold
        least = max(least, floors.threshold, allowance.active_threshold if self.active else 0)
        if t < least:
            raise ProtocolError(f"the threshold is {t}, below the floor of {least}")

    def client(self, context: Context, keys: Keyring, load: Load) -> PairwiseClient:
        return PairwiseClient(self._agreement(context), keys, load)

    def server(self, context: Context, keys: Keyring) -> PairwiseServer:
        agreement = self._agreement(context)
        least = self._least_uploads(context.clients, complete=agreement.graph.complete)
        return PairwiseServer(agreement, keys, least)

    def _settled(self) -> tuple[int, int]:
        if self.neighbours is None or self.threshold is None:
            raise InputError("call settle() first, to fix the neighbours and the threshold")
        return self.neighbours, self.threshold

    def _agreement(self, context: Context) -> Agreement:
        k, t = self._settled()
        graph = graph_for(context.digest, context.clients, k)
        return Agreement(context, graph, t, self.min_clients, bool(self.active))


def _demands_active(clients: int, floors: Floors) -> bool:
    return clients <= _ACTIVE_BY_DEFAULT if floors.active is None else floors.active


def _threshold(allowance: Allowance, k: int, active: bool) -> int:
    if active:
        return allowance.active_threshold
    if k == allowance.clients - 1:
        return max(allowance.complete_threshold, allowance.corrupt + 2)  # Two honest inputs.
    return max(allowance.private_threshold(k), 2) if allowance.suffices(k) else k // 2 + 1
