"""What a round tells its caller: the report at the end, and each message as it passes."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from secure_agg_crypto.parties import ClientId, placement_of
from secure_agg_crypto.protocols.envelopes import Message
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
    """Who took part in a round, what it cost, and how exact its result is."""

    included: tuple[ClientId, ...]
    """The clients that are in every aggregate of the result."""
    dropped: tuple[ClientId, ...]
    """All the others."""
    reasons: Mapping[ClientId, str]
    """Why a client was dropped, where that is known."""
    stages: tuple[tuple[ClientId, ...], ...]
    """The clients in each stage of aggregation."""
    protocol_runs: int
    upload_bytes: int
    """The most that any one client sent."""
    seconds: float
    error_bound: float
    """No float that a secure sum or mean gave is further than this from the exact one."""
    clipped: int
    phases: tuple[Phase, ...]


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


class Meter:
    """Gathers the report of one round."""

    def __init__(self, members: Sequence[ClientId], observer: Observer | None = None) -> None:
        self.members = members
        self.observer = observer
        self.reasons: dict[int, str] = {}
        self.stages: list[tuple[int, ...]] = []
        self.protocol_runs = 0
        self._start = time.perf_counter()
        self._costs: dict[tuple[str, str], tuple[float, int]] = {}
        self._uploads: Counter[int] = Counter()
        self._lock = threading.Lock()

    def name(self, party: int) -> ClientId:
        return self.members[party] if party >= 0 else placement_of(party)

    def with_names(self, text: str) -> str:
        """Puts members' names in place of the numbers by which a protocol knows them."""

        def named(found: re.Match[str]) -> str:
            number = int(found[1])
            return f"client {self.members[number]}" if number < len(self.members) else found[0]

        return re.sub(r"\bclient (\d{1,7})\b", named, text)

    def charge(self, phase: str, party: int, seconds: float = 0.0, sent: int = 0) -> None:
        key = phase, placement_of(party)
        with self._lock:
            seconds_before, sent_before = self._costs.get(key, (0.0, 0))
            self._costs[key] = seconds_before + seconds, sent_before + sent
            if party >= 0:
                self._uploads[party] += sent

    def report(self, error_bound: float = 0.0, clipped: int = 0) -> Report:
        everyone = range(len(self.members))
        included = set(self.stages[-1] if self.stages else everyone)
        dropped = [client for client in everyone if client not in included]
        return Report(
            included=tuple(self.members[client] for client in sorted(included)),
            dropped=tuple(self.members[client] for client in dropped),
            reasons={self.members[c]: self.reasons[c] for c in dropped if c in self.reasons},
            stages=tuple(tuple(self.members[client] for client in s) for s in self.stages),
            protocol_runs=self.protocol_runs,
            upload_bytes=max(self._uploads.values(), default=0),
            seconds=time.perf_counter() - self._start,
            error_bound=error_bound,
            clipped=clipped,
            phases=tuple(Phase(*key, *cost) for key, cost in self._costs.items()),
        )
