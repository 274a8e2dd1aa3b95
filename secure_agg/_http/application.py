"""The routes of a collection's server."""

import asyncio
import contextlib
import datetime
import functools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from secure_agg._http import connections, page, routes
from secure_agg._http.intake import Intake
from secure_agg._parties.collected.sharing import ServedCollection
from secure_agg_crypto.errors import InputError, Party, ProtocolError, TooFewClientsError
from secure_agg_crypto.parties import AGGREGATOR, SERVER
from secure_agg_crypto.rounds import buffers
from secure_agg_crypto.rounds.sealed import Kind
from secure_agg_crypto.vectors.packing import Buffer

log = logging.getLogger("secure_agg")

_HEADERS = {
    routes.MARK: "1",
    "Cache-Control": "no-store",
    "Connection": "close",
    "Content-Security-Policy": page.POLICY,
    "X-Content-Type-Options": "nosniff",
}
_LINGER_SECONDS = 2
_PAGE_SECONDS = 1
_PIECE_BYTES = 2**18


class _Answer(Response):
    def __init__(self, status: int, body: str | Buffer = b"", media: str = "text/plain") -> None:
        super().__init__(body, status, _HEADERS, media)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._send_body(send)
        await send({"type": "http.response.body"})

    async def _send_body(self, send: Send) -> None:
        """In pieces, since the transport copies whatever the peer is not ready for."""
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        for piece in buffers.pieces(self.body, _PIECE_BYTES):
            await send({"type": "http.response.body", "body": bytes(piece), "more_body": True})
            await asyncio.sleep(0)  # Others are served, and a lost connection is noticed.


class _Refusal(_Answer):
    """Drops what still comes for a moment: a close with unread bytes can destroy the answer."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._send_body(send)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while scope["state"]["connection"].is_sending and (await receive()).get(
                    "more_body"
                ):
                    pass
        await send({"type": "http.response.body"})


class Application:
    def __init__(
        self,
        collection: ServedCollection,
        until: datetime.datetime | None,
        share_result: bool,
        workers: Executor,
    ) -> None:
        self._collection, self._until, self._shares = collection, until, share_result
        self._workers, self._intake = workers, Intake(collection)
        self._page, self._page_expires, self._rendering = "", 0.0, asyncio.Lock()
        self.changed = threading.Event()
        self.aggregator_told = threading.Event()
        """Clear from a release until the aggregator has asked whether more is needed."""
        self.aggregator_told.set()
        posts = [
            (routes.SUBMISSION, Kind.SUBMISSION, self._submission),
            (routes.REQUEST, Kind.QUESTION, self._request),
            (routes.RELEASE, Kind.RELEASE, self._release),
            (routes.RESULT, Kind.QUESTION, self._result),
        ]
        self.asgi = Starlette(
            routes=[
                Route("/", self._front_page),
                Route("/healthz", self._health),
                *(
                    Route(path, functools.partial(self._post, kind, work), methods=["POST"])
                    for path, kind, work in posts
                ),
            ],
            exception_handlers=dict.fromkeys(
                [
                    HTTPException,
                    ClientDisconnect,
                    ProtocolError,
                    TooFewClientsError,
                    InputError,
                    OSError,
                ],
                _refuse,
            ),
        )
        self.asgi.router.redirect_slashes = False  # A redirect would lose a proxy's prefix.

    async def _health(self, request: Request) -> Response:
        return _Answer(200, "ok\n")

    async def _front_page(self, request: Request) -> Response:
        """It is kept for a moment, so that visitors cannot keep the store busy."""
        async with self._rendering:
            if time.monotonic() >= self._page_expires:
                self._page = await asyncio.to_thread(self._render)
                self._page_expires = time.monotonic() + _PAGE_SECONDS
        return _Answer(200, self._page, "text/html")

    def _render(self) -> str:
        collection = self._collection
        name, members = collection.agreement.terms.name, len(collection.agreement.cohort)
        submitted, closed = members - len(collection.missing), bool(collection.closed_at)
        return page.render(name, self._until, submitted, members, closed=closed)

    async def _post(
        self, kind: Kind, work: Callable[[Buffer], Response], request: Request
    ) -> Response:
        size = 0
        async with self._intake.message(kind, request) as view:
            try:
                loop = asyncio.get_running_loop()
                answer = await loop.run_in_executor(self._workers, work, view)
                size = len(answer.body)
            finally:
                reading = size / connections.LEAST_BYTES_A_SECOND
                request.state.connection.allow(connections.SILENT_SECONDS + reading)
        return answer

    def _submission(self, data: Buffer) -> Response:
        receipt = self._collection.add_sealed(data)
        self._page_expires = 0.0
        self.changed.set()
        return _Answer(200, receipt, routes.SEALED)

    def _request(self, question: Buffer) -> Response:
        if self._collection.asker(question) != AGGREGATOR:
            raise HTTPException(403, "only the aggregator is asked for a release")
        if not self._collection.closed_at:
            return _Answer(202, "the collection is still open")
        try:
            request = self._collection.request()
        finally:
            self.aggregator_told.set()
        return _Answer(204) if request is None else _Answer(200, request, routes.SEALED)

    def _release(self, data: Buffer) -> Response:
        if not self._collection.closed_at:
            raise HTTPException(409, "the collection is still open")
        self.aggregator_told.clear()
        try:
            self._collection.receive(data)
        except (ProtocolError, TooFewClientsError):
            self.aggregator_told.set()
            raise
        except InputError:  # Its words may tell of the sum.
            if not self._collection.has_release(data):
                raise
            self.aggregator_told.set()
            raise HTTPException(409, "the release gave no result; its log says why") from None
        finally:
            self.changed.set()  # A release that ends the collection in failure is stored too.
        return _Answer(204)

    def _result(self, question: Buffer) -> Response:
        asker = self._collection.asker(question)
        if not self._shares:
            raise HTTPException(
                403, "it does not share the result; its operator can, with --share-result"
            )
        if self._collection.result is None:
            closed = self._collection.closed_at
            return _Answer(
                202, f"the collection {'waits for the aggregator' if closed else 'is still open'}"
            )
        return _Answer(200, self._collection.result_for(asker), routes.SEALED)


async def _refuse(request: Request, error: Exception) -> Response:
    """Even an authentic message may be a stranger's replay, so no reason names a member."""
    if isinstance(error, HTTPException):
        unknown = "there is nothing at this path; check the URL and any proxy's prefix"
        return _Refusal(error.status_code, unknown if error.status_code == 404 else error.detail)
    if isinstance(error, ClientDisconnect):
        return _Answer(400)
    if not isinstance(error, ProtocolError | TooFewClientsError):
        log.warning("a member could not be served: %s", error)
        return _Refusal(503, "the server cannot use its stored collection; its log says why")
    reason = str(error)
    for part in error.parts:
        if isinstance(part, Party) and part.id not in (SERVER, AGGREGATOR):
            reason = reason.replace(str(part), "a member", 1)
    return _Refusal(400, reason)
