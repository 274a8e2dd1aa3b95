"""The server's end of one member's link. It lives in the hub's event loop, and outlasts streams."""

import asyncio
import contextlib
import os
from dataclasses import dataclass
from typing import Any

import grpc

from secure_agg._network.packets import MAX_HEADER_BYTES, Assembly, Packet, read_frame
from secure_agg_crypto.checks import quoted
from secure_agg_crypto.errors import ProtocolError, SecureAggError

RECONNECT_SECONDS = 10.0
LinkCall = grpc.aio.ServicerContext[bytes, bytes]


@dataclass(frozen=True)
class Demands:
    """What the server asks of the members in one exchange."""

    max_payload: int
    timeout: float | None
    joining: bool
    """Whether to wait for a member that is not connected."""
    needs: str
    """What the round uses that release 0.1 does not know, if anything."""


@dataclass
class _Request:
    packet: Packet
    demands: Demands
    outcome: Packet | str | None = None


class MemberLink:
    def __init__(self) -> None:
        self._stream: LinkCall | None = None
        self.revision = 0
        self._seen = False
        self._left = False
        self._request: _Request | None = None
        self._notices: list[Packet] = []
        self._changed = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._stream is not None

    async def ask(self, packet: Packet, demands: Demands) -> Packet | str:
        """Returns the member's reply, or why there is none. A new stream gets the request again."""
        request = self._request = _Request(packet.with_ticket(os.urandom(16)), demands)
        timeout, joining = demands.timeout, demands.joining
        self._signal()
        try:
            async with asyncio.timeout(timeout) as deadline:
                while request.outcome is None:
                    if self._left and not joining:
                        return "it left"
                    expected = joining and (timeout is not None or not self._seen)
                    patience = None if self.connected or expected else RECONNECT_SECONDS
                    async with asyncio.timeout(patience):
                        await self._changed.wait()
                return request.outcome
        except TimeoutError:
            if not self._seen:
                return "it never connected"
            late = deadline.expired() and self.connected
            return "it missed the deadline" if late else "its connection was lost"
        finally:
            if self._request is request:
                self._request = None

    def notify(self, notice: Packet) -> None:
        self._notices = [*self._notices[-1:], notice]
        self._signal()

    async def serve(self, stream: LinkCall, revision: int) -> str | None:
        """Carries the link over a stream until it ends. Returns why, if the member is refused."""
        self._stream, self._seen, self._left = stream, True, False
        self.revision = revision
        self._signal()
        tasks = [asyncio.create_task(work(stream)) for work in (self._read, self._write)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            return None if self._stream is stream else "another process connected with this key"
        except SecureAggError as error:
            self._settle(self._request, f"it sent a bad message: {error}")
            return str(error)
        finally:
            for task in tasks:
                task.cancel()
            if self._stream is stream:
                self._stream = None
                self._signal()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _write(self, stream: LinkCall) -> None:
        told: list[Packet] = []
        asked: Any = None
        while self._stream is stream:
            changed, request = self._changed, self._request
            if unsent := [n for n in self._notices if not any(n is old for old in told)]:
                told = [*told[-1:], unsent[0]]
                await stream.write(unsent[0].frame.SerializeToString())
            elif request is not None and request.packet.frame.ticket != asked:
                asked = request.packet.frame.ticket
                if (needs := request.demands.needs) and not self.revision:
                    self._settle(request, f"its secure-agg is too old for {needs}; upgrade it")
                    continue
                for chunk in request.packet.chunks():
                    await stream.write(chunk)
            else:
                del request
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
                self._settle(request, f"it declined: {quoted(frame.declined)}")
                continue
            elif frame.sizes[0] > MAX_HEADER_BYTES or frame.sizes[1] > request.demands.max_payload:
                raise ProtocolError("a message is larger than this stage allows")
            with contextlib.closing(Assembly(frame, discard=request is None)) as assembly:
                while assembly.missing:
                    if not isinstance(chunk := await stream.read(), bytes):
                        return
                    assembly.add(chunk)
                self._settle(request, assembly.packet())
            del request, assembly

    def _settle(self, request: _Request | None, outcome: Packet | str) -> None:
        if request is not None and request.outcome is None:
            request.outcome = outcome
            self._signal()

    def _signal(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
