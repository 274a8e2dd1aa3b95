"""The `release` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from secure_agg._cli import display, options
from secure_agg._cli.party import OwnFiles, read_message, read_start, write_message
from secure_agg._cli.signed_results import repeatable
from secure_agg._cli.subject import Subject
from secure_agg._cli.subject_options import takes_subject
from secure_agg._model_files import outputs
from secure_agg._parties.collected.releasing import sealed_release
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.parties import SERVER
from secure_agg_crypto.rounds.sealed import PRELUDE_BYTES, Kind


@takes_subject(options.NAMED_TERMS)
def release(
    roster: options.RosterFile,
    key: options.KeyFile,
    subject: Subject,
    request: Annotated[
        Path | None, Argument(metavar="REQUEST", help="The file that `collect` wrote.")
    ] = None,
    url: Annotated[
        str | None,
        Option("--from", metavar="URL", help="Wait for this server to close, and answer it."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="For the answer to REQUEST. Safe to mail.")
    ] = None,
    state: options.State = None,
    timeout: options.Waiting = None,
) -> None:
    """Be the aggregator of a closed collection. Each name is released once."""
    if not (url is None) == (out is not None) == (request is not None):
        raise InputError("give either --from URL, or --out FILE and the REQUEST file")
    options.check_link(url, timeout)
    own = OwnFiles(roster, key, subject, state)
    with display.status_lines():
        if url is not None:
            _visit(url, own, timeout)
        elif request is not None and out is not None:
            _answer(request, out, own)


def _answer(request: Path, out: Path, own: OwnFiles) -> None:
    outputs.check_file(out, [*own.in_use, request])
    agreement = own.agreement("aggregator")
    size = agreement.sealer.prelude(Kind.REQUEST, read_start(request, PRELUDE_BYTES), [SERVER]).size
    reply = sealed_release(agreement, read_message(request, 2 * size), own.state)
    with repeatable():
        write_message(out, reply)
    display.say(f"wrote {out}; the server's operator gives it to `collect`")


def _visit(url: str, own: OwnFiles, timeout: float | None) -> None:
    from secure_agg._http import client

    agreement = own.agreement("aggregator")
    own.check_record()
    while (request := client.fetch_request(url, agreement, timeout=timeout)) is not None:
        client.send_release(url, sealed_release(agreement, request, own.state), timeout=timeout)
    display.say(f"{own.terms.name!r} is released; the server needs nothing more")
