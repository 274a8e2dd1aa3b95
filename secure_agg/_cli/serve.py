"""The `serve` command."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from secure_agg._cli import destination, display, options
from secure_agg._cli.subject import Subject
from secure_agg._cli.subject_options import takes_subject
from secure_agg._cli.terms_options import TermsOptions, fixed_terms, starting_model, takes_terms
from secure_agg._model_files import model_checks, outputs, rescue, safetensors_files
from secure_agg._model_files.tensor_files import Input, named
from secure_agg._records.record import FILE_NAME
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.report import Result
from secure_agg_crypto.structure.sizes import check_memory

log = logging.getLogger("secure_agg")


@takes_terms
@takes_subject("The agreed terms. --like then lays out the output.")
def serve(
    *,
    roster: options.RosterFile,
    key: options.KeyFile,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where members connect. Port 0 picks one.")
    ],
    subject: Subject,
    like: options.Like = None,
    out: Annotated[Path, Option(metavar="PATH", help="Written whole, or not at all.")],
    name: options.RoundName = None,
    settings: TermsOptions,
    keep_dtypes: options.KeepDtypes = False,
    clients: Annotated[
        list[str] | None,
        Option(metavar="NAME,...|N", help="The cohort, or how many to draw from those connected."),
    ] = None,
    require_all: Annotated[
        bool, Option("--require-all", help="Release nothing unless the whole cohort is in.")
    ] = False,
    share_result: Annotated[
        bool, Option("--share-result", help="Send the result to the clients that are in it.")
    ] = False,
    report: options.ReportFile = None,
    state: options.State = None,
    protocol: options.Protocol = "pairwise",
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each stage; then the silent drop out.")
    ] = None,
    gather_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="For members to connect. By default, as --timeout."),
    ] = None,
    phases: Annotated[
        bool, Option("--phases", help="Show the time and bytes of each phase.")
    ] = False,
) -> None:
    """Be the server of one round.

    Give `--terms`, `--study`, or `--like` with the options that make terms. **With `--updates` the
    values of `--like` are sent to the members.** If a name in `--clients` holds a comma, repeat the
    option for each name.

    `--report` is written after a round that succeeds. It has the fields of `sa.Report`, the terms'
    `name` and `fingerprint`, and the `protocol`. Under privacy it has this round's `epsilon`,
    `delta`, and `total_epsilon` for all rounds, and the error bounds and `clipped` are null.
    Without privacy those three are null.
    """
    from secure_agg._grpc.server import PublishingServer

    source = Input(like, configs=True) if like else None
    if (terms := subject.path) and (flags := settings.flags() + ["--name"] * (name is not None)):
        raise InputError(f"{flags[0]} cannot go with --terms, which fixes it; edit {terms}")
    if (agreed := fixed_terms(subject)) and terms:
        template = destination.template_for(agreed, terms, source)
    elif source is not None:
        template = source.excluding(settings.exclude or ()).template()
    else:
        raise InputError("give --terms, or --like with a file of the tensors to expect, or --study")
    digests = model_checks.digests(source.settings() if source else {})
    folder = state or Path(f"{key}.state")
    in_use = [roster, key, folder / FILE_NAME, *filter(None, [terms])]
    in_use += source.files if source else []
    output = subject.output(out, template, in_use, keep_dtypes=keep_dtypes)
    output.labels = agreed.like if agreed else None
    if report is not None:
        destination.check_report(report, in_use, out)
    settled = agreed or settings.terms(template.like, name=name or "", model_settings=digests)
    broadcast = starting_model(source, settled.exclude) if settled.updates else None
    display.show_warnings(settings.idle_exclusions([source] if source else []))
    chosen = None if protocol == "pairwise" else protocol  # The default may be an oversight.
    display.show_warnings(options.unproved(settled.max_total, chosen))
    published = _publisher(subject, folder)
    unwritten: list[str] = []
    with display.status_lines(), display.holding_warnings() as held:
        finished = written = False
        try:
            with PublishingServer(
                roster,
                key,
                listen,
                protocol=protocol,
                timeout=timeout,
                gather_timeout=gather_timeout,
                state=state,
                passphrase=options.passphrase_for(key),
            ) as server:
                server.published = published
                check_memory(settled.like)
                offered = settled
                if digests and not settled.model_settings:  # The output gets these settings.
                    offered = dataclasses.replace(settled, model_settings=digests)
                log.info("listening on %s", server.address)
                result = server.aggregate(
                    offered,
                    broadcast,
                    clients=_cohort(clients),
                    require_all=require_all,
                    share_result=share_result,
                )
                finished = True
                with contextlib.suppress(*rescue.FAULTS):
                    output.write(published(result).value)
                    written = True
        except KeyboardInterrupt:
            if not finished:  # A finished sum is written all the same.
                raise
        if not written:  # The members have had a clean end, and their descriptors are free.
            with _noting(unwritten):
                output.deliver(published(result).value, folder)
                written = True
        if report is not None:
            text = destination.report_text(result.report, settled, protocol)
            with _noting(unwritten):
                _write_report(text, report, folder)
    shown = subject.shown_report(result.report)
    display.show_report(shown, settled.privacy, settled.l2_bound, phases=phases)
    display.show_warnings(held + model_checks.of_factors(named(template.like)))
    if written:
        display.show_written(out, len(result.report.included), len(result.report.dropped))
    if unwritten:
        raise rescue.UnwrittenError("; ".join(unwritten))


def _publisher(subject: Subject, state: Path) -> Callable[[Result], Result]:
    """Publishes the round's result once. If that fails, the sums are kept: no rerun has them."""
    made: list[Result] = []

    def published(result: Result) -> Result:
        def keep(folder: Path) -> Path:
            path = folder / f"sums{safetensors_files.SUFFIX}"
            safetensors_files.write(path, named(result.value), {})
            return path

        if not made:
            rescue.write_or_keep(
                lambda: made.append(subject.published(result)), keep, "a file of the sums", state
            )
        return made[0]

    return published


@contextlib.contextmanager
def _noting(unwritten: list[str]) -> Iterator[None]:
    try:
        yield
    except rescue.UnwrittenError as error:
        unwritten.append(str(error))


def _write_report(text: bytes, path: Path, state: Path) -> None:
    rescue.write_or_keep(
        lambda: outputs.write_bytes(path, text),
        lambda folder: outputs.write_bytes(folder / "report.json", text),
        "the report",
        state,
    )


def _cohort(texts: list[str] | None) -> list[str] | int | None:
    """One name is never a cohort, so a lone text is a number or a list."""
    if not texts or len(texts) > 1:
        return texts or None
    if texts[0].isdecimal() and len(texts[0]) < 20:
        return int(texts[0])
    return [name.strip() for name in texts[0].split(",")]
