"""A protocol that `proves_inputs` drops a client that breaks a claim, and sums the others."""

import copy
import dataclasses

from secure_agg._checking.run import Case, HonestRun, Violation, trial
from secure_agg_crypto.protocols.context import Claim
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.vectors.rings import Ring, Segment

_LAYOUT = (Segment(Ring(2**32), 4, 1), Segment(Ring(2**64), 2, 100))
_CLAIMS = (Claim(0, 0, 3, 1, total=2), Claim(0, 3, 1, 1), Claim(1, 0, 2, 100))
_VALID = [[1, 0, 1, 1], [100, 7]]
_LIES = {
    "one more than the bound": (1, 1, 101),
    "a negative value": (1, 0, 2**64 - 1),
    "a bit of 2": (0, 3, 2),
    "a total that is too large": (0, 1, 1),
}
"""Each is a segment, a place in it, and the value there."""


def check(protocol: Protocol, clients: int) -> None:
    if not protocol.proves_inputs:
        return
    case = Case.of(protocol, _LAYOUT, [_VALID] * clients)
    case = dataclasses.replace(case, context=dataclasses.replace(case.context, claims=_CLAIMS))
    with trial("with inputs that just keep to the claims"):
        HonestRun(case).play_honestly()
    for turn, (name, (segment, place, value)) in enumerate(_LIES.items()):
        cheat, inputs = turn % clients, [copy.deepcopy(_VALID) for _ in range(clients)]
        inputs[cheat][segment][place] = value
        with trial(f"with {name} at client {cheat}"):
            _check_dropped(HonestRun(dataclasses.replace(case.retried(), inputs=inputs)), cheat)


def _check_dropped(run: HonestRun, cheat: int) -> None:
    clients = run.case.context.clients
    finished = run.play()
    if not any(turn.is_upload and turn.party == cheat for turn in run.replies):
        raise Violation("it did not upload; a client's role must prove whatever it is given")
    if finished and cheat in run.server.included:
        raise Violation("it is in the sum")
    if run.case.protocol.clients_needed(clients) < clients:
        if not finished or len(run.server.included) < clients - 1:
            raise Violation("there is no sum of all the others")
        run.check_sum()
