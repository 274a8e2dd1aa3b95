"""The `study` command."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from secure_agg._cli import display, options
from secure_agg._model_files import outputs
from secure_agg_crypto.errors import InputError


def study(
    like: Annotated[
        Path | None,
        Option(metavar="FILE", help="Rows to draft a study for. Only their header is used."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="For the draft; never replaced. Without it, only print."),
    ] = None,
    sheet: options.Sheet = None,
    source: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="Show what this study asks and reveals."),
    ] = None,
) -> None:
    """Draft a study of the sites' rows, or show what one reveals, with a fingerprint to compare."""
    if source is not None:
        if like or out or sheet is not None:
            raise InputError(
                "--from only shows a study, so --like, --out and --sheet cannot go too"
            )
        _show(source)
    elif like is not None:
        _write_draft(like, sheet, out)
    else:
        raise InputError("give --like with a file of rows, or --from with a study")


def _show(path: Path) -> None:
    from secure_agg._cli.study_subject import fingerprint_line
    from secure_agg.studies import Study, _account

    loaded = Study.load(path)
    display.show_lines([*_account.account(loaded), fingerprint_line(loaded)])


def _write_draft(rows: Path, sheet: str | None, out: Path | None) -> None:
    from secure_agg.studies import _draft, _rows

    if out is not None:
        if os.path.lexists(out):
            raise InputError(f"{out} exists, and a draft never replaces a file; give a new name")
        outputs.check_file(out, ())
    text = _draft.draft(_rows.header(rows, sheet=sheet))
    if out is None:
        display.show_lines(text.splitlines())
        display.say("not saved: give --out FILE to write this draft")
    else:
        outputs.write_bytes(out, text.encode())
        display.say(f"wrote {out}; fill it in, then see what it reveals with `study --from`")
