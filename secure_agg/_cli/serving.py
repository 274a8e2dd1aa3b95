"""The `serve` command."""

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import secure_agg as sa
from secure_agg._cli import display, options, outputs
from secure_agg._cli.tensor_files import Input, Template, first_mismatch, template_of
from secure_agg._cli.terms_options import TermsOptions, takes_terms
from secure_agg._cli.terms_summary import fingerprint
from secure_agg._network.record import FILE_NAME
from secure_agg_crypto.errors import InputError, concerning
from secure_agg_crypto.files import replacing


@takes_terms
def serve(
    *,
    roster: options.RosterFile,
    key: options.KeyFile,
    listen: Annotated[str, Option(metavar="HOST:PORT")],
    terms: Annotated[
        Path | None,
        Option(metavar="FILE", help="The agreed terms. --like then only lays out the output."),
    ] = None,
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
    report: Annotated[Path | None, Option(metavar="FILE", help="Write the report as JSON.")] = None,
    state: options.State = None,
    protocol: options.Protocol = "pairwise",
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For each stage; then the silent drop out.")
    ] = None,
) -> None:
    """Be the server of one round."""
    source = Input(like, configs=True) if like else None
    if terms is not None:
        if flags := settings.flags() + ["--name"] * (name is not None):
            raise InputError(f"{flags[0]} cannot go with --terms, which fixes it; edit {terms}")
        agreed, template = _load(terms, source)
    elif source is not None:
        agreed, template = None, source.template()
    else:
        raise InputError("give --terms, or --like with a file of the tensors to expect")
    in_use = [roster, key, Path(state or f"{key}.state", FILE_NAME), *filter(None, [terms])]
    in_use += source.files if source else []
    output = outputs.Output(out, template, in_use, keep_dtypes=keep_dtypes)
    if report is not None:
        outputs.check_file(report, in_use)
        if os.path.realpath(report) == os.path.realpath(out):
            raise InputError("--report and --out name the same file")
    keywords = settings.keywords(template.like)
    with (
        display.status_lines(),
        sa.Server(
            roster,
            key,
            listen,
            protocol=protocol,
            timeout=timeout,
            state=state,
            passphrase=options.passphrase_for(key),
        ) as server,
    ):
        agreed = agreed or sa.Terms(template.like, name=name or "", **keywords)
        print(f"listening on {server.address}", file=sys.stderr)
        result = server.aggregate(
            agreed, clients=_cohort(clients), require_all=require_all, share_result=share_result
        )
        output.write(result.value)
    display.show_report(result.report)
    display.show_written(out, len(result.report.included), len(result.report.dropped))
    if report is not None:
        about = {"name": agreed.name, "fingerprint": fingerprint(agreed), "protocol": protocol}
        with replacing(report) as partial:
            text = json.dumps(about | dataclasses.asdict(result.report), indent=2)
            partial.write_text(f"{text}\n")


def _load(path: Path, source: Input | None) -> tuple[sa.Terms, Template]:
    terms = sa.Terms.load(path)
    with concerning(str(path)):
        bare = template_of(terms.like)
    if source is None:
        return terms, bare
    template = source.template()
    if mismatch := first_mismatch(template.like, bare.like, dtypes=True):
        raise InputError(f"{source.path} does not match {path}: {mismatch}")
    return terms, template


def _cohort(texts: list[str] | None) -> list[str] | int | None:
    """One name is never a cohort, so a lone text is a number or a list."""
    if not texts or len(texts) > 1:
        return texts or None
    if texts[0].isdecimal() and len(texts[0]) < 20:
        return int(texts[0])
    return [name.strip() for name in texts[0].split(",")]
