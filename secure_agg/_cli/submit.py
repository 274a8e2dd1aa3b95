"""The `submit` command."""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Option

import secure_agg as sa
from secure_agg._cli import display, fitting, options
from secure_agg._cli.party import OwnFiles, write_message
from secure_agg._cli.signed_results import repeatable
from secure_agg._cli.subject import Subject
from secure_agg._cli.subject_options import takes_subject
from secure_agg._model_files import model_checks, outputs
from secure_agg._model_files.tensor_files import Input, named
from secure_agg._parties.collected.agreement import Agreement
from secure_agg._parties.collected.sharing import keep_evidence, receipt_on_record
from secure_agg._parties.collected.submitting import sealed_submission
from secure_agg_crypto.errors import InputError, SecureAggError, concerning
from secure_agg_crypto.vectors.packing import Buffer


@takes_subject(options.NAMED_TERMS, rows=True)
def submit(
    file: options.OwnFile,
    roster: options.RosterFile,
    key: options.KeyFile,
    subject: Subject,
    to: Annotated[
        str | None, Option(metavar="URL", help="Send it to this server, and keep the receipt.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write it to a file that is safe to mail.")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Correct a submission, under two-server or prio3.")
    ] = False,
    skip_unchanged: Annotated[
        bool, Option("--skip-unchanged", help="Refuse an input that was uploaded before.")
    ] = False,
    weight: options.Weight = None,
    like: options.StartedFrom = None,
    epsilon: options.BudgetEpsilon = None,
    delta: options.BudgetDelta = None,
    protocol: options.CollectedProtocol = None,
    state: options.State = None,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="How long to retry an unreachable server. By default 300."),
    ] = None,
) -> None:
    """Submit to a collection, and leave. The same input gives the same submission again.

    Each use of `--replace` is charged to the budget. To resend a correction that you have already
    made, leave it out.
    """
    if (to is None) == (out is None):
        raise InputError("give either --to URL or --out FILE")
    options.check_link(to, timeout)
    own = OwnFiles(roster, key, subject, state)
    with concerning(str(own.terms_path)):
        fitting.check_for_files(own.terms)
    policy = sa.Policy(
        terms=[own.terms], epsilon=epsilon, delta=delta, skip_unchanged=skip_unchanged
    )
    source, base = subject.input(file), Input(like) if like else None
    doubts = model_checks.check_all(file, source.settings(), [own.terms])
    needs_start = base or own.terms.updates
    start = fitting.own_start(base, own.terms, own.terms_path) if needs_start else None
    value = source.load()
    with warnings.catch_warnings(action="ignore"):  # Submitting gives them.
        fitting.try_input(own.terms, file, value, weight, start)
    if out is not None:
        outputs.check_file(out, [*own.in_use, *source.files, *(base.files if base else ())])
        outputs.check_room(out, sum(array.size for array in named(value).values()))
    display.show_warnings([*doubts, *options.unproved(own.terms.max_total, protocol)])
    with display.status_lines():
        agreement = own.agreement("clients")
        submission = sealed_submission(
            own.terms,
            value if weight is None else sa.Weighted(value, weight),
            agreement.own,
            own.state,
            policy=policy,
            protocol=protocol,
            broadcast=start,
            replace=replace,
        )
        del value, start
        try:
            if out is not None:
                with repeatable():
                    write_message(out, submission)
                display.say(f"wrote {out}, which only the server can read; send it to its operator")
            elif to is not None:
                _send(submission, to, own, agreement, timeout)
        except SecureAggError as error:
            if replace:
                error.add_note("to repeat this same correction, leave out --replace")
            raise


def _send(
    submission: Buffer, url: str, own: OwnFiles, agreement: Agreement, timeout: float | None
) -> None:
    from secure_agg._http import client

    if kept := receipt_on_record(submission, own.terms.name, own.state):
        display.say(
            f"already submitted to {own.terms.name!r}, at {kept.fields['time']}, so nothing was "
            "sent; if the server has lost it, write it again with --out and send that file"
        )
        return
    with display.sending(len(submission)) as progress:
        receipt = client.send_submission(
            url, submission, agreement, timeout=timeout, progress=progress
        )
    fields = keep_evidence(receipt, agreement.own, own.state).fields
    display.say(f"submitted to {fields['name']!r} at {fields['time']}; the receipt is on record")
