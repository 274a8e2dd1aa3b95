"""Carries the executor service's calls over gRPC."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import federated_language as fl
import grpc

from federating_strategies.serialization import protos
from secure_agg._addresses import check_free, parse_address
from secure_agg._service import rpc
from secure_agg._service.handlers import Handlers
from secure_agg._service.store import Store
from secure_agg_crypto.errors import InputError, SecureAggError

_MAX_WAITING_CALLS = 100_000

_log = logging.getLogger(__name__)


def read_credentials(certificate: Path, key: Path, client_ca: Path) -> grpc.ServerCredentials:
    """Returns TLS credentials that admit only callers whose certificate `client_ca` signed."""
    try:
        chain, private, roots = certificate.read_bytes(), key.read_bytes(), client_ca.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    # gRPC would report a bad file only as a failure to bind.
    probe = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        probe.load_cert_chain(certificate, key, password=lambda: b"")
    except ssl.SSLError:
        raise InputError(
            f"{certificate} and {key} must be a PEM certificate and its unencrypted PEM key"
        ) from None
    try:
        probe.load_verify_locations(client_ca)
    except ssl.SSLError:
        raise InputError(f"{client_ca} holds no PEM certificate") from None
    return grpc.ssl_server_credentials([(private, chain)], roots, require_client_auth=True)


@contextlib.asynccontextmanager
async def serving(
    listen: str,
    factory: fl.framework.ExecutorFactory,
    store: Store,
    *,
    credentials: grpc.ServerCredentials | None = None,
    allow_unsafe_ops: bool = False,
) -> AsyncIterator[str]:
    """Runs the service, and yields its address; port 0 picks a free port."""
    host, port = parsed = parse_address(listen, any_host=True)
    if credentials is None and not parsed.is_loopback:
        raise InputError(
            f"{host} is not a loopback address, and callers can run any computation; "
            "listen on 127.0.0.1, or give --tls-cert, --tls-key and --tls-client-ca"
        )
    check_free(parsed)
    try:  # gRPC would log a failure to bind by itself, and raise it without the reason.
        family, *_, bound = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        socket.create_server(bound, family=family).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {listen}: {error}") from None
    handlers = Handlers(factory, store, allow_unsafe_ops=allow_unsafe_ops)
    methods = {name: _method(handlers, name, store.limits.message_bytes) for name in rpc.METHODS}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(rpc.SERVICE, methods)],
        options=[
            ("grpc.max_receive_message_length", store.limits.message_bytes),
            # A context creates all members of an argument at once; gRPC would cancel past 1000.
            ("grpc.server.max_pending_requests", _MAX_WAITING_CALLS),
            ("grpc.server.max_pending_requests_hard_limit", _MAX_WAITING_CALLS),
            ("grpc.so_reuseport", 0),
        ],
    )
    try:
        if credentials is None:
            port = server.add_insecure_port(listen)
        else:
            port = server.add_secure_port(listen, credentials)
    except RuntimeError:
        raise InputError(
            f"cannot listen on {listen}: the port is in use, or the address is not this machine's"
        ) from None
    await server.start()
    sweeper = asyncio.create_task(_free_idle(store))
    try:
        yield f"{host}:{port}"
    finally:
        sweeper.cancel()
        await server.stop(grace=1)


def _method(handlers: Handlers, name: str, max_reply_bytes: int) -> Any:
    # Bytes in and out: gRPC's own hooks would report a malformed request as an internal error.
    async def call(data: bytes, context: Any) -> Any:
        try:
            request = await asyncio.to_thread(
                protos.parse, rpc.METHODS[name][0], data, "the request"
            )
            graphs = rpc.ELEMENTS_HEADER not in map(tuple, context.invocation_metadata() or ())
            reply = protos.dump(await handlers.handle(request, dataset_graphs=graphs), "the reply")
            if len(reply) > max_reply_bytes:
                raise rpc.LimitError(
                    f"the reply has {len(reply)} bytes, and the limit is {max_reply_bytes}; "
                    "select its parts, or raise --max-message-mib"
                )
            return reply
        except Exception as error:
            if not isinstance(error, SecureAggError):
                _log.exception("%s failed", name)
            status = rpc.to_status(error)
        return await context.abort(*status)

    return grpc.unary_unary_rpc_method_handler(call)


async def _free_idle(store: Store) -> None:
    while True:
        await asyncio.sleep(min(store.limits.idle_seconds, 10))
        store.free_idle()
