"""The `serve`, `join` and `aggregator` commands."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import secure_agg as sa
from secure_agg._cli import display, options, tensor_files
from secure_agg_crypto.identity import key_files


def serve(
    roster: options.RosterFile,
    key: options.KeyFile,
    listen: Annotated[str, Option(metavar="HOST:PORT")],
    like: Annotated[Path, Option(metavar="FILE", help="The names, shapes and dtypes to expect.")],
    out: Annotated[Path, Option(metavar="FILE", help="Written whole, or not at all.")],
    protocol: options.Protocol = "pairwise",
    mean: options.Mean = False,
    float_bound: options.FloatBound = None,
    max_input: options.MaxInput = None,
    max_weight: Annotated[
        float | None, Option(metavar="W", help="With --mean: clients give a --weight up to this.")
    ] = None,
    clip: options.Clip = False,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each stage; then the silent drop out.")
    ] = None,
) -> None:
    """Be the server of one round."""
    template = tensor_files.read(like)
    tensor_files.check_output(out, template, [like])
    bounds: dict[str, Any] = {**options.sum_bounds(mean, max_input), "float_bound": float_bound}
    if max_weight is not None:
        if not mean:
            raise sa.InputError("--max-weight needs --mean")
        bounds["max_weight"] = max_weight
    with (
        display.status_lines(),
        sa.Server(
            roster, key, listen, protocol=protocol, timeout=timeout, **_unlock(key)
        ) as server,
    ):
        print(f"listening on {server.address}", file=sys.stderr)
        aggregate: Callable[..., sa.Result] = server.mean if mean else server.sum
        result = aggregate(like=template, clip=clip, **bounds)
        tensor_files.write(out, result.value)
    display.show_report(result.report)


def join(
    file: Annotated[Path, Argument(metavar="FILE", help="This client's private value.")],
    roster: options.RosterFile,
    key: options.KeyFile,
    connect: options.Connect,
    weight: Annotated[float | None, Option(metavar="W", help="For a weighted mean.")] = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="For the round record. By default KEY.state.")
    ] = None,
    timeout: options.Patience = None,
) -> None:
    """Be a client in one round."""
    value = tensor_files.read(file)
    given = value if weight is None else sa.Weighted(value, weight)
    with (
        display.status_lines(),
        sa.Client(roster, key, connect, state=state, timeout=timeout, **_unlock(key)) as client,
    ):
        outcomes = client.run(lambda _: given, rounds=1)
    if not outcomes:
        raise sa.ProtocolError("the server closed before this client took part in a round")
    if not outcomes[0].included:
        raise sa.ProtocolError(f"this client is not in the result: {outcomes[0].reason}")


def aggregator(
    roster: options.RosterFile,
    key: options.KeyFile,
    connect: options.Connect,
    state: Annotated[Path, Option(metavar="DIR", help="For the record of released rounds.")],
    timeout: options.Patience = None,
) -> None:
    """Be the aggregator, until the server closes."""
    with (
        display.status_lines(),
        sa.Aggregator(roster, key, connect, state=state, timeout=timeout, **_unlock(key)) as party,
    ):
        party.run()


def _unlock(key: Path) -> dict[str, Any]:
    if not key_files.needs_passphrase(key):
        return {}
    return {"passphrase": options.ask_passphrase(f"Passphrase for {key}: ")}
