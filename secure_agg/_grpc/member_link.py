"""The server's end of one member's link. It lives in the hub's event loop, and outlasts streams."""

import asyncio
import contextlib
import math
import os
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from secure_agg._grpc.network_pb2 import Frame
from secure_agg._grpc.packets import MAX_HEADER_BYTES, Assembly, Packet, read_frame
from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import InputError, ProtocolError, SecureAggError
from secure_agg_crypto.rounds.revisions import Needs, unmet

RECONNECT_SECONDS = 10.0
TURNS = 2
_TURN_SECONDS = 2.0
_LARGE_BYTES = 2**24
_MAX_RESTARTS = 3
LinkCall = grpc.aio.ServicerContext[bytes, bytes]
Excuse = Callable[[str | None], None]
"""Says why nobody need wait for a member any more, or with None that it is back."""


@dataclass(frozen=True)
class StageLimits:
    """What the server asks of the members in one exchange."""

    max_payload: int
    timeout: float | None
    joining: bool
    """Whether to wait for a member that is not connected, and to let one that declines return."""
    needs: Needs
    everyone: bool = False
    """Whether the round is lost without any one member."""


@dataclass
class _Request:
    packet: Packet
    limits: StageLimits
    reply: Packet | None = None
    refusal: str | None = None
    returning: bool = False
    """Whether the member that refused means to come back."""
    may_restart: bool = False
    restarted: bool = False
    fault: InputError | None = None


