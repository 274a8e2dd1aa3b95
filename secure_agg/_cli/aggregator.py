"""The `aggregator` command."""

from typing import Annotated

from typer import Option

import secure_agg as sa
from secure_agg._cli import display, options


def aggregator(
    roster: options.RosterFile,
    key: options.KeyFile,
    connect: options.Connect,
    state: options.State = None,
    timeout: options.Patience = None,
    stay: Annotated[
        bool, Option("--stay", help="When a server closes, wait for the next one.")
    ] = False,
) -> None:
    """Be the aggregator, until the server closes or, with --stay, for one server after another."""
    secret = options.passphrase_for(key)
    with (
        display.status_lines(),
        sa.Aggregator(
            roster, key, connect, state=state, timeout=timeout, passphrase=secret, stay=stay
        ) as own,
    ):
        own.run()
