"""Secure sums and means of plain arrays, in simulation."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import Threads
from federating_strategies.simulation.inputs import ClientInputs, ReadOnce, snapshot
from federating_strategies.simulation.loop import Scenario, Simulation
from secure_agg._ray.backend import Ray
from secure_agg._scenario import scenario
from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.encoding.arrays import DEFAULT_PRECISION, ArrayEncoding, Options, bounds_of
from secure_agg_crypto.encoding.codec import Array
from secure_agg_crypto.encoding.structure import Structure, as_array
from secure_agg_crypto.errors import InputError, TooFewClientsError
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.report import Observer, Report
from secure_agg_crypto.rounds.steps import Contribution, Step, SumSpec, Workload
from secure_agg_crypto.vectors.packing import Buffer


@dataclass(frozen=True)
class Result:
    """A secure sum or mean, with the report of the round that gave it."""

    value: Any
    """The sum or mean, in the structure and shapes of one client's value."""
    report: Report


def secure_sum(
    values: Any,
    max_input: Any = None,
    bitwidth: Any = None,
    modulus: Any = None,
    float_bound: Any = None,
    clip: bool = False,
    protocol: Protocol | str = "pairwise",
    dropouts: Mapping[int, str] | None = None,
    *,
    precision_bits: int = DEFAULT_PRECISION,
    num_clients: int | None = None,
    backend: Ray | str = "local",
    channels: ChannelGrid | None = None,
    observer: Observer | None = None,
) -> Result:
    """Sums the clients' values, so that the server learns the sum and nothing else.

    Each bound is one number or a structure of them. Integers with no bound are summed exactly.

    Args:
        values: For each client a number, an array, nested containers of them, or a function that
            loads one.
        max_input: Integers are in `[0, max_input]`. The sum is exact.
        bitwidth: The sum is taken modulo `2**(bitwidth + ceil(log2(clients)))`.
        modulus: The sum is taken modulo this number.
        float_bound: A public limit on each float's size. Floats need one.
        clip: Clip and count floats beyond the bound, in place of refusing them.
        protocol: A protocol, or its name.
        dropouts: When some clients leave, by index: "before_keys", "before_shares",
            "before_upload" or "after_upload".
        precision_bits: The bits of fixed point across `[-float_bound, float_bound]`.
        num_clients: Lets `values` be an iterator that is read as the round goes.
        backend: Where the clients run: "local", "ray" or a `Ray`.
        channels: The grid whose keys the parties use.
        observer: Called with each protocol message.
    """

    def options(structure: Structure) -> Options:
        limits = {"max_input": max_input, "bitwidth": bitwidth, "modulus": modulus}
        bounds = bounds_of(structure, **limits, float_bound=float_bound)
        return Options(bounds, clip=clip, precision_bits=precision_bits)

    setting = scenario(protocol, dropouts, backend, channels, observer)
    return _simulate(setting, values, num_clients, options, None)


def secure_mean(
    values: Any,
    weights: Iterable[float] | None = None,
    float_bound: Any = None,
    max_weight: float | None = None,
    clip: bool = False,
    protocol: Protocol | str = "pairwise",
    dropouts: Mapping[int, str] | None = None,
    *,
    precision_bits: int = DEFAULT_PRECISION,
    num_clients: int | None = None,
    backend: Ray | str = "local",
    channels: ChannelGrid | None = None,
    observer: Observer | None = None,
) -> Result:
    """Averages the clients' values securely. The other arguments are those of `secure_sum`.

    Args:
        weights: A number for each client. The server learns only their total.
        max_weight: A public limit on each weight. Weights need one.
    """
    given = None if weights is None else _weights(weights, max_weight)

    def options(structure: Structure) -> Options:
        return Options(
            bounds_of(structure, float_bound=float_bound),
            mean=True,
            max_weight=None if given is None else max_weight,
            whole_weights=given is not None and given.dtype.kind in "biu",
            clip=clip,
            precision_bits=precision_bits,
        )

    setting = scenario(protocol, dropouts, backend, channels, observer)
    return _simulate(setting, values, num_clients, options, given)


