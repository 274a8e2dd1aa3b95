"""Secure sums and means of plain arrays, in simulation."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import Backend, Threads
from federating_strategies.simulation.inputs import ClientInputs, ReadOnce, snapshot
from federating_strategies.simulation.loop import Scenario, simulate
from secure_agg._scenario import scenario
from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.encoding.structure import Structure
from secure_agg_crypto.encoding.tensors import Array, as_array, is_float
from secure_agg_crypto.encoding.terms import Terms, require_max_weight
from secure_agg_crypto.errors import InputError, Party, TooFewClientsError, concerning
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.arrays import ArrayProgram, ArrayWork, Weighted
from secure_agg_crypto.rounds.report import Observer, Result
from secure_agg_crypto.vectors.packing import Buffer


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
    precision_bits: int | None = None,
    num_clients: int | None = None,
    backend: Backend | str = "local",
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
    options = {"max_input": max_input, "bitwidth": bitwidth, "modulus": modulus}
    options |= {"float_bound": float_bound, "clip": clip, "precision_bits": precision_bits}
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
    precision_bits: int | None = None,
    num_clients: int | None = None,
    backend: Backend | str = "local",
    channels: ChannelGrid | None = None,
    observer: Observer | None = None,
) -> Result:
    """Averages the clients' values securely. The other arguments are those of `secure_sum`.

    Args:
        weights: A number for each client. The server learns only their total.
        max_weight: A public limit on each weight. Weights need one.
    """
    options = {"float_bound": float_bound, "clip": clip, "precision_bits": precision_bits}
    given = None if weights is None else _weights(weights)
    if given is not None:
        require_max_weight(max_weight)
        options |= {"max_weight": max_weight, "whole_weights": not is_float(given.dtype)}
    setting = scenario(protocol, dropouts, backend, channels, observer)
    return _simulate(setting, values, num_clients, {"mean": True, **options}, given)


def _weights(weights: Iterable[float]) -> Array:
    array = as_array(list(weights) if np.iterable(weights) else weights, "weights")
    if array.ndim != 1:
        raise InputError(f"weights must be one number for each client, found shape {array.shape}")
    return array


class _LoadedWork(ArrayWork):
    """Simulated clients, whose values are loaded as they upload."""

    inputs: ClientInputs
    loaded: dict[int, Any]
    """The value that gave the terms their structure, so that no loader runs twice."""
    weights: Array | None

    def value(self, client: int, broadcast: Buffer) -> Any:
        value = self.loaded.pop(client) if client in self.loaded else self.inputs.load(client)
        return value if self.weights is None else Weighted(value, self.weights[client])

    def shard(self, clients: Sequence[int]) -> Self:
        work = copy.copy(self)
        work.inputs = self.inputs.shard(clients)
        return work


def _simulate(
    setting: Scenario,
    values: Any,
    num_clients: int | None,
    options: Mapping[str, Any],
    weights: Array | None,
) -> Result:
    source = _source(values, num_clients, setting)
    inputs = ClientInputs(source)
    clients = inputs.count
    plan = setting.plan(clients)
    if weights is not None and len(weights) != clients:
        raise InputError(f"there are {clients} clients, but {len(weights)} weights")
    silent = setting.never_uploads()
    first = next((client for client in range(clients) if client not in silent), None)
    if first is None:
        raise TooFewClientsError(0, plan.protocol.min_clients, clients, "to upload")
    loaded = {}
    if isinstance(setting.backend, Threads):
        loaded[first] = inputs.load(first)
        like = _describe(ClientInputs(loaded), first)
    else:
        like = setting.backend.call(_describe, inputs.shard([first]), first)
    program = ArrayProgram(Terms(like, **options), clients)
    work = _LoadedWork(program.terms, program.encoding, plan.cohort)
    work.inputs, work.loaded, work.weights = inputs, loaded, weights
    result = simulate(setting, plan, program, work)
    if isinstance(source, ReadOnce):
        source.check_finished()
    return result


def _describe(inputs: ClientInputs, client: int) -> Structure:
    value = inputs.load(client)
    with concerning(Party(client)):
        return Structure.of(value)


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
