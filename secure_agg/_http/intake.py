"""Reads one sealed message from a request: its size first, then its sender, then the rest."""

import asyncio
import contextlib
import errno
import mmap
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from typing import IO

from starlette.exceptions import HTTPException
from starlette.requests import Request

from secure_agg._http import connections
from secure_agg._parties.collected.sharing import ServedCollection
from secure_agg_crypto.errors import ProtocolError
from secure_agg_crypto.rounds.sealed import PRELUDE_BYTES, Kind

IN_MEMORY_BYTES = 2**18


class Intake:
    def __init__(self, collection: ServedCollection) -> None:
        self._collection = collection
        self._limits = {x: collection.limit(x) for x in Kind}
        self._spooling = 0
        """The bytes that the uploads in flight will take on the disk."""

    @contextlib.asynccontextmanager
    async def message(self, kind: Kind, request: Request) -> AsyncIterator[memoryview]:
        connection: connections.Connection = request.state.connection
        if int(request.headers.get("content-length", 0)) > (limit := self._limits[kind]):
            raise HTTPException(
                413,
                f"this is too large for {kind.words}: the limit is {limit:,} bytes; compare the "
                "terms and the protocol with the server's",
            )
        stream, held = request.stream(), bytearray()
        while len(held) < PRELUDE_BYTES and (chunk := await anext(stream, b"")):
            held += chunk
        prelude = self._collection.admit(kind, bytes(held[:PRELUDE_BYTES]))
        if not connection.claim(prelude.sender):
            raise HTTPException(429, "the server is busy with other uploads")
        with contextlib.ExitStack() as stack:
            large = prelude.size > IN_MEMORY_BYTES
            spool = stack.enter_context(self._spool(prelude.size)) if large else None
            start, received = time.monotonic(), len(held)
            while received <= prelude.size:
                ahead = received / connections.LEAST_BYTES_A_SECOND - (time.monotonic() - start)
                connection.allow(connections.SILENT_SECONDS + min(ahead, 0))
                chunk = await anext(stream, b"")
                held += chunk
                received += len(chunk)
                if spool and (len(held) >= IN_MEMORY_BYTES or not chunk):
                    await asyncio.to_thread(_append, spool, held)
                    held.clear()
                if not chunk:
                    break
            if received != prelude.size:
                fault = "is cut short" if received < prelude.size else "goes on past its end"
                raise ProtocolError(f"this is refused as {kind.words}: it {fault}")
            connection.allow(None)
            # The mapping goes with its last view, which an error's traceback may still hold.
            yield memoryview(
                mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) if spool else held
            )

    @contextlib.contextmanager
    def _spool(self, size: int) -> Iterator[IO[bytes]]:
        """Leaves room for the store's copy and its journal."""
        if shutil.disk_usage(self._collection.state).free < self._spooling + 3 * size:
            raise OSError(errno.ENOSPC, "the state folder's disk is nearly full")
        self._spooling += size
        try:
            with tempfile.TemporaryFile(dir=self._collection.state) as file:
                yield file
        finally:
            self._spooling -= size


def _append(file: IO[bytes], data: bytearray) -> None:
    file.write(data)
    file.flush()
