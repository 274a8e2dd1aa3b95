"""The `simulate` command."""

import json
from typing import Annotated

import numpy as np
from typer import Option

from secure_agg._cli import display, options
from secure_agg._cli.random_inputs import RandomInputs
from secure_agg._cli.simulation import aggregate, choose_backend
from secure_agg._cli.terms_options import TermsOptions, takes_terms
from secure_agg_crypto.checks import check_fraction, check_integer

_MAX_VALUES = 2**32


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
    check_integer("values", values, least=1, most=_MAX_VALUES)
    dropped = round(check_fraction("dropout", dropout) * check_integer("clients", clients, least=0))
    inputs = RandomInputs(settings, clients, values)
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
