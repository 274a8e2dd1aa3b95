"""Where a round's result and its report go, and what is said of them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import secure_agg as sa
from secure_agg._cli import display, misfits
from secure_agg._model_files import model_checks, outputs
from secure_agg._model_files.tensor_files import Input, Template, first_mismatch, template_of
from secure_agg_crypto.errors import InputError, concerning
from secure_agg_crypto.rounds.report import Report
from secure_agg_crypto.structure.sizes import check_memory
from secure_agg_crypto.terms.fingerprints import fingerprint

_REPORT_BYTES = 2**16


def template_for(terms: sa.Terms, path: Path, source: Input | None) -> Template:
    """The layout of the output, for the terms in the file `path`. `source` is `--like`."""
    with concerning(str(path)):
        check_memory(terms.like)
        bare = template_of(terms.like)
    if source is None:
        return bare
    source = source.excluding(terms.exclude)
    template = source.template()
    with misfits.advising(terms, lambda: [template.like]):
        if mismatch := first_mismatch(template.like, bare.like, dtypes=True):
            raise InputError(f"{source.path} does not match {path}: {mismatch}")
    model_checks.check(source.path, source.settings(), terms)
    return template


def check_report(report: Path, in_use: Sequence[Path], *written: Path) -> None:
    """`written` is `--out`, and what goes beside it."""
    outputs.check_file(report, in_use)
    outputs.check_room(report, _REPORT_BYTES)
    if os.path.realpath(report) in map(os.path.realpath, written):
        raise InputError("--report and --out name the same file")


def report_text(report: Report, terms: sa.Terms, protocol: str) -> bytes:
    about = {"name": terms.name, "fingerprint": fingerprint(terms), "protocol": protocol}
    text = json.dumps(about | display.report_fields(report, terms.privacy), indent=2)
    return f"{text}\n".encode()