def _weights(weights: Iterable[float], max_weight: float | None) -> Array:
    if max_weight is None:
        raise InputError("weights are hidden like values, so they need a public max_weight")
    array = as_array(list(weights) if np.iterable(weights) else weights, "weights")
    if array.ndim != 1:
        raise InputError(f"weights must be one number for each client, found shape {array.shape}")
    return array


class _ArrayWorkload(Workload):
    def __init__(
        self,
        inputs: ClientInputs,
        loaded: dict[int, Any],
        weights: Array | None,
        structure: Structure,
        encoding: ArrayEncoding,
    ) -> None:
        self._inputs = inputs
        self._loaded = loaded
        self._weights = weights
        self._structure = structure
        self._encoding = encoding
        self.spec = SumSpec.of(encoding)

    def step(self, client: int, index: int, broadcast: Buffer, personal: Buffer) -> Contribution:
        value = self._loaded.pop(client) if client in self._loaded else self._inputs.load(client)
        arrays = self._structure.flatten(value, f"client {client}")
        if self._weights is not None:
            arrays.append(self._weights[client])
        return Contribution(b"", self.spec, self._encoding.encode(arrays, f"client {client}"))

    def shard(self, clients: Sequence[int]) -> Self:
        workload = copy.copy(self)
        workload._inputs = self._inputs.shard(clients)
        return workload


def _simulate(
    setting: Scenario,
    values: Any,
    num_clients: int | None,
    options: Callable[[Structure], Options],
    weights: Array | None,
) -> Result:
    source = _source(values, num_clients, setting)
    inputs = ClientInputs(source)
    clients = inputs.count
    required = setting.protocol.settle(clients).min_clients
    if weights is not None and len(weights) != clients:
        raise InputError(f"there are {clients} clients, but {len(weights)} weights")
    silent = setting.never_uploads()
    first = next((client for client in range(clients) if client not in silent), None)
    if first is None:
        raise TooFewClientsError(0, required, clients, "to upload")
    loaded = {}
    if isinstance(setting.backend, Threads):
        loaded[first] = inputs.load(first)
        structure = Structure.of(loaded[first], f"client {first}")
    else:
        structure = setting.backend.call(functools.partial(_describe, inputs.shard([first]), first))
    encoding = ArrayEncoding(structure.leaves, options(structure), clients)
    workload = _ArrayWorkload(inputs, loaded, weights, structure, encoding)
    with Simulation(setting, workload, clients) as cohort:
        total, included = cohort.step(Step(0, True, workload.spec))
    if isinstance(source, ReadOnce):
        source.check_finished()
    decoded = encoding.decode(total, len(included))
    report = cohort.meter.report(decoded.error_bound, decoded.clipped)
    return Result(structure.unflatten(decoded.arrays), report)


def _describe(inputs: ClientInputs, client: int) -> Structure:
    return Structure.of(inputs.load(client), f"client {client}")


def _source(values: Any, num_clients: int | None, setting: Scenario) -> Any:
    iterable: bool = np.iterable(values)
    if isinstance(values, str | bytes | Mapping) or not iterable:
        raise InputError(f"values needs one entry per client, found {type(values).__name__}")
    if not (isinstance(values, Sequence) or _is_indexed(values)):
        if num_clients is None:
            return [snapshot(value) for value in values]
        count = check_integer("num_clients", num_clients, least=0)
        return ReadOnce(iter(values), count, setting.never_uploads())
    if num_clients not in (None, len(values)):
        raise InputError(f"values has {len(values)} entries, but num_clients is {num_clients}")
    return values


def _is_indexed(values: Any) -> bool:
    """Whether `values[i]` is the i-th entry, which it need not be for something with `keys`."""
    return (
        hasattr(values, "__len__")
        and hasattr(values, "__getitem__")
        and not hasattr(values, "keys")
    )
