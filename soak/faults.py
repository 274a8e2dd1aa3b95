"""Draws a round's faults, and inflicts them."""

import dataclasses
import random
import signal
import threading
import time

from soak.keys import SERVER
from soak.rounds import CLIENTS
from soak.world import MEMBERS, World

IN_CALLBACK = ("NaN update", "failing callback")
# A kill is rare because the process that follows it costs as much as several rounds.
ODDS = {"kill": 6, "freeze": 18, "cut": 30, "stall": 18, "black hole": 8}
ODDS |= dict.fromkeys(IN_CALLBACK, 10)


@dataclasses.dataclass(frozen=True)
class Fault:
    kind: str
    party: str
    start: float  # As a share of a usual round.
    seconds: float


def draw(rng: random.Random, stage_seconds: float) -> list[Fault]:
    faults = {}
    for kind in rng.choices(list(ODDS), list(ODDS.values()), k=rng.choice([0, 0, 1, 1, 1, 2, 3])):
        party = rng.choice(CLIENTS if kind in IN_CALLBACK else (SERVER, *MEMBERS))
        seconds = rng.choice([0.05, 0.2, 0.6, 1.3 * stage_seconds])
        faults[party] = Fault(kind, party, rng.random(), seconds)
    return list(faults.values())


def inflict(world: World, fault: Fault, usual_seconds: float, over: threading.Event) -> None:
    """Returns once the fault has been lifted, which is at the latest when the round is over."""
    if fault.kind in IN_CALLBACK:
        return
    time.sleep(fault.start * usual_seconds)
    relays = [world.relays[name] for name in (MEMBERS if fault.party == SERVER else [fault.party])]
    if fault.kind == "kill":
        world.kill(fault.party)
    elif fault.kind == "freeze":
        process = world.children[fault.party].process
        process.send_signal(signal.SIGSTOP)
        over.wait(fault.seconds)
        process.send_signal(signal.SIGCONT)
    elif fault.kind == "stall":
        for relay in relays:
            relay.flowing.clear()
        over.wait(fault.seconds)
        for relay in relays:
            relay.flowing.set()
    else:
        if fault.kind == "black hole":
            for relay in relays:
                relay.swallow()
            over.wait(fault.seconds)
        for relay in relays:
            relay.cut()
