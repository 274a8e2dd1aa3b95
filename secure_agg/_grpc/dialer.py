"""A member's end of the link: it dials out, logs in, and redials when the connection breaks."""

import collections
import contextlib
import logging
import queue
import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from secure_agg._addresses import parse_address
from secure_agg._grpc import links
from secure_agg._grpc.connection import BrokenError, Connection
from secure_agg._grpc.network_pb2 import Frame
from secure_agg._grpc.packets import Packet
from secure_agg._grpc.proxies import proxy_for
from secure_agg._threads import start_thread
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.identity.identities import Identity
from secure_agg_crypto.identity.roster import Roster

REDIAL_SECONDS = 15.0
_LOGIN_SECONDS = 30.0
_FIRST_PAUSE, _SHORT_PAUSE = 0.05, 0.5
LONGEST_PAUSE = 5.0
"""Half of the time that a server gives a lost member to come back."""
log = logging.getLogger("secure_agg")


class ServerFailedError(ProtocolError):
    """The server said that it ends because of a failure."""


@dataclass(frozen=True)
class ServerGone:
    """The server of all earlier requests is no more, and the member goes on with the next."""

    reason: str


def redial_pauses() -> Iterator[float]:
    """Seconds between dials. Past the first few, each is an eighth of the wait so far, so that a
    server that is soon back is soon found. Jitter keeps members from dialling all at once.
    """
    waited = 0.0
    while True:
        early = min(_FIRST_PAUSE + waited, _SHORT_PAUSE)
        pause = min(max(early, waited / 8), LONGEST_PAUSE) * secrets.SystemRandom().uniform(0.7, 1)
        yield pause
        waited += pause


