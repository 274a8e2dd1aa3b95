"""The `sum` and `simulate` commands, in which this machine plays every party."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from secure_agg._arrays import secure_mean, secure_sum
from secure_agg._cli import display, options, tensor_files
from secure_agg._ray.backend import Ray
from secure_agg_crypto.checks import check_fraction, check_integer
from secure_agg_crypto.errors import InputError
from secure_agg_crypto.rounds.report import Result

_MAX_VALUES = 2**32


def sum_files(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="One for each client.")],
    mean: options.Mean = False,
    protocol: options.Protocol = "pairwise",
    float_bound: options.FloatBound = None,
    max_input: options.MaxInput = None,
    clip: options.Clip = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, JSON is printed.")] = None,
    backend: options.Backend = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Sum .npy, .npz or .safetensors files securely, each as one client."""
    if out is not None:
        tensor_files.check_output(out, tensor_files.read(files[0]), files)
    aggregate: Callable[..., Result] = secure_mean if mean else secure_sum
    try:
        with display.progress() as observer:
            result = aggregate(
                [functools.partial(tensor_files.read, path) for path in files],
                **options.sum_bounds(mean, max_input),
                float_bound=float_bound,
                clip=clip,
                protocol=protocol,
                backend=_backend(backend, ray_address),
                observer=observer,
            )
    except InputError as error:
        raise error.named(lambda client: f"{client} ({files[client]})") from None
    if out is None:
        print(json.dumps(result.value, default=lambda array: array.tolist()))
    else:
        tensor_files.write(out, result.value)
    display.show_report(result.report)


def simulate(
    clients: Annotated[int, Option(metavar="N")],
    values: Annotated[int, Option(metavar="D", help="float32 values for each client.")],
    dropout: Annotated[
        float, Option(metavar="FRACTION", help="The share that leaves before uploading.")
    ] = 0.0,
    protocol: options.Protocol = "pairwise",
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    backend: options.Backend = "local",
    ray_address: options.RayAddress = None,
) -> None:
    """Time a secure sum of random values, and check it against the plain sum."""
    check_integer("--values", values, least=1, most=_MAX_VALUES)
    dropped = round(
        check_fraction("--dropout", dropout) * check_integer("--clients", clients, least=0)
    )
    loaders = [functools.partial(_random_values, client, values) for client in range(clients)]
    with display.progress() as observer:
        result = secure_sum(
            loaders,
            float_bound=1,
            protocol=protocol,
            dropouts=dict.fromkeys(range(dropped), "before_upload"),
            backend=_backend(backend, ray_address),
            observer=observer,
        )
    report = result.report
    plain = sum((loaders[int(client)]() for client in report.included), np.zeros(values))
    error = float(np.abs(result.value - plain).max())
    if as_json:
        settings = {"protocol": protocol, "clients": clients, "values": values}
        print(json.dumps({**settings, "max_error": error, **dataclasses.asdict(report)}))
    else:
        display.show_report(report, stderr=False)
        print(f"largest difference from the plain sum: {error:.3g}")


def _random_values(client: int, count: int) -> Any:
    return np.random.default_rng(client).random(count, np.float32) * 2 - 1


def _backend(name: str, address: str | None) -> Ray | str:
    if address is not None and name != "ray":
        raise InputError("--ray-address needs --backend ray")
    return Ray(address) if name == "ray" else name
