"""The client's end of a gRPC channel to an executor service."""

import asyncio
import atexit
import contextlib
import functools
import queue
import threading
from typing import Any

import grpc

from federating_strategies.serialization import protos
from secure_agg._addresses import parse_address
from secure_agg._service import rpc
from secure_agg_crypto.errors import InputError, InputTypeError, ProtocolError, SecureAggError

_BRIEF_CALL_SECONDS = 30
_EXIT_SECONDS = 2


class Connection:
    """Usable from any thread and any event loop, which a `grpc.aio` channel is not."""

    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        parsed = parse_address(address, any_host=True)
        options = [("grpc.max_receive_message_length", protos.MAX_MESSAGE_BYTES)]
        if parsed.is_loopback:
            options.append(("grpc.enable_http_proxy", 0))
        if isinstance(credentials, grpc.ChannelCredentials):
            self._channel = grpc.secure_channel(address, credentials, options)
        elif credentials is not None:
            raise InputTypeError("credentials must come from grpc.ssl_channel_credentials")
        elif parsed.is_loopback:
            self._channel = grpc.insecure_channel(address, options)
        else:
            raise InputError(
                f"{parsed.host} is not a loopback address, and the clients' data would travel "
                "in the clear; pass credentials=grpc.ssl_channel_credentials(...)"
            )
        self._address = address
        self._later = _background_queue()

    async def call(self, method: str, request: Any) -> Any:
        """Makes a call that takes as long as its computation does."""
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: Any) -> None:
            with contextlib.suppress(RuntimeError):  # The loop closed after cancelling the call.
                loop.call_soon_threadsafe(done.set)

        data = protos.dump(request, "the request")
        future = self._stub(method).future(data, metadata=[rpc.ELEMENTS_HEADER])
        future.add_done_callback(wake)
        try:
            await done.wait()
            return self._parse(method, future.result())
        except grpc.RpcError as failure:
            raise rpc.from_status(failure, self._address) from None
        finally:
            future.cancel()

    def call_briefly(self, method: str, request: Any) -> Any:
        """Blocks on a call that does no computing."""
        try:
            data = self._stub(method)(request.SerializeToString(), timeout=_BRIEF_CALL_SECONDS)
        except grpc.RpcError as failure:
            raise rpc.from_status(failure, self._address) from None
        return self._parse(method, data)

    def dispose(self, method: str, request: Any) -> None:
        """Frees something if the service can be reached; if not, its idle time does."""
        with contextlib.suppress(SecureAggError):
            self.call_briefly(method, request)

    def dispose_later(self, method: str, request: Any) -> None:
        """`dispose` for a finalizer, which may run while its thread holds one of gRPC's locks."""
        self._later.put(functools.partial(self.dispose, method, request))

    def _stub(self, method: str) -> Any:
        return self._channel.unary_unary(f"/{rpc.SERVICE}/{method}")

    def _parse(self, method: str, data: bytes) -> Any:
        try:
            return protos.parse(rpc.METHODS[method][1], data, f"the reply from {self._address}")
        except InputError as error:
            raise ProtocolError(str(error)) from None


@functools.cache
def _background_queue() -> queue.SimpleQueue[Any]:
    """Starts a thread that calls what is put in the queue."""
    work: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run() -> None:
        while True:
            work.get()()

    def finish() -> None:
        drained = threading.Event()
        work.put(drained.set)
        drained.wait(_EXIT_SECONDS)

    threading.Thread(target=run, name="secure-agg-dispose", daemon=True).start()
    atexit.register(finish)
    return work
