"""Starts or joins Ray, and keeps actors between rounds, since each takes seconds to start."""

import functools
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import ray

from secure_agg._addresses import split_address
from secure_agg._ray.launcher import start_local
from secure_agg._ray.shipping import ship
from secure_agg._ray.worker import Worker
from secure_agg_crypto.errors import InputError, ProtocolError

T = TypeVar("T")
_lock = threading.Lock()


class LostError(ProtocolError):
    """An actor has died."""


def result_of(reference: Any) -> Any:
    """The result of `Worker.invoke`, with its warnings and error raised here."""
    try:
        result, error, caught = ray.get(reference)
    except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError):
        raise LostError("a Ray actor was lost") from None
    for warning in caught:
        warnings.warn(warning, stacklevel=2)
    if error is not None:
        raise error
    return result


class Pool:
    def __init__(self) -> None:
        self._actors: dict[int, Any] = {}
        # Idle actors must not hold CPUs that the caller's own tasks wait for.
        self._class = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Worker)

    def size(self) -> int:
        return max(1, int(ray.cluster_resources().get("CPU", 1)))

    def actors(self, count: int) -> list[Any]:
        """Live actors. Any that has died since its last use is replaced."""
        with _lock:
            for index in range(count):
                if index in self._actors:
                    try:
                        result_of(self._actors[index].invoke.remote("close", b""))
                        continue
                    except LostError:
                        pass
                self._actors[index] = self._class.remote()
            return [self._actors[index] for index in range(count)]

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        shipped = ship(functools.partial(function, *arguments))
        result: T = result_of(self.actors(1)[0].invoke.remote("call", shipped))
        return result


def connect(address: str | None) -> Pool:
    with _lock:
        if not ray.is_initialized():
            try:
                if address or os.environ.get("RAY_ADDRESS"):
                    ray.init(address=address, logging_level="warning")
                else:
                    start_local()
            except (ConnectionError, ValueError) as error:
                raise InputError(f"cannot join Ray at {address}: {error}") from None
        runtime = ray.get_runtime_context()
        if address not in (None, "auto") and not _same_port(str(address), runtime.gcs_address):
            raise InputError(
                f"Ray is connected to {runtime.gcs_address}; call ray.shutdown() first"
            )
        return _pool(runtime.get_worker_id(), runtime.get_job_id(), runtime.get_node_id())


def _same_port(address: str, connected: str) -> bool:
    # Ray resolves host names, so only the port can be compared.
    return "://" in address or split_address(address)[1] == split_address(connected)[1]


@functools.lru_cache(maxsize=1)
def _pool(*connection: str) -> Pool:
    return Pool()
