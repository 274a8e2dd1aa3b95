"""How many of a roster's clients a round can do without, in words."""

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.protocols.pairwise.parameters import Allowance
from secure_agg_crypto.protocols.pairwise.protocol import Pairwise
from secure_agg_crypto.rounds.cohort import Cohort


def describe_absences(roster: Roster) -> list[str]:
    """A line for each built-in protocol that the roster allows, with its default settings."""
    usable = ["pairwise", *(["two-server", "paillier"] if roster.aggregator else [])]
    return [
        f"{name}: {_in_words(roster, name)}" for name in usable if name in roster.floors.protocols
    ]


def _in_words(roster: Roster, protocol: str) -> str:
    clients = len(roster.clients)
    try:
        spare = clients - _needed(Cohort.of_roster(roster).settle(resolve(protocol)), clients)
    except InputError as error:
        return f"no round can run: {error}"
    return f"{f'up to {spare}' if spare else 'none'} of the {clients} clients may be absent"


def _needed(settled: Protocol, clients: int) -> int:
    if not isinstance(settled, Pairwise):
        return settled.min_clients
    least = max(settled.min_clients, settled.threshold or 0)
    if settled.neighbours == clients - 1:
        return least
    allowance = Allowance.of(clients, settled.max_corrupt, settled.max_dropout)
    return max(least, clients - allowance.dropped, allowance.corrupt + 2)
