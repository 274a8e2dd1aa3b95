"""What a protocol declares of itself agrees with an honest run, as far as a run can show it."""

from collections import Counter

from secure_agg._checking.dropouts import RunWithDropouts
from secure_agg._checking.run import Case, HonestRun, Violation, trial
from secure_agg_crypto.parties import AGGREGATOR
from secure_agg_crypto.protocols.interface import Protocol


def check(protocol: Protocol, clients: int) -> None:
    enforcers = ["server", "clients", *["aggregator"] * protocol.uses_aggregator]
    if protocol.floor_enforcer not in enforcers:
        raise Violation(f"floor_enforcer must be one of {', '.join(enforcers)}")
    case = Case.sample(protocol, clients)
    with trial("with no dropout"):
        honest = HonestRun(case)
        honest.play_honestly()
    asked = Counter(turn.party for turn in honest.requests if turn.party != AGGREGATOR)
    if protocol.speaks_once and max(asked.values()) > 1:
        raise Violation("speaks_once is true, but a client is asked more than once")
    needed = protocol.clients_needed(clients)
    with trial(f"with only the {needed} clients that clients_needed gives"):
        leaving = dict.fromkeys(range(needed, clients), 0)
        if not RunWithDropouts(case.retried(), leaving).play():
            raise Violation("there is no sum")
