"""The `result` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from secure_agg._cli import display, options
from secure_agg._cli.party import OwnFiles, record_in
from secure_agg._cli.signed_results import ResultFiles
from secure_agg._cli.subject import Subject
from secure_agg._cli.subject_options import takes_subject
from secure_agg._model_files.tensor_files import Input
from secure_agg._parties.collected.sharing import keep_evidence


@takes_subject(options.NAMED_TERMS)
def result(
    roster: options.RosterFile,
    key: options.KeyFile,
    subject: Subject,
    url: Annotated[
        str, Option("--from", metavar="URL", help="A server with --share-result. It is waited for.")
    ],
    out: options.SignedOut,
    like: Annotated[
        Path | None, Option(metavar="PATH", help="A file or model folder that lays out the output.")
    ] = None,
    keep_dtypes: options.KeepDtypes = False,
    state: options.State = None,
    timeout: options.Waiting = None,
) -> None:
    """Fetch the result of a collection that this client is in, and keep its signature on record."""
    from secure_agg._http import client

    options.check_link(url, timeout)
    own = OwnFiles(roster, key, subject, state)
    source = Input(like, configs=True) if like else None
    files = ResultFiles(out, own, source, keep_dtypes=keep_dtypes)
    agreement = own.agreement("clients")
    record_in(own.state)  # It holds the submission that the result must name.
    with display.status_lines():
        shared = client.fetch_result(url, agreement, timeout=timeout)
    subject.check_shared(shared.value, files.template.like)
    fields = keep_evidence(shared.evidence.text, agreement.own, own.state).fields
    included, absent = list(fields["contributors"]), list(map(str, fields["absent"]))
    files.write(shared.value, shared.evidence)
    display.show_contributors(included, absent)
    display.show_written(out, len(included), len(absent))
