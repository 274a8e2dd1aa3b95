"""The `check` command."""

import sys

from secure_agg._cli import display, fitting, options
from secure_agg._cli.subject import Subject
from secure_agg._cli.subject_options import takes_subject
from secure_agg._model_files import model_checks
from secure_agg._model_files.tensor_files import Input
from secure_agg_crypto.errors import concerning
from secure_agg_crypto.structure.sizes import check_memory


@takes_subject("The agreed terms.", rows=True)
def check(
    file: options.OwnFile,
    subject: Subject,
    weight: options.Weight = None,
    like: options.StartedFrom = None,
) -> None:
    """Say whether a file fits the terms or the study, and what it would give. Nothing is sent.

    It says how many floats would be clipped. Or it lists what does not fit, suggests flags, and
    exits with status 2. The size of an update is checked only with `--like`.
    """
    agreed, terms = subject.required()
    with concerning(str(terms)):
        fitting.check_for_files(agreed)
        check_memory(agreed.like)
    own = subject.input(file)
    found = own.settings()
    doubts = model_checks.check_all(file, found, [agreed])
    unweighed = weight is None and agreed.max_weight is not None
    if weight is None and agreed.max_weight is not None:
        weight = agreed.max_weight // 1 if agreed.whole_weights else agreed.max_weight
    start = fitting.own_start(Input(like), agreed, terms) if like else None
    value = own.load()
    fit = fitting.try_input(agreed, file, value, weight, start)
    display.show_lines(subject.checked(file, value, fit))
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
