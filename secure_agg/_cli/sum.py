"""The `sum` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from secure_agg._cli import display, fitting, misfits, options
from secure_agg._cli.simulation import aggregate, choose_backend
from secure_agg._cli.subject import Subject
from secure_agg._cli.subject_options import takes_subject
from secure_agg._cli.terms_options import TermsOptions, fixed_terms, starting_model, takes_terms
from secure_agg._model_files import model_checks
from secure_agg._model_files.rescue import UnwrittenError
from secure_agg._model_files.tensor_files import named
from secure_agg_crypto.errors import InputError


@takes_terms
@takes_subject(None, rows=True)
def sum_files(
    files: Annotated[list[Path], Argument(metavar="PATH...", help="One for each client.")],
    subject: Subject,
    settings: TermsOptions,
    weights: Annotated[
        str | None,
        Option(metavar="W,W,...", help="With --mean and --max-weight: one for each client."),
    ] = None,
    like: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="The template, by default the first input. For --updates, the starting model.",
        ),
    ] = None,
    out: Annotated[Path | None, Option(metavar="PATH", help="By default, JSON is printed.")] = None,
    keep_dtypes: options.KeepDtypes = False,
    protocol: options.Protocol = "pairwise",
    backend: options.Backend = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Sum .npy, .npz or .safetensors files, or model folders, securely, each as one client.

    With --study the files hold rows, and --out is the folder for the report.

    Every command reads and writes tensors by these rules:

    - Integers come back in 64 bits, and their mean as float64. If a result does not fit with
      `--keep-dtypes`, it is kept elsewhere without the cast, and the exit status is 3.
    - Of repeated bounds an exact name wins, then the last pattern, then the plain number. A pattern
      that matches nothing is an error in a bound, and a warning in `--exclude`.
    - Excluded tensors are absent from printed JSON, and from an output that has no template.
    - A lone array is named `value` where it needs a name.
    - A file with bytes missing or left over is refused as damaged. Only `.npz` has a checksum, so a
      changed value in the other formats cannot be noticed.
    - An input that is saved again or removed meanwhile gives what it held at the start, or an
      error. On a Ray cluster, all machines must see the same files under the same paths.
    - Refused before the round are float8, complex numbers and text, even if excluded; a name that
      comes twice; shapes that need more memory than there is; and names or dtypes that the output's
      format cannot hold, such as bfloat16 in `.npz`.

    A model folder has `model.safetensors`, `adapter_model.safetensors` or
    `diffusion_pytorch_model.safetensors`, or shards with their index. Clients may be sharded
    differently, and files may be symbolic links. A folder with two models is refused, as is an
    index that disagrees with a shard or points outside the folder.

    If the template is a folder, so is any `--out` without a tensor file's ending. It must be new or
    empty. It gets the template's shards, metadata and dtypes, and copies of its settings,
    tokenizer, model code and licence. For sentence-transformers it gets the modules' settings too,
    unless a module has weights. All else is left out and listed. Without `--like`, the copies are
    the first client's own.
    """
    fitting.refuse_sampled(settings.sampling_rate)
    given = _read_weights(weights, settings)
    names = subject.names(files)
    exclude = settings.exclude or ()
    source = subject.input(like or files[0], configs=out is not None).excluding(exclude)
    inputs = [subject.input(path).excluding(exclude) for path in files]
    template = source.template()
    doubts = model_checks.compare([source, *inputs]) + model_checks.of_factors(named(template.like))
    doubts += settings.idle_exclusions([source, *inputs])
    in_use = [file for each in (source, *inputs) for file in each.files]
    output = subject.output(out, template, in_use, keep_dtypes=keep_dtypes) if out else None
    whole = given is not None and all(isinstance(weight, int) for weight in given)
    whole = whole or settings.whole_weights
    terms = fixed_terms(subject) or settings.terms(template.like, whole_weights=whole)
    keywords: dict[str, Any] = {} if given is None else {"weights": given}
    if terms.updates:
        keywords["broadcast"] = starting_model(source if like else None, exclude)
    try:
        with (
            misfits.advising(terms, lambda: [each.like() for each in inputs]),
            display.progress() as observer,
        ):
            result = aggregate(
                [each.loader() for each in inputs],
                terms,
                **keywords,
                protocol=protocol,
                backend=choose_backend(backend, ray_address),
                observer=observer,
            )
    except InputError as error:
        raise error.named(lambda client: f"{client} ({files[client]})") from None
    value = subject.published(result, names).value
    if output is None:
        _print(subject, value, template.like, keep_dtypes=keep_dtypes)
    else:
        with display.status_lines():
            output.deliver(value)
    display.show_report(subject.shown_report(result.report), terms.privacy, terms.l2_bound)
    display.show_warnings(doubts)
    if out is not None:
        display.show_written(out, len(result.report.included), len(result.report.dropped))


def _print(subject: Subject, value: Any, like: Any, *, keep_dtypes: bool) -> None:
    try:
        print(subject.printed(value, like, keep_dtypes=keep_dtypes), flush=True)
    except (InputError, OSError) as error:
        raise UnwrittenError(
            f"cannot print the result: {error}; the inputs are unchanged, so run it again"
        ) from None


def _read_weights(text: str | None, settings: TermsOptions) -> list[float] | None:
    if text is None:
        return None
    if settings.max_weight is None:
        raise InputError("--weights needs --max-weight, a public limit on each, with --mean")
    try:
        return [int(x) if x.strip().isdecimal() else float(x) for x in text.split(",")]
    except ValueError:
        raise InputError("--weights takes numbers with commas between, such as 10,10,20") from None
