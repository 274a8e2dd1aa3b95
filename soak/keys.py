"""Makes a deployment's keys and roster with the `secure-agg` command."""

import contextlib
import io
import runpy
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

SERVER, AGGREGATOR, ROSTER = "hub", "agg", "roster.toml"


def make_keys(folder: Path, clients: Sequence[str]) -> None:
    for name in (SERVER, AGGREGATOR, *clients):
        _command("keygen", name, "--dir", folder)
    server, aggregator, *members = (folder / f"{n}.pub" for n in (SERVER, AGGREGATOR, *clients))
    operators = "--server", server, "--aggregator", aggregator
    _command("roster", *operators, "--out", folder / ROSTER, *members)


def _command(*arguments: object) -> None:
    """Runs in this process, since starting one for each key would take longer than the round."""
    shown = io.StringIO()
    try:
        with (
            mock.patch("sys.argv", ["secure-agg", *map(str, arguments)]),
            contextlib.redirect_stdout(shown),
            contextlib.redirect_stderr(shown),
        ):
            runpy.run_module("secure_agg", run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise RuntimeError(f"secure-agg {arguments[0]} failed: {shown.getvalue()}") from None
