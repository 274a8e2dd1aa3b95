"""The executors and values that the service holds for its callers, within limits."""

import contextlib
import dataclasses
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from secure_agg._service.rpc import LimitError, NotFoundError
from secure_agg_crypto.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServiceLimits:
    """Limits over all callers together, but for `message_bytes` and `clients`."""

    message_bytes: int = 512 * 2**20
    stored_bytes: int = 4096 * 2**20
    values: int = 100_000
    executors: int = 256
    clients: int = 10_000
    idle_seconds: float = 600

    def __post_init__(self) -> None:
        for name, limit in dataclasses.asdict(self).items():
            if not 0 < limit < math.inf:
                raise InputError(f"the limit on {name.replace('_', ' ')} must be a positive number")
        if self.message_bytes >= 2**31:
            raise InputError("the limit on a message must be below 2048 MiB, which is protobuf's")


@dataclasses.dataclass
class Session:
    """One caller's executor, and its values with their sizes in bytes."""

    executor: Any
    last_used: float
    values: dict[str, tuple[Any, int]] = dataclasses.field(default_factory=dict, repr=False)
    calls_running: int = 0
    closed: bool = False

    def get(self, value_id: str) -> tuple[Any, int]:
        if value_id not in self.values:
            raise NotFoundError("no such value: it was disposed of, or is another executor's")
        return self.values[value_id]


class Store:
    """Used from one event loop. Identifiers are random, so callers cannot guess each other's."""

    def __init__(self, limits: ServiceLimits, clock: Callable[[], float] = time.monotonic) -> None:
        self.limits = limits
        self._clock = clock
        self._sessions: dict[str, Session] = {}
        self._values = 0
        self._bytes = 0

    def open(self, create_executor: Callable[[], Any]) -> str:
        self.free_idle()
        if len(self._sessions) >= self.limits.executors:
            raise LimitError(
                f"the service holds its limit of {self.limits.executors} executors; "
                "close some, or raise --max-executors"
            )
        executor_id = secrets.token_hex(16)
        self._sessions[executor_id] = Session(create_executor(), self._clock())
        return executor_id

    @contextlib.contextmanager
    def use(self, executor_id: str) -> Iterator[Session]:
        """Yields a session, which is not idle meanwhile."""
        self.free_idle()
        session = self._sessions.get(executor_id)
        if session is None:
            raise NotFoundError(
                "no such executor: it was disposed of, the service restarted, or it was idle for "
                f"{self.limits.idle_seconds:g} seconds; create a new one"
            )
        session.calls_running += 1
        try:
            yield session
        finally:
            session.calls_running -= 1
            session.last_used = self._clock()

    def check_room(self, size: int) -> None:
        if self._values >= self.limits.values:
            raise LimitError(
                f"the service holds its limit of {self.limits.values} values; "
                "dispose of some, or raise --max-values"
            )
        if self._bytes + size > self.limits.stored_bytes:
            raise LimitError(
                f"the value would pass the service's limit of {self.limits.stored_bytes} stored "
                "bytes; dispose of some values, or raise --max-stored-mib"
            )

    def add(self, session: Session, value: Any, size: int) -> str:
        if session.closed:
            raise NotFoundError("the executor was disposed of during the call")
        self.check_room(size)
        value_id = secrets.token_hex(16)
        session.values[value_id] = value, size
        self._values += 1
        self._bytes += size
        return value_id

    def dispose(self, executor_id: str, value_ids: Iterable[str]) -> None:
        """Frees values. Those already gone are no error, since callers dispose from finalizers."""
        if session := self._sessions.get(executor_id):
            for value_id in value_ids:
                if entry := session.values.pop(value_id, None):
                    self._values -= 1
                    self._bytes -= entry[1]

    def close(self, executor_id: str) -> None:
        if session := self._sessions.get(executor_id):
            self.dispose(executor_id, list(session.values))
            del self._sessions[executor_id]
            session.closed = True
            session.executor.close()

    def free_idle(self) -> None:
        cutoff = self._clock() - self.limits.idle_seconds
        for executor_id, session in list(self._sessions.items()):
            if not session.calls_running and session.last_used <= cutoff:
                self.close(executor_id)
