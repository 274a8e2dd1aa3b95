"""The `serve`, `join` and `aggregator` commands."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import secure_agg as sa
from secure_agg._cli import display, options
from secure_agg._cli.outputs import Output
from secure_agg._cli.tensor_files import Input
from secure_agg._cli.terms_options import TermsOptions, takes_terms
from secure_agg_crypto.identity import key_files


@takes_terms
def serve(
    roster: options.RosterFile,
    key: options.KeyFile,
    listen: Annotated[str, Option(metavar="HOST:PORT")],
    like: Annotated[
        Path, Option(metavar="PATH", help="A file or model folder with the tensors to expect.")
    ],
    out: Annotated[Path, Option(metavar="PATH", help="Written whole, or not at all.")],
    settings: TermsOptions,
    keep_dtypes: options.KeepDtypes = False,
    protocol: options.Protocol = "pairwise",
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each stage; then the silent drop out.")
    ] = None,
) -> None:
    """Be the server of one round."""
    source = Input(like, configs=True)
    template = source.template()
    output = Output(out, template, source.files, keep_dtypes=keep_dtypes)
    keywords = settings.keywords(template.like)
    with (
        display.status_lines(),
        sa.Server(
            roster, key, listen, protocol=protocol, timeout=timeout, **_unlock(key)
        ) as server,
    ):
        print(f"listening on {server.address}", file=sys.stderr)
        result = server.aggregate(sa.Terms(template.like, **keywords))
        output.write(result.value)
    display.show_report(result.report)


def join(
    file: Annotated[Path, Argument(metavar="PATH", help="This client's file or model folder.")],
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
    value = Input(file).load()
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
