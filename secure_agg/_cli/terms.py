"""The `terms` command."""

import itertools
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import secure_agg as sa
from secure_agg._cli import display, fitting, options
from secure_agg._cli.subject import Subject
from secure_agg._cli.terms_options import TermsOptions, fixed_terms, takes_terms
from secure_agg._cli.terms_summary import summary
from secure_agg._model_files import model_checks, reading
from secure_agg._model_files.tensor_files import Input
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import replacing


@takes_terms
def terms(
    *,
    like: options.Like = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Without it, only print.")] = None,
    name: options.RoundName = None,
    settings: TermsOptions,
    source: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Only show these terms.")
    ] = None,
) -> None:
    """Write the terms that all members agree on, and print a fingerprint to compare."""
    if source is not None and (like or out or name is not None or settings.flags()):
        raise InputError("--from only shows terms; to change them, edit the file or use --like")
    if fixed := fixed_terms(Subject(source)):
        made = fixed
    elif like is not None:
        model = Input(like)
        template, digests = model.template().like, model_checks.digests(model.settings())
        made = settings.terms(template, name=name or "", model_settings=digests)
    else:
        raise InputError("give --like with a file of the tensors to expect, or --from")
    fitting.trial_encoding(made)  # Refuses bounds that no round could hold.
    if out is not None:
        _keep_earlier(out, made)
        made.save(out)
    display.show_lines(summary(made))
    display.show_warnings(model_checks.of_factors(leaf.path for leaf in made.like.leaves))
    if out is None and source is None:
        print("not saved: give --out FILE to write these terms", file=sys.stderr)


def _keep_earlier(path: Path, new: sa.Terms) -> None:
    """An edited number leaves no trace of the hand, so any file that would change is kept."""
    if not os.path.lexists(path):
        return
    try:
        sa.Terms.load(path)
    except InputError as error:
        raise InputError(f"{error}; so it is not overwritten") from None
    with reading.reporting(path):
        earlier = path.read_bytes()
    if earlier != str(new).encode():
        names = (Path(f"{path}.bak{number if number > 1 else ''}") for number in itertools.count(1))
        backup = next(name for name in names if not os.path.lexists(name))
        with replacing(backup) as partial:
            partial.write_bytes(earlier)
        print(f"kept the earlier terms as {backup}", file=sys.stderr)
