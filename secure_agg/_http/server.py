"""Serves a collection over HTTP, from a thread."""

import datetime
import functools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, cast

from secure_agg._addresses import Address, check_free, parse_address
from secure_agg._parties.collected.sharing import ServedCollection
from secure_agg_crypto.errors import InputError

_WORKERS = 2
"""Each holds a submission in scratch, and a vector to try it on."""
_BACKLOG = 128
_FAREWELL_SECONDS = 5
_EXIT_SECONDS = 30


class CollectionServer:
    """Takes submissions and releases, and answers questions. It never closes the collection.

    Attributes:
        address: Where it listens, once entered. Port 0 picks a free one.
        changed: Set after each submission or release.
    """

    def __init__(
        self,
        collection: ServedCollection,
        listen: str,
        *,
        until: datetime.datetime | None,
        share_result: bool,
    ) -> None:
        try:
            import uvicorn

            from secure_agg._http.application import Application
            from secure_agg._http.connections import Connection, most_connections
        except ImportError:
            raise InputError(
                'listening needs Starlette and uvicorn: pip install ".[collect]" in a clone'
            ) from None
        self._listen = parse_address(listen, any_host=True)
        self._workers = ThreadPoolExecutor(_WORKERS, "secure-agg-collect")
        self._application = Application(collection, until, share_result, self._workers)
        self.address, self.changed = str(self._listen), self._application.changed
        most = most_connections()
        self._server = uvicorn.Server(
            uvicorn.Config(
                self._application.asgi,
                http=cast(Any, functools.partial(Connection, {}, most)),
                loop="asyncio",
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                backlog=min(_BACKLOG, most),
                timeout_graceful_shutdown=_EXIT_SECONDS,
            )
        )

    def __enter__(self) -> Self:
        sockets = _listening(self._listen)
        self.address = str(Address(self._listen.host, sockets[0].getsockname()[1]))
        self._thread = threading.Thread(target=self._server.run, args=[sockets], daemon=True)
        self._thread.start()
        while not self._server.started:
            self._thread.join(0.01)
            if not self._thread.is_alive():
                raise InputError(f"cannot serve on {self.address}")
        return self

    def __exit__(self, *exception: object) -> None:
        """Lets answers in flight finish, and the aggregator learn that its release was enough."""
        self._application.aggregator_told.wait(_FAREWELL_SECONDS)
        self._server.should_exit = True
        self._thread.join()
        self._workers.shutdown(cancel_futures=True)


def _listening(address: Address) -> list[socket.socket]:
    """A socket for each of the host's addresses that this machine has, all with one port."""
    check_free(address)
    sockets: list[socket.socket] = []
    port, cause = address.port, ""
    try:
        found = socket.getaddrinfo(address.host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        found, cause = [], "the host is unknown"
    for family, *_, (host, _, *rest) in found:
        try:
            place = host, port, *rest
            sockets.append(socket.create_server(place, family=family, dualstack_ipv6=host == "::"))
            port = sockets[0].getsockname()[1]
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or str(error)
    if not sockets:
        raise InputError(f"cannot listen on {address}: {cause}")
    return sockets
