"""The `executor-service` command."""

import asyncio
import contextlib
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from secure_agg_crypto.errors import InputError

_MIB = 2**20


def executor_service(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Loopback unless TLS is on. Port 0 picks one.")
    ],
    protocol: Annotated[
        str, typer.Option(metavar="NAME", help="pairwise, two-server, paillier or prio3.")
    ] = "pairwise",
    tls_cert: Annotated[Path | None, typer.Option(help="The service's certificate (PEM).")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key (PEM).")] = None,
    tls_client_ca: Annotated[
        Path | None, typer.Option(help="Admit only callers that these certificates signed (PEM).")
    ] = None,
    allow_unsafe_ops: Annotated[
        bool,
        typer.Option("--allow-unsafe-ops", help="Let callers' graphs touch files or call Python."),
    ] = False,
    idle_seconds: Annotated[
        float, typer.Option(help="Free an executor and its values after this long unused.")
    ] = 600,
    max_message_mib: Annotated[int, typer.Option(help="Limit on a request or a reply.")] = 512,
    max_stored_mib: Annotated[int, typer.Option(help="Limit on the size of all values.")] = 4096,
    max_values: Annotated[int, typer.Option(help="Limit on the number of values.")] = 100_000,
    max_executors: Annotated[int, typer.Option(help="Limit on open executors.")] = 256,
    max_clients: Annotated[int, typer.Option(help="Limit on an executor's clients.")] = 10_000,
) -> None:
    """Run other programs' federated computations, TFF's included, with secure aggregation.

    This is a simulation: the caller supplies every client's data, and the service sees it all.

    It prints its address once it listens. Callers share the limits on storage and executors. A
    struct or a selection counts in full, though it shares memory with its source. A struct may have
    100,000 parts, and as many calls may wait. A value that holds a function can only be called or
    selected from.
    """
    import secure_agg
    from secure_agg._service import server, store

    limits = store.ServiceLimits(
        message_bytes=max_message_mib * _MIB,
        stored_bytes=max_stored_mib * _MIB,
        values=max_values,
        executors=max_executors,
        clients=max_clients,
        idle_seconds=idle_seconds,
    )
    credentials = None
    if tls_cert and tls_key and tls_client_ca:
        credentials = server.read_credentials(tls_cert, tls_key, tls_client_ca)
    elif tls_cert or tls_key or tls_client_ca:
        raise InputError("TLS needs all three of --tls-cert, --tls-key and --tls-client-ca")
    factory = secure_agg.executor_factory(protocol=protocol, allow_unsafe_ops=allow_unsafe_ops)

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(NotImplementedError):  # Windows has KeyboardInterrupt alone.
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with server.serving(
            listen,
            factory,
            store.Store(limits),
            credentials=credentials,
            allow_unsafe_ops=allow_unsafe_ops,
        ) as address:
            print(f"Simulating clients with the {protocol} protocol, at", file=sys.stderr)
            print(address, flush=True)
            await stop.wait()
        # A computation that is still running delays the exit; a second signal does not wait.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)

    asyncio.run(run())
