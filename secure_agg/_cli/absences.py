"""How many of a roster's clients a round can do without, in words."""

from secure_agg_crypto.errors import InputError
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.protocols.interface import Protocol, resolve
from secure_agg_crypto.rounds.cohort import Cohort


def describe_absences(roster: Roster) -> list[str]:
    """A line for each installed protocol that the roster allows, with its default settings."""
    lines = []
    for name in roster.floors.protocols:
        try:
            protocol = resolve(name)
        except InputError:
            continue
        if roster.aggregator or not protocol.uses_aggregator:
            lines.append(f"{name}: {_in_words(roster, protocol)}")
    return lines


def _in_words(roster: Roster, protocol: Protocol) -> str:
    clients = len(roster.clients)
    try:
        spare = clients - Cohort.of_roster(roster).settle(protocol).clients_needed(clients)
    except InputError as error:
        return f"no round can run: {error}"
    return f"{f'up to {spare}' if spare else 'none'} of the {clients} clients may be absent"
