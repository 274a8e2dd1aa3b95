"""The Ray backend's settings."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import Backend, Hosts
from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.plan import RoundPlan
from secure_agg_crypto.rounds.steps import Workload

if TYPE_CHECKING:
    from secure_agg._ray.pool import Pool

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Ray(Backend):
    """Runs shards of the simulated clients in Ray actors. The server stays in this process.

    Args:
        address: A cluster to join. By default, the Ray that is running here, or a new local one.
        workers: The number of actors. By default, one for each of Ray's CPUs.

    Raises:
        InputError: `workers` is not a whole number from 1 to 10,000.

    Example:
        Give it as `backend=` to `secure_sum`, `secure_mean` or `context`. Ray starts on first use.

        >>> sa.Ray(workers=4)
        Ray(address=None, workers=4)

    It needs the `ray` extra. `RAY_ADDRESS` counts as an address. A new local Ray listens on
    loopback, with no dashboard or usage statistics. Actors are kept between rounds. A lost actor's
    clients are dropouts, so pairwise masking needs enough workers to lose one.

    Warning: Ray pickles your loaders and data, so use only a cluster that you trust.
    """

    address: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            check_integer("workers", self.workers, least=1, most=10_000)

    def start(self, plan: RoundPlan, workload: Workload, grid: ChannelGrid) -> Hosts:
        """Returns the actors that host one round's clients. The simulation calls this.

        Args:
            plan: What the round's parties agree on.
            workload: What the clients compute and send.
            grid: The channels between the parties.

        Raises:
            InputError: Ray is not installed, or the grid has a roster's keys.
        """
        if grid.pinned:
            raise InputError("secret keys never leave their owner, so Ray cannot use a roster's")
        pool = self._pool()
        from secure_agg._ray.hosts import RayHosts

        return RayHosts(pool, self.workers, plan, workload, grid)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Returns the result of a function that runs where the clients do.

        Args:
            function: Such as one that loads a client's data. Ray pickles it.
            *arguments: What to call it with.

        Raises:
            InputError: Ray is not installed.
        """
        return self._pool().call(function, *arguments)

    def _pool(self) -> "Pool":
        try:
            from secure_agg._ray.pool import connect
        except ModuleNotFoundError as error:
            if error.name != "ray":
                raise
            raise InputError('this backend needs Ray: pip install ".[ray]" in a clone') from None
        return connect(self.address)
