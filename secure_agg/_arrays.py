"""Secure sums and means of plain arrays, in simulation."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from federating_strategies.channels import ChannelGrid
from federating_strategies.simulation.hosts import Backend, Threads
from federating_strategies.simulation.inputs import ClientInputs, ReadOnce
from federating_strategies.simulation.loop import Scenario, simulate
from secure_agg._client_lists import read_values, read_weights
from secure_agg._scenario import scenario
from secure_agg_crypto.checks import check_flag, check_positive
from secure_agg_crypto.errors import InputError, Option, Party, TooFewClientsError, concerning
from secure_agg_crypto.privacy.accounting import Privacy, check_privacy
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.arrays import ArrayProgram, ArrayWork, Weighted
from secure_agg_crypto.rounds.report import Observer, Result
from secure_agg_crypto.structure.exclusion import check_patterns
from secure_agg_crypto.structure.structure import Structure
from secure_agg_crypto.structure.tensors import Array, is_float
from secure_agg_crypto.structure.widening import may_widen, widened
from secure_agg_crypto.terms.terms import Terms, require_max_weight
from secure_agg_crypto.vectors.packing import Buffer

_WORTH_LOADING = 256
"""Values of so few numbers are all loaded at the start, to see which numbers are floats."""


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
    terms: Terms | None = None,
    like: Any = None,
    max_total: Any = None,
    precision_bits: int | None = None,
    bits: int | None = None,
    l2_bound: float | None = None,
    privacy: Privacy | None = None,
    exclude: Iterable[str] | None = None,
    num_clients: int | None = None,
    backend: Backend | str = "local",
    channels: ChannelGrid | None = None,
    observer: Observer | None = None,
) -> Result:
    """Sums the clients' values in one process, so that the server learns the sum and nothing else.

    >>> sa.secure_sum([{"cases": 12}, {"cases": 9}, {"cases": 11}]).value["cases"].item()
    32

    Each bound is one number or a structure of them, whose keys may be patterns, as in `Terms`.
    Integers with no bound are summed exactly.

    Args:
        values: For each client a number, an array, nested containers of them, or a function that
            loads one. Under a `sampling_rate` it is `Records`, and `like` is needed.
        max_input: Integers are in `[0, max_input]`. The sum is exact.
        bitwidth: The sum is taken modulo `2**(bitwidth + ceil(log2(clients)))`.
        modulus: The sum is taken modulo this number.
        float_bound: A public limit on each float's size. Floats need one.
        clip: Clip and count floats beyond the bound, in place of refusing them.
        protocol: A protocol, or its name.
        dropouts: When some clients leave, by index: "before_keys", "before_shares",
            "before_upload" or "after_upload".
        terms: Agreed `Terms`, in place of `like`, the bounds and the options of the encoding.
        like: A value with the containers, shapes, dtypes and labels to expect. By default the
            first client's. With labels, a client's absent one counts as zero.
        max_total: The most that each integer tensor's values add up to, as in `Terms`.
        precision_bits: The bits of fixed point across `[-float_bound, float_bound]`.
        bits: Each float takes exactly so many bits on the wire, and is rounded without bias.
        l2_bound: A limit on the norm of all of a client's floats that have no `float_bound`. A
            longer value is scaled down.
        exclude: Names or patterns of tensors that are never read, and are absent from the result.
        privacy: The differential privacy that the clients' noise gives.
        num_clients: Lets `values` be an iterator that is read as the round goes.
        backend: Where the clients run: "local", "ray" or a `Ray`.
        channels: The grid whose keys the parties use.
        observer: Called with each protocol message.

    Returns:
        The sum in the structure of one client's value, with its report.

    Raises:
        InputError: An option is wrong, or a value does not fit. `error.party` is that client.
        TooFewClientsError: So many clients dropped out that no sum can be released.

    The result keeps the floats' dtypes. A sum of integers is int64, or uint64 for that input, and
    one that does not fit is an error. `Terms` has the rules for bounds, labels and precision.

    A value may hold anything that NumPy can view, and pandas objects, in dicts, lists, tuples,
    named tuples, dataclasses and attrs classes, up to 32 deep:

    - Tensors of other libraries are read as they are, with any strides, in bfloat16 or float16, or
      with `requires_grad`. One on another device is copied to the CPU, and a sparse one is made
      dense. Tied weights are sent once for each name.
    - Each number of a list is a tensor. A regular list of 256 or more is handled as one array, and
      has one entry in `error_bounds` for each dtype.
    - Python numbers of mixed types, such as losses `[0, 0.5, 1.0]`, are read as the widest of bool,
      int64 and float64 among the clients. The first client's NumPy number widens too, if it cannot
      hold theirs. With lazy values, give `like` to be sure of that.
    - These are refused, with the remedy: masked arrays; float8, complex, quantized, meta, lazy and
      nested tensors; a model in place of its weights; an iterator; an Arrow table, or an Arrow
      array with nulls. Text, bytes and None may stand only in a broadcast.

    An `observer` is given an object with `phase`, `sender`, `recipient`, `message.size`, and for an
    upload `masked_values()`.
    """
    options = {"max_input": max_input, "bitwidth": bitwidth, "modulus": modulus}
    options |= {"float_bound": float_bound, "clip": clip, "precision_bits": precision_bits}
    options |= {"bits": bits, "l2_bound": l2_bound, "privacy": privacy, "max_total": max_total}
    options["exclude"] = check_patterns("exclude", exclude) or None
    if terms is not None:
        _check_agreed(terms, options | {"like": like}, mean=False)
    setting = scenario(protocol, dropouts, backend, channels, observer)
    return _simulate(setting, values, num_clients, terms, like, options, None)


def secure_mean(
    values: Any,
    weights: Iterable[float] | Mapping[int, float] | None = None,
    float_bound: Any = None,
    max_weight: float | None = None,
    clip: bool = False,
    protocol: Protocol | str = "pairwise",
    dropouts: Mapping[int, str] | None = None,
    *,
    terms: Terms | None = None,
    like: Any = None,
    max_input: Any = None,
    max_total: Any = None,
    precision_bits: int | None = None,
    bits: int | None = None,
    l2_bound: float | None = None,
    privacy: Privacy | None = None,
    exclude: Iterable[str] | None = None,
    updates: bool = False,
    broadcast: Any = None,
    num_clients: int | None = None,
    backend: Backend | str = "local",
    channels: ChannelGrid | None = None,
    observer: Observer | None = None,
) -> Result:
    """Averages the clients' values in one process, so that the server learns only the mean.

    >>> mean = sa.secure_mean([1.0, 2.0, 4.0], [1, 1, 2], float_bound=8, max_weight=10)
    >>> float(mean.value), mean.report.total_weight
    (2.75, 4.0)

    Args:
        values: For each client a number, an array, nested containers of them, or a function that
            loads one.
        weights: A number for each client, in a list or by index. Only their total is revealed.
        float_bound: A public limit on each float's size: one number, or a structure of them.
        max_weight: A public limit on each weight. Weights need one.
        clip: Clip and count floats beyond the bound, in place of refusing them.
        protocol: A protocol, or its name.
        dropouts: When some clients leave, by index: "before_keys", "before_shares",
            "before_upload" or "after_upload".
        terms: Agreed `Terms` with `mean=True`, in place of `like`, the bounds, `updates` and the
            options of the encoding.
        like: A value with the containers, shapes, dtypes and labels to expect. By default the
            first client's.
        max_input: Integers are in `[0, max_input]`. It takes no weights.
        max_total: The most that each integer tensor's values add up to, as in `Terms`.
        precision_bits: The bits of fixed point across `[-float_bound, float_bound]`.
        bits: Each float takes exactly so many bits on the wire, and is rounded without bias.
        l2_bound: A limit on the norm of all of a client's floats that have no `float_bound`. A
            longer value is scaled down.
        exclude: Names or patterns of tensors that are never read, and are absent from the result.
        privacy: The differential privacy that the clients' noise gives. It takes no weights.
        updates: Clients send their difference from `broadcast`, to which the bounds then apply.
        broadcast: The model that the clients started from. By default, `like`.
        num_clients: Lets `values` be an iterator that is read as the round goes.
        backend: Where the clients run: "local", "ray" or a `Ray`.
        channels: The grid whose keys the parties use.
        observer: Called with each protocol message.

    Returns:
        The mean in the structure of one client's value, with its report. Integers give floats.

    Raises:
        InputError: An option is wrong, a value or weight does not fit, or all weights are zero.
        TooFewClientsError: So many clients dropped out that no mean can be released.

    Values are as for `secure_sum`. The mean of integers is float64. If it is a whole number it
    comes out as that number, so counters and indices survive averaging.

    A weight that is negative or above `max_weight` is an error. A generous `max_weight` only makes
    the upload larger, except in these cases:

    - With `bits` or `l2_bound` it costs accuracy, and the warning about rounding then names it.
      Keep it close to the largest weight that you expect.
    - For 64-bit integers with fractional weights, one above about 10**9 loses digits, which
      `error_bound` shows.

    Fractional weights lose accuracy if they average under 10**-6, or under that share of a
    `max_weight` below 1. Far below that they are refused, so scale them up. With them, a mean of
    integers that is 10**15 times the mean weight may miss its whole number.
    """
    options = {"float_bound": float_bound, "clip": clip, "precision_bits": precision_bits}
    options |= {"bits": bits, "l2_bound": l2_bound, "privacy": privacy}
    options |= {"max_input": max_input, "max_total": max_total}
    options["exclude"] = check_patterns("exclude", exclude) or None
    options["updates"] = updates = check_flag("updates", updates)
    given = None if weights is None else read_weights(weights, values)
    if terms is not None:
        _check_agreed(terms, options | {"like": like, "max_weight": max_weight}, mean=True)
        updates = terms.updates
        if (given is None) != (terms.max_weight is None):
            needs = "need " if given is None else "take no "
            raise InputError(f"these terms {needs}", Option("weights"))
    elif given is not None:
        require_max_weight(max_weight)
        options |= {"max_weight": max_weight, "whole_weights": not is_float(given.dtype)}
    elif max_weight is not None:
        check_positive("max_weight", max_weight)
    if broadcast is not None and not updates:
        raise InputError("in a simulation, broadcast is for updates=True")
    if broadcast is None and updates and terms is None:
        broadcast = like
    setting = scenario(protocol, dropouts, backend, channels, observer)
    return _simulate(
        setting, values, num_clients, terms, like, {"mean": True, **options}, given, broadcast
    )


def _check_agreed(terms: object, options: Mapping[str, Any], *, mean: bool) -> None:
    """Checks that nothing else says what the terms do."""
    if not isinstance(terms, Terms):
        raise InputError(
            f"terms must be Terms, found {type(terms).__name__}; read a file with Terms.load(path)"
        )
    for name, given in options.items():
        if given is not None and given is not False:
            raise InputError(Option(name), " cannot go with ", Option("terms"), ", which fix it")
    if terms.mean != mean:
        kind = "mean" if terms.mean else "sum"
        raise InputError(f"these terms are for a {kind}; call secure_{kind}")


class _LoadedWork(ArrayWork):
    """Simulated clients, whose values are loaded as they upload."""

    watched = False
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
    terms: Terms | None,
    like: Any,
    options: Mapping[str, Any],
    weights: Array | None,
    broadcast: Any = None,
) -> Result:
    """Without `terms`, they are made from `like` or else from the first client's structure."""
    source = read_values(values, num_clients, setting.never_uploads())
    inputs = ClientInputs(source)
    clients = inputs.count
    plan = setting.plan(clients)
    if weights is not None and len(weights) != clients:
        raise InputError(f"there are {clients} clients, but {len(weights)} weights")
    silent = setting.never_uploads()
    first = next((client for client in range(clients) if client not in silent), None)
    if first is None:
        raise TooFewClientsError(0, plan.protocol.min_clients, clients, "to upload")
    loaded: dict[int, Any] = {}
    if terms is None and like is None:
        if options["privacy"] and check_privacy("privacy", options["privacy"]).sampling_rate:
            raise InputError(Option("sampling_rate"), " needs like, the structure of one record")
        uploading = [client for client in range(first, clients) if client not in silent]
        floats = options["float_bound"] is not None or options["l2_bound"] is not None
        exclude = options["exclude"] or ()
        like = _infer_like(setting.backend, inputs, uploading, loaded, exclude, floats=floats)
    program = ArrayProgram(terms or Terms(like, **options), clients, broadcast)
    if program.least_clients:
        plan = setting.plan(clients, least=program.least_clients, max_corrupt=program.max_corrupt)
    work = _LoadedWork(program.terms, program.encoding, plan.cohort)
    work.starting_model = program.starting_model
    work.inputs, work.loaded, work.weights = inputs, loaded, weights
    result = simulate(setting, plan, program, work)
    if isinstance(source, ReadOnce):
        source.check_finished()
    return result


def _infer_like(
    backend: Backend,
    inputs: ClientInputs,
    clients: list[int],
    loaded: dict[int, Any],
    exclude: tuple[str, ...],
    *,
    floats: bool,
) -> Structure:
    """The first client's structure. What is loaded for that is kept in `loaded`."""
    first, local = clients[0], isinstance(backend, Threads)
    if not local and inputs.at_hand(first) is None:
        return backend.call(_describe, inputs.shard([first]), first, exclude)
    value = inputs.load(first)
    like = _describe(ClientInputs({first: value}), first, exclude)
    if local:
        loaded[first] = value
        if (
            floats
            and may_widen(like)
            and sum(math.prod(x.shape) for x in like.leaves) <= _WORTH_LOADING
        ):
            loaded |= {client: inputs.load(client) for client in clients[1:]}
    others = (loaded[c] if c in loaded else inputs.at_hand(c) for c in clients[1:])
    return widened(like, value, [other for other in others if other is not None])


def _describe(inputs: ClientInputs, client: int, exclude: tuple[str, ...]) -> Structure:
    value = inputs.load(client)
    with concerning(Party(client)):
        return Structure.of(value, public=False, exclude=exclude)
