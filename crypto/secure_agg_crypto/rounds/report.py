"""What a round tells its caller: the result at the end, and each message as it passes."""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any

from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.encoding.codec import Decoded
from secure_agg_crypto.parties import SERVER, ClientId, placement_of
from secure_agg_crypto.privacy.accounting import Noise, epsilon_of
from secure_agg_crypto.protocols.envelopes import Message
from secure_agg_crypto.rounds import accuracy
from secure_agg_crypto.structure.labelling import HasLabels, Labelled
from secure_agg_crypto.vectors import packing
from secure_agg_crypto.vectors.rings import Layout


@dataclass(frozen=True)
class Phase:
    """What the parties of one role spent on one phase, all added up."""

    name: str
    role: str
    seconds: float
    sent_bytes: int


@dataclass(frozen=True)
class Report:
    """Who is in a round's result, how exact it is, and what it cost.

    Attributes:
        included: The clients that are in every aggregate of the result.
        dropped: All the others.
        reasons: Why a client was dropped, where that is known.
        stages: The clients in each aggregation that depends on an earlier one.
        protocol_runs: How many secure sums were run.
        upload_bytes: The most that any one client sent.
        seconds: How long the round took.
        error_bound: No float that a secure sum or mean gave is further than this from the exact
            one, which is of the clipped values. With `l2_bound` the bound fails in about one round
            of 2**30. Under privacy it is infinite, since noise has no bound.
        clipped: How many floats were clipped, where the round counts them.
        phases: The seconds and bytes that each role spent on each phase.
        error_bounds: Each tensor's own error bound, by its path.
        noise_std: The standard deviation of the noise in each number of the result, under privacy.
            Where tensors differ, it is the largest.
        total_weight: The included clients' weights together, in a round with one weighted mean.
        noise_stds: Each noised tensor's own `noise_std`, by its path.

    Example:
        >>> report = sa.secure_sum([1, 2, 3, 4], max_input=10, dropouts={3: "before_upload"}).report
        >>> report.included, report.dropped
        ((0, 1, 2), (3,))

    Clients are indices, or roster names between machines. Those outside a sampled cohort are
    neither included nor dropped.

    A path is like `"value['w']"`. In a computation it starts with the intrinsic's name, and a
    repeated one ends in `(2)`, `(3)` and so on.

    `clipped` also counts each client that `l2_bound` scaled down. Under privacy it is 0.

    Each of `phases` has a `name`, `role`, `seconds` and `sent_bytes`, added over the role's
    parties. Between machines, a member's seconds are the server's wait for it.
    """

    included: tuple[ClientId, ...]
    dropped: tuple[ClientId, ...]
    reasons: Mapping[ClientId, str]
    stages: tuple[tuple[ClientId, ...], ...]
    protocol_runs: int
    upload_bytes: int
    seconds: float
    error_bound: float
    clipped: int
    phases: tuple[Phase, ...]
    error_bounds: Mapping[str, float] = field(default_factory=dict)
    noise_std: float = 0.0
    total_weight: float | None = None
    _noises: tuple[Noise, ...] = field(default=(), repr=False)
    """What `epsilon_after` accounts for. Empty if anything was released without noise."""
    noise_stds: Mapping[str, float] = field(default_factory=dict)

    def epsilon_after(self, rounds: int) -> float:
        """The privacy loss of so many rounds like this one, at the terms' delta.

        Args:
            rounds: How many rounds.

        Returns:
            Their epsilon together. It is infinite if anything was released without noise.

        Raises:
            InputError: `rounds` is not a whole number, or is negative.
        """
        rounds = check_integer("rounds", rounds, least=0, most=2**63)
        if not self._noises:
            return math.inf
        delta = min(noise.delta for noise in self._noises)
        return epsilon_of([(noise, rounds) for noise in self._noises], delta)


def describe_partial(report: Report) -> str:
    absent = ", ".join(map(str, report.dropped[:10])) + " and more" * (len(report.dropped) > 10)
    return (
        f"the result is partial: it holds {len(report.included)} of "
        f"{len(report.included) + len(report.dropped)} clients, and lacks {absent}. If the same "
        "inputs are summed again with those, the difference reveals their data"
    )


