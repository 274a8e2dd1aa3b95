"""Honest runs give the sum that Python's integers give."""

from secure_agg._checking.run import Case, HonestRun, Violation, full_segment, suited, trial
from secure_agg_crypto.protocols.interface import Protocol
from secure_agg_crypto.vectors.rings import Layout, Ring, Segment

_MODULI = (2, 3, 2**5, 251, 2**8, 2**26, 2**32, 2**32 + 15, 2**63 - 25, 2**64, 2**65, 2**128)


def check(protocol: Protocol, clients: int) -> None:
    for modulus in _MODULI:
        with trial(f"with one value modulo {modulus}"):
            _check(Case.sample(protocol, clients, (full_segment(modulus, 1),)))
    bounded = Segment(Ring(2**32), 9, (2**32 - 1) // clients)
    layout: Layout = (*(full_segment(modulus, 3 + i) for i, modulus in enumerate(_MODULI)), bounded)
    layout = suited(layout, protocol, clients)
    cases = {
        "arbitrary values": Case.sample(protocol, clients, layout),
        "zeros": Case.of(protocol, layout, [[[0] * s.length for s in layout]] * clients),
        "the largest values": Case.of(
            protocol, layout, [[[s.largest] * s.length for s in layout]] * clients
        ),
    }
    for name, case in cases.items():
        with trial(f"with {name} in {len(layout)} segments"):
            _check(case)


def _check(case: Case) -> None:
    run = HonestRun(case)
    run.play_honestly()
    if not any(turn.is_upload for turn in run.replies):
        raise Violation('no stage that asks the clients is named "upload"')
    largest = max(len(m.payload) for m in (*run.requests.values(), *run.replies.values()))
    if largest > (allowed := case.protocol.max_payload(case.context)):
        raise Violation(f"a payload has {largest} bytes, and max_payload allows {allowed}")
