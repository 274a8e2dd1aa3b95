"""The options that several commands share."""

import getpass
import math
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.identity import key_files

PASSPHRASE_VARIABLE = "SECURE_AGG_PASSPHRASE"

Protocol = Annotated[
    str, Option(metavar="NAME", help="pairwise, all-or-nothing, two-server, paillier or prio3.")
]
CollectedProtocol = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="two-server, prio3 or all-or-nothing. By default the first if the roster has an "
        "aggregator, and otherwise the last. All parties must give the same, and a member cannot "
        "change it once it has submitted.",
    ),
]
NAMED_TERMS = "The agreed terms, which need a name."
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet with the rows.")]
StartedFrom = Annotated[
    Path | None,
    Option(metavar="PATH", help="For terms with updates: the model this client started from."),
]
SignedOut = Annotated[
    Path, Option(metavar="PATH", help="For the result. Its signature goes to PATH.signed.json.")
]
ReportFile = Annotated[Path | None, Option(metavar="FILE", help="Write the report as JSON.")]
Waiting = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Give up if the collection is not ready by then."),
]
KeepDtypes = Annotated[
    bool,
    Option("--keep-dtypes", help="Give the result the template's dtypes. Integers are rounded."),
]
Backend = Annotated[str, Option(metavar="NAME", help="Where clients run: local or ray.")]
RayAddress = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to join.")]
RosterFile = Annotated[Path, Option(metavar="FILE", help="The roster.")]
KeyFile = Annotated[Path, Option(metavar="FILE", help="This party's .key file.")]
Connect = Annotated[str, Option(metavar="HOST:PORT", help="The server.")]
OwnFile = Annotated[
    Path, Argument(metavar="PATH", help="This client's tensors, model folder or rows.")
]
Weight = Annotated[float | None, Option(metavar="W", help="For a weighted mean.")]
Like = Annotated[
    Path | None, Option(metavar="PATH", help="A file or model folder with the tensors to expect.")
]
BudgetEpsilon = Annotated[
    float | None,
    Option(metavar="E", help="A privacy budget for all rounds on record. Each then needs noise."),
]
BudgetDelta = Annotated[
    float | None, Option(metavar="D", help="With --epsilon: the chance of a greater loss.")
]
RoundName = Annotated[
    str | None, Option(metavar="TEXT", help="What the round is for. A member answers a name once.")
]
State = Annotated[
    Path | None, Option(metavar="DIR", help="For the round record. By default KEY.state.")
]
Patience = Annotated[
    float | None, Option(metavar="SECONDS", help="Give up if the server is unreachable this long.")
]


def check_link(url: str | None, timeout: float | None) -> None:
    """Refuses a mistyped address or timeout before anything is recorded."""
    if timeout is not None and not 0 < timeout < math.inf:
        raise InputError("--timeout must be a positive number of seconds")
    if url is not None:
        from secure_agg._http.endpoint import Endpoint

        Endpoint(url)


def ask_passphrase(prompt: str, *, confirm: bool = False) -> str:
    if (passphrase := os.environ.get(PASSPHRASE_VARIABLE)) is not None:
        return passphrase
    if sys.stdin is None or not sys.stdin.isatty():
        raise InputError(f"a passphrase is needed: set {PASSPHRASE_VARIABLE}, or use a terminal")
    passphrase = getpass.getpass(prompt)
    if confirm and passphrase != getpass.getpass("Once more: "):
        raise InputError("the two passphrases differ")
    return passphrase


def passphrase_for(key: Path) -> str | None:
    return ask_passphrase(f"Passphrase for {key}: ") if key_files.needs_passphrase(key) else None


def unproved(max_total: object, protocol: str | None) -> list[str]:
    """A warning for a vote that would run without proofs because a flag was forgotten."""
    if max_total is None or protocol is not None:
        return []
    return ["without --protocol prio3, nothing stops a cheat from passing max_total"]