class MemberLink:
    def __init__(self, turns: asyncio.Semaphore) -> None:
        """All links share the `turns` at sending a large reply."""
        self.revision = 0
        self._turns = turns
        self._stream: LinkCall | None = None
        self._seen = False
        self._left = False
        self._request: _Request | None = None
        self._notices: list[Packet] = []
        self._told: list[Packet] = []
        """The notices that the present stream has carried."""
        self._changed = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._stream is not None

    @property
    def is_sending_result(self) -> bool:
        return self.connected and any(notice.parts for notice in self._untold())

    async def ask(
        self, packet: Packet, earlier: Sequence[Packet], limits: StageLimits, excuse: Excuse
    ) -> Packet | str | InputError:
        """Returns the member's reply, why there is none, or the server's own fault.

        A new stream gets the request again, and a new process the `earlier` ones before it. An
        excused member is still heard if it returns before the caller gives up.
        """
        script, restarts = [packet], _MAX_RESTARTS if earlier else 0
        request = _Request(packet, limits)
        try:
            async with asyncio.timeout(limits.timeout):
                while True:
                    request = _Request(script.pop(0).with_ticket(os.urandom(16)), limits)
                    request.may_restart = restarts > 0
                    await self._exchange(request, excuse)
                    if request.restarted and restarts:
                        script, restarts = [*earlier, packet], restarts - 1
                    elif request.reply is None or not script:
                        return request.reply or request.fault or self._absence(request)
        except TimeoutError:
            return self._absence(request)
        finally:
            if self._request is request:
                self._request = None

    async def _exchange(self, request: _Request, excuse: Excuse) -> None:
        self._request, excused = request, None
        self._signal()
        while request.reply is None and request.fault is None:
            if request.refusal and not request.limits.joining:
                break
            changed, patience = self._changed, self._patience(request)
            if excused and patience is None:
                excuse(excused := None)
            try:
                async with asyncio.timeout(None if excused else patience):
                    await changed.wait()
            except TimeoutError:
                if not changed.is_set():
                    excuse(excused := self._absence(request))
        if excused:
            excuse(None)

    def notify(self, notice: Packet) -> None:
        self._notices = [*self._notices[-1:], notice]
        self._signal()

    async def serve(self, stream: LinkCall, revision: int) -> str | None:
        """Carries the link over a stream until it ends. Returns why, if the member is refused."""
        self._stream, self._seen, self._left, self._told = stream, True, False, []
        self.revision = revision
        if (request := self._request) and request.limits.joining:
            request.refusal, request.returning = None, False
        self._signal()
        tasks = [asyncio.create_task(work(stream)) for work in (self._read, self._write)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            return None if self._stream is stream else "another process connected with this key"
        except SecureAggError as error:
            if self._stream is stream:
                self._refuse(self._request, f"it sent a bad message: {error}")
            return str(error)
        finally:
            for task in tasks:
                task.cancel()
            if self._stream is stream:
                self._stream = None
                self._signal()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _patience(self, request: _Request) -> float | None:
        """How long to wait before the member is excused. None for as long as the stage lasts."""
        limits = request.limits
        gone = self._left and not (limits.joining or request.may_restart)
        if (request.refusal and not request.returning) or gone:
            return 0
        expected = limits.timeout is not None or limits.everyone or not self._seen
        present = self.connected and not request.refusal
        return None if present or (limits.joining and expected) else RECONNECT_SECONDS

    def _absence(self, request: _Request) -> str:
        if request.refusal:
            return request.refusal
        if not self._seen:
            return "it never connected"
        if self.connected:
            return "it missed the deadline"
        return "it left" if self._left else "its connection was lost"

    def _untold(self) -> list[Packet]:
        return [n for n in self._notices if not any(n is old for old in self._told)]

    async def _write(self, stream: LinkCall) -> None:
        asked: Any = None
        while self._stream is stream:
            changed, request = self._changed, self._request
            if untold := self._untold():
                # A released member cannot read a result, and gets this only after a downgrade.
                for chunk in untold[0].chunks() if self.revision or not untold[0].parts else ():
                    await stream.write(chunk)
                if self._stream is stream:
                    self._told = [*self._told[-1:], untold[0]]
            elif request is not None and request.packet.frame.ticket != asked:
                asked = request.packet.frame.ticket
                if needs := unmet(request.limits.needs, self.revision):
                    self._refuse(request, f"its secure-agg is too old for {needs}; upgrade it")
                    continue
                for chunk in request.packet.chunks():
                    await stream.write(chunk)
            else:
                del request, untold
                await changed.wait()

    async def _read(self, stream: LinkCall) -> None:
        while isinstance(data := await stream.read(), bytes):
            frame = read_frame(data)
            if frame.HasField("goodbye"):
                self._left = self._stream is stream
                return
            if not (frame.HasField("reply") or frame.HasField("declined")):
                raise ProtocolError("a frame is not a reply")
            request = self._request
            if request is None or request.packet.frame.ticket != frame.ticket:
                request = None  # Late or repeated: it is read and thrown away.
            elif frame.HasField("declined"):
                if self._stream is stream:  # Otherwise its successor has been asked, and answers.
                    request.restarted = frame.restarted
                    self._refuse(request, f"it declined: {quoted(frame.declined)}", frame.returning)
                continue
            elif frame.sizes[0] > MAX_HEADER_BYTES or frame.sizes[1] > request.limits.max_payload:
                raise ProtocolError("a message is larger than this stage allows")
            async with self._assembling(frame, request) as assembly:
                while assembly.missing:
                    if not isinstance(chunk := await stream.read(), bytes):
                        return
                    assembly.add(chunk)
                if request is not None and request.reply is None and not request.refusal:
                    try:
                        request.reply = assembly.packet()
                    except InputError as fault:
                        request.fault = fault
                    self._signal()
            del request, assembly

    @contextlib.asynccontextmanager
    async def _assembling(self, frame: Frame, request: _Request | None) -> AsyncIterator[Assembly]:
        """On a fast network, large replies that take turns end sooner, and reuse a few files.

        On a slow one they must not wait for each other, so the wait for a turn is short.
        """
        with contextlib.ExitStack() as stack:
            if request is not None and sum(frame.sizes) >= _LARGE_BYTES:
                patience = min(_TURN_SECONDS, (request.limits.timeout or math.inf) / 10)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(patience):
                        await self._turns.acquire()
                        stack.callback(self._turns.release)
            yield stack.enter_context(contextlib.closing(Assembly(frame, discard=request is None)))

    def _refuse(self, request: _Request | None, reason: str, returning: bool = False) -> None:
        if request is not None and request.reply is None and not request.refusal:
            request.refusal, request.returning = reason, returning
            self._signal()

    def _signal(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