class Dialer:
    """A thread of its own keeps the link up, also while the caller works on a request.

    The inbox holds one item at most, and a new packet's parts are read only once the caller waits.
    """

    def __init__(
        self,
        roster: Roster,
        identity: Identity,
        address: str,
        timeout: float | None,
        *,
        stay: bool = False,
    ) -> None:
        self._roster = roster
        self._identity = identity
        self._address = parse_address(address)
        self._proxy = proxy_for(self._address)
        self._timeout = timeout
        self._stay = stay
        self._credentials = links.member_credentials(roster.server)
        self._thread: threading.Thread | None = None
        self._inbox: queue.SimpleQueue[Packet | ServerGone | Exception] = queue.SimpleQueue()
        self._wanted = threading.Event()
        self._running = threading.Event()
        self._closed = threading.Event()
        self._task = b""
        self._down_since: float | None = time.monotonic()
        self._cause = ""
        self._notices: collections.deque[Frame] = collections.deque(maxlen=4)
        """The latest ones. The server sends them again to each new stream."""
        self._lock = threading.RLock()
        """Guards the fields below. A signal handler may call `close` while it is held."""
        self._stream: Connection | None = None
        self._ticket = b""
        """That of the request which the caller got last."""
        self._asked_on: Connection | None = None
        self._last_reply: Packet | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The member dials only inside this block. A live connection outlasts it."""
        self._running.set()
        try:
            yield
        finally:
            self._running.clear()

    def receive(self) -> Packet | ServerGone | None:
        """Returns the next new request or notice, or None once either end has said goodbye."""
        start = time.monotonic()
        self._wanted.set()
        if self._thread is None:
            self._thread = start_thread(self._keep_link)
        while not self._closed.is_set():
            try:  # A wait without end would miss a signal that came just before it.
                item = self._inbox.get(timeout=0.1)
            except queue.Empty:
                self._check_patience(start)
                continue
            if isinstance(item, Exception):
                raise item
            if isinstance(item, ServerGone) or item.kind != "goodbye":
                return item
            self.close()
            if item.frame.failed:
                raise ServerFailedError("the server failed, and has stopped; its own log says why")
        return None

    def reply(self, request: Packet, reply: Packet) -> None:
        """If the connection has broken, the reply waits for the server to ask again."""
        with self._lock:
            if request.frame.ticket == self._ticket and not self._closed.is_set():
                self._last_reply = reply.with_ticket(self._ticket)
                if self._asked_on is not None:
                    self._asked_on.send(self._last_reply)

    def close(self) -> None:
        """Says goodbye. Another thread may call this to stop `receive`."""
        with self._lock:
            self._closed.set()
            stream, self._stream = self._stream, None
            self._asked_on = self._last_reply = None
        if stream is not None:
            stream.send(Packet.of(goodbye={}))
            stream.close(flush=True)

    def _check_patience(self, waiting_since: float) -> None:
        patience, down_since = self._timeout, self._down_since
        if self._task:
            patience = None if self._stay else patience or REDIAL_SECONDS
        if patience is None or down_since is None or self._closed.is_set():
            return
        if time.monotonic() - max(waiting_since, down_since) >= patience:
            what = "lost, and could not reach again," if self._task else "could not reach"
            raise ProtocolError(
                f"{what} the server at {self._address} in {patience:g} s{self._cause}"
            )

    def _keep_link(self) -> None:
        try:
            while not self._closed.is_set():
                with contextlib.suppress(BrokenError):
                    goodbye = self._read(self._connect())
                    if not self._stay:
                        self._deliver(Packet(goodbye))
                        return
                    self._disconnect()
                    self._part("the server failed" if goodbye.failed else "the server closed")
                    self._closed.wait(_SHORT_PAUSE)  # It may still be listening.
                self._down_since = time.monotonic()
                self._disconnect()
        except Exception as error:
            self._inbox.put(error)

    def _read(self, stream: Connection) -> Frame:
        """Passes on what is new, up to the server's goodbye."""
        while not (frame := stream.frame()).HasField("goodbye"):
            if frame.ticket == self._ticket != b"":
                stream.rest(frame, discard=True)
                with self._lock:
                    self._asked_on = stream
                    if self._last_reply is not None:
                        stream.send(self._last_reply)  # The stored bytes: nothing is masked twice.
            elif frame in self._notices:
                stream.rest(frame, discard=True)
            else:
                self._wait_for(self._wanted)
                packet = stream.rest(frame)
                if frame.ticket:
                    self._expect_reply(frame.ticket, stream)
                else:
                    self._notices.append(frame)
                self._deliver(packet)
                del packet
        return frame

    def _expect_reply(self, ticket: bytes, stream: Connection | None) -> None:
        with self._lock:
            self._ticket, self._asked_on, self._last_reply = ticket, stream, None

    def _part(self, reason: str) -> None:
        """Forgets a server."""
        log.info("%s; staying for the next one", reason)
        self._expect_reply(b"", None)
        self._deliver(ServerGone(reason))

    def _deliver(self, item: Packet | ServerGone) -> None:
        self._wait_for(self._wanted)
        self._wanted.clear()
        self._inbox.put(item)

    def _wait_for(self, event: threading.Event) -> None:
        while not self._closed.is_set():
            if event.wait(_SHORT_PAUSE):
                return
        raise BrokenError

    def _disconnect(self) -> None:
        with self._lock:
            stream, self._stream, self._asked_on = self._stream, None, None
        if stream is not None:
            stream.close()

    def _connect(self) -> Connection:
        pauses, reported = redial_pauses(), None
        while True:
            self._wait_for(self._running)
            try:
                stream, task = self._login()
                break
            except BrokenError as error:
                self._disconnect()
                self._cause = f": {error}" if str(error) else ""
            if reported != self._cause and not self._closed.is_set():
                reported = self._cause
                log.info("waiting for the server at %s%s", self._address, self._cause)
            self._closed.wait(next(pauses))
        log.info("connected to %s at %s", self._roster.server.name, self._address)
        previous, self._task, self._down_since, self._cause = self._task, task, None, ""
        if previous not in (b"", task):
            self._expect_reply(b"", None)
            self._deliver(ServerGone("the server restarted"))
        return stream

    def _login(self) -> tuple[Connection, bytes]:
        with self._lock:
            if self._closed.is_set():
                raise BrokenError
            stream = self._stream = Connection(str(self._address), self._credentials, self._proxy)
        watchdog = threading.Timer(_LOGIN_SECONDS, stream.call.cancel)
        watchdog.start()
        try:
            challenge = stream.frame().challenge
            stream.send(Packet.of(hello=links.hello(self._identity, self._roster, challenge)))
            task = stream.frame().welcome
        finally:
            watchdog.cancel()
        if not task:
            raise ProtocolError("the server did not finish the login")
        return stream, task
