"""The `sum` and `simulate` commands, in which this machine plays every party."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from secure_agg._arrays import secure_mean, secure_sum
from secure_agg._cli import display, options
from secure_agg._cli.random_inputs import RandomInputs
from secure_agg._cli.terms_options import TermsOptions, starting_model, takes_terms
from secure_agg._model_files import model_checks
from secure_agg._model_files.outputs import Output
from secure_agg._model_files.tensor_files import Input, named
from secure_agg._ray.backend import Ray
from secure_agg_crypto.checks import check_fraction, check_integer
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.report import Result

_MAX_VALUES = 2**32


@takes_terms
def sum_files(
    files: Annotated[list[Path], Argument(metavar="PATH...", help="One for each client.")],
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
    """Sum .npy, .npz or .safetensors files, or model folders, securely, each as one client."""
    weighting = _weighting(weights, settings)
    source = Input(like or files[0], configs=out is not None)
    inputs = [Input(path) for path in files]
    template = source.template()
    doubts = model_checks.compare([source, *inputs]) + model_checks.of_factors(named(template.like))
    in_use = [file for each in (source, *inputs) for file in each.files]
    output = Output(out, template, in_use, keep_dtypes=keep_dtypes)
    keywords = settings.keywords(template.like)
    if settings.updates:
        keywords["broadcast"] = starting_model(source if like else None)
    try:
        with display.progress() as observer:
            result = _aggregate(
                [each.loader() for each in inputs],
                like=template.like,
                **keywords,
                **weighting,
                protocol=protocol,
                backend=_backend(backend, ray_address),
                observer=observer,
            )
    except InputError as error:
        raise error.named(lambda client: f"{client} ({files[client]})") from None
    with display.status_lines():
        output.deliver(result.value)
    display.show_report(result.report, settings.privacy(), settings.l2_bound)
    display.show_warnings(doubts)


@takes_terms
def simulate(
    clients: Annotated[int, Option(metavar="N", help="How many clients take part.")],
    values: Annotated[int, Option(metavar="D", help="Values for each client.")],
    settings: TermsOptions,
    dropout: Annotated[
        float, Option(metavar="FRACTION", help="The share that leaves before uploading.")
    ] = 0.0,
    protocol: options.Protocol = "pairwise",
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    backend: options.Backend = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Show the time, bytes, error and privacy of a round on random values that fit its bounds."""
    check_integer("--values", values, least=1, most=_MAX_VALUES)
    dropped = round(
        check_fraction("--dropout", dropout) * check_integer("--clients", clients, least=0)
    )
    inputs = RandomInputs(settings, clients, values)
    with display.progress() as observer:
        result = _aggregate(
            inputs.loaders,
            **inputs.keywords,
            protocol=protocol,
            dropouts=dict.fromkeys(range(dropped), "before_upload"),
            backend=_backend(backend, ray_address),
            observer=observer,
        )
    report, privacy = result.report, settings.privacy()
    errors = result.value - inputs.plain_result([int(client) for client in report.included])
    largest, rms = float(np.abs(errors).max()), float(np.sqrt(np.mean(errors**2)))
    bits = 8 * report.upload_bytes / values
    if as_json:
        given = {"protocol": protocol, "clients": clients, "values": values}
        measured = {"max_error": largest, "rms_error": rms, "bits_per_value": bits}
        print(json.dumps(given | measured | display.report_fields(report, privacy)))
    else:
        display.show_report(report, privacy, settings.l2_bound, stderr=False)
        print(f"{bits:,.2f} bits sent for each value, with all of the protocol's messages")
        print(f"root mean square error: {rms:.3g}")
        kind = "mean" if settings.mean else "sum"
        print(f"largest difference from the plain {kind}: {largest:.3g}")


def _aggregate(loaders: list[Callable[[], Any]], *, mean: bool = False, **keywords: Any) -> Result:
    keywords.pop("whole_weights", None)  # `secure_mean` sees that from the weights.
    return secure_mean(loaders, **keywords) if mean else secure_sum(loaders, **keywords)


def _weighting(text: str | None, settings: TermsOptions) -> dict[str, Any]:
    if text is None:
        if settings.max_weight is not None:
            raise InputError("--max-weight needs --weights")
        return {}
    if settings.max_weight is None:
        raise InputError("--weights needs --mean, and --max-weight as a public limit on each")
    try:
        weights = [int(x) if x.strip().isdecimal() else float(x) for x in text.split(",")]
    except ValueError:
        raise InputError("--weights takes numbers with commas between, such as 10,10,20") from None
    if settings.whole_weights and not all(isinstance(weight, int) for weight in weights):
        raise InputError("with --whole-weights, each of --weights is a whole number, such as 10")
    return {"weights": weights}


def _backend(name: str, address: str | None) -> Ray | str:
    if address is not None and name != "ray":
        raise InputError("--ray-address needs --backend ray")
    return Ray(address) if name == "ray" else name
