"""Limits on connections, so that nobody holds the server's descriptors or disk for long.

A connection is a stranger's until its message's prelude names a member. Whoever has seen a message
can replay that prelude, so a member's connections are limited too.
"""

import asyncio
import os
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

STRANGER_SECONDS = 10.0
SILENT_SECONDS = 60.0
LEAST_BYTES_A_SECOND = 1024
FOR_EACH_MEMBER = 2
MOST_CONNECTIONS = 1024


def most_connections() -> int:
    """Each may have a spool file and its mapping too, and the store needs descriptors as well."""
    files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
    return min(MOST_CONNECTIONS, files // 8) if files > 0 else MOST_CONNECTIONS


class Connection(H11Protocol):
    """Carries one request. The application finds it in the request's state."""

    def __init__(self, held: dict["Connection", None], most: int, **arguments: Any) -> None:
        arguments["app_state"] = {"connection": self}
        super().__init__(**arguments)
        self._held, self._most = held, most
        self._member: int | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._waited_on = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._held[self] = None
        self.allow(STRANGER_SECONDS)
        if len(self._held) > self._most:
            next(x for x in self._held if x._member is None).drop()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        if self._waited_on:
            self._held.pop(self, None)
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Only members are waited for."""
        if self._member is None and not (self.cycle and self.cycle.response_started):
            self.drop()
        elif not self.transport.is_closing():
            super().shutdown()

    @property
    def is_sending(self) -> bool:
        """Whether the peer has more of its request to send."""
        return self.cycle.more_body

    def drop(self) -> None:
        self._held.pop(self, None)
        self.transport.abort()

    def allow(self, seconds: float | None) -> None:
        """Sets the peer's deadline. With None the server is at work, and the place stays taken."""
        if self._timer:
            self._timer.cancel()
        self._waited_on = seconds is not None
        if seconds is not None and self.transport.is_closing():
            self.drop()
        elif seconds is not None:
            self._timer = self.loop.call_later(seconds, self.drop)

    def claim(self, member: int) -> bool:
        """Takes one of a member's places, if need be from the peer that is nearest its deadline."""
        rivals = [x for x in self._held if x._member == member]
        if len(rivals) >= FOR_EACH_MEMBER:
            deadlines = {x: x._timer.when() for x in rivals if x._waited_on and x._timer}
            if not deadlines:
                return False
            min(deadlines, key=deadlines.__getitem__).drop()
        elif sum(x._member is not None for x in self._held) >= self._most * 3 // 4:
            return False
        self._member = member
        return True
