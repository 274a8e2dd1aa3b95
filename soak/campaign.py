"""Plays one world's rounds, and judges each."""

import collections
import random
import statistics
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from soak import faults, rounds
from soak.keys import SERVER
from soak.rounds import Order
from soak.tally import FAILURES
from soak.world import HANG_SECONDS, World

SERVERS = ("pairwise", "two-server", "paillier", "two-server", "pairwise")
STAGE_SECONDS = {"pairwise": 2.0, "two-server": 2.0, "paillier": 5.0}
ROUNDS_PER_SERVER = {"pairwise": 30, "two-server": 30, "paillier": 8}
LARGE = 80_000  # Over 256 KiB for each array.


def run(world: World, numbers: Sequence[int], rng: random.Random, first_server: int) -> None:
    recent: collections.deque[float] = collections.deque([0.1], maxlen=7)
    turn, left = first_server - 1, 0
    for number in numbers:
        if not left:
            world.close_server()
            turn += 1
            left = min(ROUNDS_PER_SERVER[SERVERS[turn % len(SERVERS)]], len(numbers) // 3 + 1)
        left -= 1
        protocol = SERVERS[turn % len(SERVERS)]
        drawn = faults.draw(rng, STAGE_SECONDS[protocol])
        order = _draw_order(rng, number, world.work, protocol, drawn)
        world.prepare(protocol, STAGE_SECONDS[protocol])
        if world.stop.is_set():
            return
        start = time.monotonic()
        outcome, detail, _ = _play(world, order, drawn, statistics.median(recent))
        recent.append(min(time.monotonic() - start, 1.0))
        story = f"{protocol} {order} {drawn}: {outcome} {detail}"
        with (world.folder / "rounds.txt").open("a") as history:
            print(time.strftime("%X"), f"{time.monotonic() - start:.2f} s", story, file=history)
        if outcome in FAILURES:
            print(f"{world.folder.name}: {story}", flush=True)
        kinds = [order.kind, protocol, *["sampled"] * bool(order.sample)]
        world.tally.round(outcome, kinds, [fault.kind for fault in drawn] or ["none"], detail)
    _call_the_roll(world)


def _draw_order(
    rng: random.Random, number: int, work: str, protocol: str, drawn: Sequence[faults.Fault]
) -> Order:
    kind, size = work, rounds.SMALL
    if work != rounds.COMPUTATION:
        kind = rng.choice([rounds.SUM, rounds.MEAN])
        if protocol != "paillier":
            size = rng.choices([rounds.SMALL, 1000, LARGE], [12, 7, 1])[0]
    spoiled = {fault.party: fault.kind for fault in drawn if fault.kind in faults.IN_CALLBACK}
    return Order(number, kind, size, rng.choice([None] * 5 + [3, 4, 4]), spoiled)


def _play(
    world: World, order: Order, drawn: Sequence[faults.Fault], usual_seconds: float
) -> tuple[str, str, list[str]]:
    """Returns the outcome, its explanation, and the clients in the result."""
    # A computation's loader gets no broadcast, so it reads the order from a file.
    draft = world.folder / "order.tmp"
    draft.write_text(order.dumps())
    draft.replace(world.folder / rounds.ORDER_FILE)
    server, over, hung = world.children[SERVER], threading.Event(), False
    with ThreadPoolExecutor() as pool:
        server.send(order.dumps())
        strikes = [pool.submit(faults.inflict, world, f, usual_seconds, over) for f in drawn]
        try:
            answer = server.receive(HANG_SECONDS)
        except TimeoutError:
            answer, hung = None, True
        over.set()
    for strike in strikes:
        strike.result()
    if answer is None:
        killed = SERVER not in world.children
        world.kill(SERVER)
        outcome = "hangs" if hung else "server_killed" if killed else "tracebacks"
        return outcome, server.last_words(), []
    if "error" in answer:
        return "named_errors", answer["error"], []
    with np.load(world.folder / rounds.RESULT_FILE) as result:
        right = rounds.is_right(order, answer["included"], result)
    return "right" if right else "wrong", str(answer["included"]), answer["included"]


def _call_the_roll(world: World) -> None:
    """A process that runs may still be stuck, so all must take part in a round without faults."""
    world.close_server()
    world.prepare("two-server", HANG_SECONDS / 8)
    if world.stop.is_set():
        return
    outcome, detail, included = _play(world, Order(0, world.work), [], 0)
    if outcome != "right" or len(included) < len(rounds.CLIENTS):
        failure = outcome if outcome in FAILURES else "lost_members"
        world.tally.failure(failure, f"{world.folder.name}, roll call: {detail}")