@dataclass(frozen=True)
class Result(HasLabels):
    """A round's value, with its report. `labelled` is the value with its pandas labels.

    Attributes:
        value: The sum or mean, in the structure and shapes of one client's value.
        report: Who is in it, how exact it is, and what it cost.

    Example:
        >>> result = sa.secure_sum([np.array([1, 2])] * 3, max_input=10)
        >>> result.value.tolist(), result.report.included
        ([3, 6], (0, 1, 2))

    A DataFrame's `value` is one array, of floats if any column is. So take counts above 2**53 from
    `labelled`.
    """

    value: Any
    report: Report
    _labels: InitVar[Labelled | None] = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Transfer:
    """One protocol message on its way to or from the server."""

    phase: str
    sender: ClientId
    recipient: ClientId
    asked: int
    """How many parties the server asks in this phase."""
    message: Message
    _layout: Layout | None = field(repr=False)

    def masked_values(self) -> list[int] | None:
        """The masked vector as the server sees it, if this message holds one."""
        if self._layout is None:
            return None
        payload = self.message.payload[: packing.packed_size(self._layout)]
        parts = zip(self._layout, packing.unpack(self._layout, payload), strict=True)
        return [number for segment, lanes in parts for number in segment.ring.to_ints(lanes)]


Observer = Callable[[Transfer], None]


class ReportBuilder:
    """Gathers the report of one round. The clock times it, and decides nothing."""

    def __init__(
        self,
        names: Sequence[ClientId],
        clock: Callable[[], float],
        observer: Observer | None = None,
        on_drop: Callable[[ClientId, str], None] | None = None,
    ) -> None:
        self.clock = clock
        self.reasons: dict[int, str] = {}
        self.aggregations: list[tuple[int, ...]] = []
        self.protocol_runs = 0
        self.asked = 0
        self.disclosed = False
        """Whether clients sent anything in the clear."""
        self._names = names
        self._observer = observer
        self._on_drop = on_drop
        self._start = clock()
        self._costs: dict[tuple[str, str], tuple[float, int]] = {}
        self._uploads: Counter[int] = Counter()
        self._lock = threading.RLock()

    def name(self, party: int) -> ClientId:
        return self._names[party] if party >= 0 else placement_of(party)

    def charge(self, phase: str, party: int, seconds: float = 0.0, sent: int = 0) -> None:
        key = phase, placement_of(party)
        with self._lock:
            seconds_before, sent_before = self._costs.get(key, (0.0, 0))
            self._costs[key] = seconds_before + seconds, sent_before + sent
            if party >= 0:
                self._uploads[party] += sent

    @contextlib.contextmanager
    def timing(self, phase: str, party: int = SERVER) -> Iterator[None]:
        start = self.clock()
        yield
        self.charge(phase, party, self.clock() - start)

    def passed(
        self, phase: str, sender: int, to: int, message: Message, masked: Layout | None = None
    ) -> None:
        """Counts a protocol's message. `masked` is the layout of the vector that it starts with."""
        self.charge(phase, sender, sent=message.size)
        if self._observer is not None:
            names = self.name(sender), self.name(to)
            with self._lock:
                self._observer(Transfer(phase, *names, self.asked, message, masked))

    def dropped(self, client: int, reason: str) -> None:
        self.reasons[client] = reason
        if self._on_drop is not None:
            self._on_drop(self.name(client), reason)

    def report(self, decoded: Sequence[Decoded]) -> Report:
        everyone = range(len(self._names))
        included = set(self.aggregations[-1] if self.aggregations else everyone)
        dropped = [client for client in everyone if client not in included]
        exact = self.disclosed or any(part.arrays and not part.noises for part in decoded)
        error_bounds, noise_stds = accuracy.error_bounds(decoded), accuracy.noise_stds(decoded)
        weights = [part.total_weight for part in decoded if part.total_weight is not None]
        return Report(
            included=tuple(map(self.name, sorted(included))),
            dropped=tuple(map(self.name, dropped)),
            reasons={self.name(c): self.reasons[c] for c in dropped if c in self.reasons},
            stages=tuple(tuple(map(self.name, clients)) for clients in self.aggregations),
            protocol_runs=self.protocol_runs,
            upload_bytes=max(self._uploads.values(), default=0),
            seconds=self.clock() - self._start,
            error_bound=max(error_bounds.values(), default=0.0),
            clipped=sum(part.clipped for part in decoded),
            phases=tuple(Phase(*key, *cost) for key, cost in self._costs.items()),
            error_bounds=error_bounds,
            noise_std=max(noise_stds.values(), default=0.0),
            total_weight=weights[0] if len(weights) == 1 else None,
            _noises=() if exact else tuple(noise for part in decoded for noise in part.noises),
            noise_stds=noise_stds,
        )
