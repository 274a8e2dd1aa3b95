"""The soak's server, aggregator and clients. Each is a process, and none retries anything."""

import functools
import logging
import sys
from pathlib import Path
from typing import Any

import federated_language as fl
import numpy as np

import secure_agg as sa
from soak import rounds
from soak.children import end_with_parent, reply
from soak.keys import AGGREGATOR, ROSTER, SERVER
from soak.rounds import Order

MAX_SKIPS = 10_000


@functools.cache
def scaled_total() -> Any:
    def total(scale: Any, counts: Any) -> Any:
        scaled = counts * fl.federated_broadcast(scale)
        return fl.federated_secure_sum(scaled, max_input=rounds.MAX_COUNT * rounds.MAX_SCALE)

    at_clients = fl.FederatedType(fl.TensorType(np.int32, [rounds.SMALL]), fl.CLIENTS)
    return fl.federated_computation(total, fl.FederatedType(np.int32, fl.SERVER), at_clients)


def play(server: sa.Server, order: Order) -> sa.Result:
    if order.kind == rounds.COMPUTATION:
        return server.run(scaled_total(), order.scale, None, clients=order.sample)
    like, _ = rounds.holding(SERVER, order)
    options: dict[str, Any] = {"like": like, "float_bound": 1, "clients": order.sample}
    if order.kind == rounds.MEAN:
        return server.mean(order.dumps(), max_weight=rounds.MAX_WEIGHT, **options)
    return server.sum(order.dumps(), **options)


def serve(protocol: str, seconds: str) -> None:
    """Plays each order on standard input, up to an empty line."""
    with sa.Server(
        ROSTER,
        f"{SERVER}.key",
        "127.0.0.1:0",
        protocol=sa.Paillier(key_bits=2048) if protocol == "paillier" else protocol,
        timeout=float(seconds),
        gather_timeout=2 * float(seconds),
    ) as server:
        reply(port=int(server.address.rpartition(":")[2]))
        while line := sys.stdin.readline().strip():
            try:
                result = play(server, Order.loads(line))
            except sa.SecureAggError as error:
                reply(error=f"{type(error).__name__}: {error}")
                continue
            value = result.value if isinstance(result.value, dict) else {"counts": result.value}
            np.savez(rounds.RESULT_FILE, **value)
            reply(included=list(result.report.included))


def answer(name: str, text: str) -> Any:
    order = Order.loads(text)
    arrays, weight = rounds.holding(name, order)
    if order.spoiled.get(name) == "failing callback":
        raise RuntimeError("this callback fails on purpose")
    if name in order.spoiled:
        key = "counts" if order.kind == rounds.COMPUTATION else "update"
        arrays[key] = np.full(order.size, np.nan, np.float32)
    if order.kind == rounds.COMPUTATION:
        return arrays["counts"]
    return sa.Weighted(arrays, weight) if order.kind == rounds.MEAN else arrays


def take_part(name: str, address: str, work: str) -> None:
    place = ROSTER, f"{name}.key", address
    if name == AGGREGATOR:
        with sa.Aggregator(*place, stay=True) as aggregator:
            aggregator.run()
        return
    with sa.Client(*place, stay=True, max_skips=MAX_SKIPS) as client:
        if work == rounds.COMPUTATION:
            digest = sa.computation_digest(scaled_total())
            client.run_computations(
                lambda: answer(name, Path(rounds.ORDER_FILE).read_text()), digest
            )
        else:
            client.run(functools.partial(answer, name))


if __name__ == "__main__":
    end_with_parent()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    if sys.argv[1] == SERVER:
        serve(*sys.argv[2:])
    else:
        take_part(*sys.argv[1:])
