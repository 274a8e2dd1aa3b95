"""The `simulate` command."""

import json
import math
from typing import Annotated, Any

import numpy as np
from typer import Option

from secure_agg._cli import display, options
from secure_agg._cli.random_inputs import DEFAULT_RECORDS, RandomInputs
from secure_agg._cli.simulation import aggregate, choose_backend
from secure_agg._cli.terms_options import TermsOptions, takes_terms
from secure_agg_crypto.checks import check_fraction, check_integer
from secure_agg_crypto.rounds.report import Result

_MAX_VALUES = 2**32


@takes_terms
def simulate(
    clients: Annotated[int, Option(metavar="N", help="How many clients take part.")],
    values: Annotated[int, Option(metavar="D", help="Values for each client.")],
    settings: TermsOptions,
    records: Annotated[
        int | None,
        Option(
            metavar="N",
            help=f"With --sampling-rate: each client's records. By default {DEFAULT_RECORDS}.",
        ),
    ] = None,
    dropout: Annotated[
        float, Option(metavar="FRACTION", help="The share that leaves before uploading.")
    ] = 0.0,
    protocol: options.Protocol = "pairwise",
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    backend: options.Backend = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Show the time, bytes, error and privacy of a round on random values that fit its bounds.

    The values are integers with `--max-input` or `--sensitivity`, and otherwise float32. The noise
    multiplier is the deviation of the noise that counts, over the bound or sensitivity. With
    `--sampling-rate` the sample is secret, so in place of an error it shows the expected batch, and
    the noise in that batch's mean gradient.

    The JSON is that of `serve --report`, with `noise_multiplier`. With `--sampling-rate` it has
    `records`, `expected_batch` and `mean_noise_std`.
    """
    check_integer("values", values, least=1, most=_MAX_VALUES)
    dropped = round(check_fraction("dropout", dropout) * check_integer("clients", clients, least=0))
    inputs = RandomInputs(settings, clients, values, records)
    with display.progress() as observer:
        result = aggregate(
            inputs.loaders,
            inputs.terms,
            **inputs.keywords,
            protocol=protocol,
            dropouts=dict.fromkeys(range(dropped), "before_upload"),
            backend=choose_backend(backend, ray_address),
            observer=observer,
        )
    report, privacy = result.report, inputs.terms.privacy
    bits = 8 * report.upload_bytes / values
    figures: dict[str, Any] = {"max_error": None, "rms_error": None, "bits_per_value": bits}
    lines = _multiplier(result, figures)
    if settings.sampling_rate is None:
        lines += _errors(result, inputs, figures)
    else:  # The sample is secret, so there is no plain sum to compare with.
        lines += _batch(result, inputs.records, settings.sampling_rate, figures)
    if as_json:
        given = {"protocol": protocol, "clients": clients, "values": values}
        print(json.dumps(given | figures | display.report_fields(report, privacy)))
    else:
        display.show_report(report, privacy, settings.l2_bound, stderr=False)
        print(f"{bits:,.2f} bits sent for each value, with all of the protocol's messages")
        display.show_lines(lines)


def _multiplier(result: Result, figures: dict[str, Any]) -> list[str]:
    """Like the two below, it adds its numbers to `figures`, and returns them in words."""
    figures["noise_multiplier"] = None
    if not result.report._noises:
        return []
    (noise,) = result.report._noises
    multiplier = figures["noise_multiplier"] = math.sqrt(noise.honest * noise.variance) / noise.l2
    return [
        f"noise multiplier: {multiplier:.3g}, counting the noise of {noise.honest} of "
        f"{len(result.report.included) + len(result.report.dropped)} clients"
    ]


def _errors(result: Result, inputs: RandomInputs, figures: dict[str, Any]) -> list[str]:
    errors = result.value - inputs.plain_result([int(client) for client in result.report.included])
    largest, rms = float(np.abs(errors).max()), float(np.sqrt(np.mean(errors**2)))
    figures.update(max_error=largest, rms_error=rms)
    return [
        f"root mean square error{', with the noise' * bool(inputs.terms.privacy)}: {rms:.3g}",
        f"largest difference from the plain {'mean' if inputs.terms.mean else 'sum'}: "
        f"{largest:.3g}",
    ]


def _batch(result: Result, records: int, rate: float, figures: dict[str, Any]) -> list[str]:
    clients = len(result.report.included)
    batch = rate * records * clients
    deviation = result.report.noise_std / batch
    figures.update(records=records, expected_batch=batch, mean_noise_std=display.finite(deviation))
    return [
        f"expected batch: {batch:,.10g} records, from {clients} clients with {records:,} each",
        f"noise in each value of the batch's mean gradient: {deviation:.3g}",
    ]
