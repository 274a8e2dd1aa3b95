"""A member's end of the link: it dials out, logs in, and redials when the connection breaks."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from secure_agg._addresses import parse_address
from secure_agg._network import links
from secure_agg._network.packets import Assembly, Packet, read_frame
from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.identities import Identity
from secure_agg_crypto.identity.roster import Roster

REDIAL_SECONDS = 15.0
_FLUSH_SECONDS = 2.0
_LINGER_SECONDS = 0.3
log = logging.getLogger("secure_agg")


class _BrokenError(Exception):
    """The connection is gone, and may come back."""


class _DialedConnection:
    """One connection. Writing is paced by gRPC's flow control, a chunk at a time.

    Packets are read on demand by a thread of its own: Ctrl-C inside gRPC's wait for a message can
    leave its lock held for good.
    """

    def __init__(self, address: str, credentials: grpc.ChannelCredentials) -> None:
        self._outbox: queue.SimpleQueue[Packet | None] = queue.SimpleQueue()
        self._drained = threading.Event()
        self._channel = grpc.secure_channel(address, credentials, links.MEMBER_OPTIONS)
        method: Any = self._channel.stream_stream(f"/{links.SERVICE}/{links.METHOD}")
        self.call = method(self._out())
        self._wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[Packet | Exception] = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, packet: Packet) -> None:
        self._outbox.put(packet)

    def receive(self) -> Packet:
        self._wanted.put(True)
        received = None
        while received is None:  # A wait without end would miss a signal that came just before it.
            with contextlib.suppress(queue.Empty):
                received = self._inbox.get(timeout=0.2)
        if isinstance(received, Exception):
            raise received
        return received

    def close(self, *, flush: bool = False) -> None:
        self._outbox.put(None)
        if flush:
            self._drained.wait(_FLUSH_SECONDS)
            with contextlib.suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
                self.call.exception(_LINGER_SECONDS)
        self._channel.close()
        self._wanted.put(False)

    def _read(self) -> None:
        try:
            while self._wanted.get():
                self._inbox.put(self._packet())
            raise _BrokenError
        except Exception as error:
            self._inbox.put(error)

    def _packet(self) -> Packet:
        with contextlib.closing(Assembly(read_frame(self._next()))) as assembly:
            while assembly.missing:
                assembly.add(self._next())
            return assembly.packet()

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
            raise _BrokenError from None
        except grpc.RpcError:
            code, details = self.call.code(), self.call.details() or ""
        if code in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.RESOURCE_EXHAUSTED):
            raise ProtocolError(f"the server refused this member: {quoted(details)}")
        if code is grpc.StatusCode.UNIMPLEMENTED or "WRONG_VERSION_NUMBER" in details:
            raise ProtocolError("the address is not that of a secure-agg server of this version")
        if "handshake" in details.lower() and "certificate" in details.lower():
            raise ProtocolError("the server does not hold the key that the roster pins for it")
        raise _BrokenError


class Dialer:
    def __init__(
        self, roster: Roster, identity: Identity, address: str, timeout: float | None
    ) -> None:
        self._roster = roster
        self._identity = identity
        self._address = str(parse_address(address))
        self._timeout = timeout
        self._credentials = links.member_credentials(roster.server)
        self._stream: _DialedConnection | None = None
        self._task = b""
        self._last_reply: Packet | None = None
        self._closed = threading.Event()

    def receive(self, on_restart: Callable[[], None]) -> Packet | None:
        """Returns the next new request or notice, or None once either end has said goodbye."""
        while not self._closed.is_set():
            try:
                stream = self._stream or self._connect(on_restart)
                packet = stream.receive()
            except _BrokenError:
                self._disconnect()
                continue
            if packet.kind == "goodbye":
                self.close()
            elif self._last_reply and packet.frame.ticket == self._last_reply.frame.ticket != b"":
                stream.send(self._last_reply)  # The stored bytes: nothing is masked twice.
            else:
                if packet.frame.ticket:  # A notice may be an old one, sent again to a new stream.
                    self._last_reply = None
                return packet
        return None

    def reply(self, request: Packet, reply: Packet) -> None:
        self._last_reply = reply.with_ticket(request.frame.ticket)
        if stream := self._stream:
            stream.send(self._last_reply)

    def close(self) -> None:
        """Says goodbye. Another thread may call this to stop `receive`."""
        self._closed.set()
        stream, self._stream, self._last_reply = self._stream, None, None
        if stream is not None:
            stream.send(Packet.of(goodbye={}))
            stream.close(flush=True)

    def _disconnect(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()

    def _connect(self, on_restart: Callable[[], None]) -> _DialedConnection:
        patience = REDIAL_SECONDS if self._task and self._timeout is None else self._timeout
        start, pause = time.monotonic(), 0.05
        while not self._closed.is_set():
            left = None if patience is None else patience - (time.monotonic() - start)
            if left is not None and left <= 0:
                what = "lost, and could not reach again," if self._task else "could not reach"
                raise ProtocolError(f"{what} the server at {self._address} in {patience:g} s")
            try:
                stream, task = self._login(left)
            except _BrokenError:
                self._disconnect()
                if pause == 0.05:
                    log.info("waiting for the server at %s", self._address)
                self._closed.wait(pause)
                pause = min(2 * pause, 0.5)
                continue
            log.info("connected to %s at %s", self._roster.server.name, self._address)
            previous, self._task = self._task, task
            if previous not in (b"", task):
                on_restart()
            return stream
        raise _BrokenError

    def _login(self, timeout: float | None) -> tuple[_DialedConnection, bytes]:
        stream = self._stream = _DialedConnection(self._address, self._credentials)
        watchdog = threading.Timer(min(timeout or 30.0, 30.0), stream.call.cancel)
        watchdog.start()
        try:
            challenge = stream.receive().frame.challenge
            stream.send(Packet.of(hello=links.hello(self._identity, self._roster, challenge)))
            task = stream.receive().frame.welcome
        finally:
            watchdog.cancel()
        if not task:
            raise ProtocolError("the server did not finish the login")
        return stream, task
