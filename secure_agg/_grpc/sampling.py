"""Chooses the cohort of a round between machines."""

import logging
import numbers
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any

from secure_agg._grpc.hub import Hub
from secure_agg_crypto.checks import check_integer
from secure_agg_crypto.errors import ProtocolError, TooFewClientsError
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.rounds.cohort import Cohort
from secure_agg_crypto.rounds.revisions import RELEASE_0_2, Needs, unmet

Clients = Iterable[str] | int | None
"""Names, or a number to draw from those connected, or None for the whole roster."""
SAMPLING: Needs = {"a sampled cohort": RELEASE_0_2}


def cohort_or_size(clients: Any, roster: Roster, protocol: Protocol) -> Cohort | int:
    """The cohort if it is known already, and otherwise how many clients to draw."""
    if not isinstance(clients, numbers.Number):
        return Cohort.of_roster(roster, clients)
    size = check_integer("clients", clients, least=1, most=len(roster.clients))
    if size == len(roster.clients):
        return Cohort.of_roster(roster)
    # Any cohort of this size is refused alike, so there is no need to wait for one.
    Cohort.of_roster(roster, [client.name for client in roster.clients[:size]]).settle(protocol)
    return size


def draw_cohort(
    size: int,
    needs: Needs,
    roster: Roster,
    hub: Hub,
    timeout: float | None,
    cancelled: Callable[[], bool],
) -> Cohort:
    """Draws from the connected clients that are recent enough for the round."""
    needs = {**SAMPLING, **needs}
    start, shown = time.monotonic(), None
    while True:
        connected = hub.connected_clients()
        lacks = {roster.clients[x].name: unmet(needs, hub.revision(x)) for x in connected}
        able = [name for name, lacking in lacks.items() if not lacking]
        if len(able) >= size:
            return Cohort.of_roster(roster, secrets.SystemRandom().sample(able, size))
        note = "; ".join(
            f"secure-agg is too old for {words} at "
            + ", ".join(name for name in lacks if lacks[name] == words)
            for words in dict.fromkeys(filter(None, lacks.values()))
        )
        if cancelled():
            raise ProtocolError("the round was cancelled")
        everyone_is_here = len(connected) == len(roster.clients)
        if everyone_is_here or (timeout is not None and time.monotonic() - start > timeout):
            error = TooFewClientsError(len(able), size, len(roster.clients), "to draw from")
            if note:
                error.add_note(note)
            raise error
        if shown != len(connected):
            shown = len(connected)
            message = f"waiting for {size} clients to draw from; {len(able)} are here. {note}"
            logging.getLogger("secure_agg").info("%s", message.rstrip(". "))
        time.sleep(0.05)
