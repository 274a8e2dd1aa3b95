"""The `keygen` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from secure_agg._cli import options
from secure_agg_crypto.identity import key_files


def keygen(
    name: Annotated[str, Argument(metavar="NAME", help="The party's name in rosters.")],
    folder: Annotated[
        Path, Option("--dir", metavar="DIR", help="Where the two files go.")
    ] = Path(),
    passphrase: Annotated[
        bool, Option("--passphrase", help=f"Ask for one, or read {options.PASSPHRASE_VARIABLE}.")
    ] = False,
) -> None:
    """Make a party's identity: DIR/NAME.key, to keep secret, and DIR/NAME.pub, to hand out."""
    secret = options.ask_passphrase("New passphrase: ", confirm=True) if passphrase else None
    path = key_files.generate_key(name, folder, passphrase=secret)
    public = key_files.load_public(path.with_suffix(".pub"))
    print(f"wrote {path} (secret) and {path.with_suffix('.pub')}", file=sys.stderr)
    print(f"{public.fingerprint}  {public.name}")
