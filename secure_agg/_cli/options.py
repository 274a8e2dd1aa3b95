"""The options that several commands share."""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from secure_agg_crypto.errors import InputError

PASSPHRASE_VARIABLE = "SECURE_AGG_PASSPHRASE"

Protocol = Annotated[str, Option(metavar="NAME", help="pairwise, two-server or paillier.")]
KeepDtypes = Annotated[
    bool,
    Option("--keep-dtypes", help="Give the result the template's dtypes. Integers are rounded."),
]
Backend = Annotated[str, Option(metavar="NAME", help="Where clients run: local or ray.")]
RayAddress = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to join.")]
RosterFile = Annotated[Path, Option(metavar="FILE", help="The roster.")]
KeyFile = Annotated[Path, Option(metavar="FILE", help="This party's .key file.")]
Connect = Annotated[str, Option(metavar="HOST:PORT", help="The server.")]
Patience = Annotated[
    float | None, Option(metavar="SECONDS", help="Give up if the server is unreachable this long.")
]


def ask_passphrase(prompt: str, *, confirm: bool = False) -> str:
    if (passphrase := os.environ.get(PASSPHRASE_VARIABLE)) is not None:
        return passphrase
    if not sys.stdin.isatty():
        raise InputError(f"a passphrase is needed: set {PASSPHRASE_VARIABLE}, or use a terminal")
    passphrase = getpass.getpass(prompt)
    if confirm and passphrase != getpass.getpass("Once more: "):
        raise InputError("the two passphrases differ")
    return passphrase
