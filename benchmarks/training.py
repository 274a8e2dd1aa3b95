"""A round of TFF's secure FedAvg, beside TFF's plaintext test runtime."""

import importlib
import statistics

import secure_agg as sa
from benchmarks.measure import ROOT, isolated, memory_mb, peer, seconds

CASE = ROOT.parent / "shared/tff_corpus/fedavg_secure_next"


def ours():
    importing = seconds(lambda: importlib.import_module("tensorflow"))
    computation = sa.load_computation(CASE / "computation.pb")
    parameter = computation.type_signature.parameter
    argument, _ = sa.deserialize_value((CASE / "argument.pb").read_bytes(), parameter)
    with sa.context():
        calls = [(seconds(lambda: computation(argument)), memory_mb("VmRSS")) for _ in range(221)]
    return {
        "import": importing,
        "first": calls[0][0],
        "warm": statistics.median(call[0] for call in calls[1:]),
        "mb": [calls[20][1], calls[-1][1]],
    }


def run():
    if not CASE.exists():
        return {}
    return {"ours": isolated(ours), "tff": peer("tff", "tff_runtime.py", CASE)}
