"""The `check` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import secure_agg as sa
from secure_agg._cli import display, fitting, options
from secure_agg._cli.terms_summary import summary
from secure_agg._model_files import model_checks
from secure_agg._model_files.tensor_files import Input
from secure_agg_crypto.errors import concerning
from secure_agg_crypto.structure.sizes import check_memory


def check(
    file: options.OwnFile,
    terms: Annotated[Path, Option(metavar="FILE", help="The agreed terms.")],
    weight: options.Weight = None,
    like: options.StartedFrom = None,
) -> None:
    """Say whether a file fits the terms, and how many values would be clipped. Nothing is sent."""
    agreed = sa.Terms.load(terms)
    with concerning(str(terms)):
        fitting.check_for_files(agreed)
        check_memory(agreed.like)
    own = Input(file)
    found = own.settings()
    doubts = model_checks.check_all(file, found, [agreed])
    unweighed = weight is None and agreed.max_weight is not None
    if weight is None and agreed.max_weight is not None:
        weight = agreed.max_weight // 1 if agreed.whole_weights else agreed.max_weight
    start = fitting.own_start(Input(like), agreed, terms) if like else None
    fit = fitting.try_input(agreed, file, own.load(), weight, start)
    display.show_lines([*summary(agreed), f"{file} fits the terms; {fit}"])
    display.show_warnings(doubts)
    if found and not agreed.model_settings:
        print(f"no model's settings were checked: {terms} has no digests of them", file=sys.stderr)
    if unweighed:
        print("no weight was checked: join needs --weight, and check takes it", file=sys.stderr)
    if not fit.measured:
        print("no float's bound was checked: give the starting model as --like", file=sys.stderr)
    if fit.wiped:
        more = f" and {len(fit.wiped) - 1} more" if len(fit.wiped) > 1 else ""
        print(f"warning: {fit.wiped[0]}{more} would round to all zeros", file=sys.stderr)
