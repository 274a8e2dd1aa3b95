"""One connection from a member to the server."""

import contextlib
import queue
import threading
from collections.abc import Iterator
from typing import Any

import grpc

from secure_agg._grpc import links
from secure_agg._grpc.network_pb2 import Frame
from secure_agg._grpc.packets import Assembly, Packet, read_frame
from secure_agg._grpc.proxies import Proxy
from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import ProtocolError

_FLUSH_SECONDS = 2.0
_LINGER_SECONDS = 0.3


class BrokenError(Exception):
    """The connection is gone, and may come back. The message is the cause, if one is known."""


class Connection:
    """Writing is paced by gRPC's flow control, a chunk at a time.

    The main thread must not read: Ctrl-C inside gRPC's wait can leave its lock held for good.
    """

    def __init__(
        self, address: str, credentials: grpc.ChannelCredentials, proxy: Proxy | None
    ) -> None:
        self._proxy = proxy
        self._outbox: queue.SimpleQueue[Packet | None] = queue.SimpleQueue()
        self._drained = threading.Event()
        route = ("grpc.http_proxy", proxy.url) if proxy else ("grpc.enable_http_proxy", 0)
        self._channel = grpc.secure_channel(address, credentials, [*links.MEMBER_OPTIONS, route])
        method: Any = self._channel.stream_stream(f"/{links.SERVICE}/{links.METHOD}")
        self.call = method(self._out())

    def send(self, packet: Packet) -> None:
        self._outbox.put(packet)

    def frame(self) -> Frame:
        """The start of the next packet. `rest` must follow, if it has parts."""
        return read_frame(self._next())

    def rest(self, frame: Frame, *, discard: bool = False) -> Packet:
        with contextlib.closing(Assembly(frame, discard=discard)) as assembly:
            while assembly.missing:
                assembly.add(self._next())
            return assembly.packet()

    def close(self, *, flush: bool = False) -> None:
        self._outbox.put(None)
        if flush:
            self._drained.wait(_FLUSH_SECONDS)
            with contextlib.suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
                self.call.exception(_LINGER_SECONDS)
        self._channel.close()

    def _out(self) -> Iterator[bytes]:
        try:
            while (packet := self._outbox.get()) is not None:
                yield from packet.chunks()
                del packet
        finally:
            self._drained.set()

    def _next(self) -> bytes:
        try:
            return bytes(next(self.call))
        except StopIteration:
            raise BrokenError from None
        except grpc.RpcError:
            code, details = self.call.code(), self.call.details() or ""
        if code in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.RESOURCE_EXHAUSTED):
            raise ProtocolError(f"the server refused this member: {quoted(details)}")
        if code is grpc.StatusCode.UNIMPLEMENTED or "WRONG_VERSION_NUMBER" in details:
            raise ProtocolError("the address is not that of a secure-agg server of this version")
        if "handshake" in details.lower() and "certificate" in details.lower():
            raise ProtocolError("the server does not hold the key that the roster pins for it")
        raise BrokenError(self._proxy.explain(details) if self._proxy else "")
