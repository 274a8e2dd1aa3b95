"""The `terms` command."""

import dataclasses
import itertools
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import secure_agg as sa
from secure_agg._cli import display, fitting, options, proposals
from secure_agg._cli.subject import Subject
from secure_agg._cli.terms_options import TermsOptions, fixed_terms, takes_terms
from secure_agg._cli.terms_summary import summary
from secure_agg._model_files import model_checks, reading
from secure_agg._model_files.tensor_files import Input, named
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.files import replacing
from secure_agg_crypto.structure.tensors import is_float
from secure_agg_crypto.terms.patterns import is_excluded


@takes_terms
def terms(
    *,
    like: options.Like = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Without it, only print.")] = None,
    name: options.RoundName = None,
    propose: Annotated[
        bool,
        Option(
            "--propose",
            help="Take bounds and exclusions from --like, which must be a public model.",
        ),
    ] = False,
    settings: TermsOptions,
    source: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Only show these terms.")
    ] = None,
) -> None:
    """Write the terms that all members agree on, and print a fingerprint to compare.

    Equal terms have one fingerprint, whatever their comments, spelling or order. A file that would
    change is first kept as FILE.bak, then FILE.bak2 and so on. One that is not valid terms is never
    replaced. The cohort is not known yet, so `--bits` that are too few for it are refused only in
    the round.

    Each bound of `--propose` is a power of two, at least 1 and twice the tensor's peak. Attention
    masks, `position_ids` and tensors with NaN or infinity are excluded. Beside `--float-bound`,
    `--l2-bound` or `--updates`, only exclusions are proposed.

    Terms from a model folder hold a digest of each of its settings, and `check`, `join` and
    `submit` refuse a folder that differs. `sum` compares its inputs in the same way.

    - Passed over are paths, library versions, `dtype`, dropout, padding, a tokenizer's pre- and
      post-processing, generation settings, chat templates and licences. So is spelling, such as the
      order of keys or of `target_modules`, or 8 for 8.0.
    - Any other setting must be equal, known or not. If it means nothing, edit the file.
    - If one side leaves out `id2label`, RoPE scaling, or an adapter's or a module's setting, it
      counts as unset. Any other may be a default that a library filled in, and gets a warning.
    - A file that a folder lacks is not compared, and a warning names it. Nor is a lone
      `.safetensors` file, or a Python client's value.
    - A quantized model is refused, by its settings or by integer tensors with scales beside them.
      An adapter of floats for a quantized base is fine.
    """
    if source is not None and (like or out or propose or name is not None or settings.flags()):
        raise InputError("--from only shows terms; to change them, edit the file or use --like")
    if fixed := fixed_terms(Subject(source)):
        made = fixed
    elif like is not None:
        model = Input(like)
        display.show_warnings(settings.idle_exclusions([model]))
        made = _made(model, _proposed(model, settings) if propose else settings, name or "")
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


def _made(model: Input, settings: TermsOptions, name: str) -> sa.Terms:
    like = model.excluding(settings.exclude or ()).like()
    digests = model_checks.digests(model.settings())
    try:
        return settings.terms(like, name=name, model_settings=digests)
    except InputError as error:
        floats = any(is_float(array.dtype) for array in named(like).values())
        if floats and not (_chooses_bounds(settings) or settings.epsilon):
            error.add_note("if --like is a public starting model, --propose takes bounds from it")
        raise


def _chooses_bounds(settings: TermsOptions) -> bool:
    """A model's weights say nothing about the size of an update."""
    return bool(settings.float_bound or settings.l2_bound is not None or settings.updates)


def _proposed(model: Input, settings: TermsOptions) -> TermsOptions:
    """Prints the flags that it adds."""
    warning = (
        f"{model.path} must be public, such as the model that all members start from: what is "
        "proposed tells of its values, and every party sees the terms"
    )
    display.show_warnings([warning])
    value = model.excluding(settings.exclude or ()).load()
    exclude = proposals.exclusions(value) if isinstance(value, dict) else []
    tensors = {k: x for k, x in named(value).items() if not is_excluded(k, exclude)}
    if not (tensors and all(map(proposals.is_finite, tensors.values()))):
        raise InputError(f"{model.path} holds nothing but masks, NaN or infinity, so no bound fits")
    bounds = [] if _chooses_bounds(settings) else proposals.float_bounds(tensors)
    if _chooses_bounds(settings):
        display.say("no bounds are proposed beside --float-bound, --l2-bound or --updates")
    flags = proposals.spelled("--float-bound", bounds) + proposals.spelled("--exclude", exclude)
    display.show_lines([f"proposed: {' '.join(flags) or 'no more flags'}"])
    return dataclasses.replace(
        settings,
        float_bound=bounds or settings.float_bound,
        exclude=[*(settings.exclude or ()), *exclude] or None,
    )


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
