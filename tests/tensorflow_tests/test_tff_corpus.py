"""The calls in `../shared/tff_corpus`, which is kept outside the repository."""

import json
from pathlib import Path

import numpy as np
import pytest
from tff_calls import assert_matches, leaves, open_call

import secure_agg as sa

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "tff_corpus"
if not CORPUS.is_dir():
    pytest.skip(f"the TFF corpus is not at {CORPUS}", allow_module_level=True)

NAMES = sorted(path.parent.name for path in CORPUS.glob("*/computation.pb"))
RUNS = [(name, protocol) for name in NAMES for protocol in ("pairwise", "two-server")]
RUNS += [(name, "paillier") for name in NAMES if name != "fedavg_secure_next"]


@pytest.mark.parametrize(("name", "protocol"), RUNS)
def test_the_result_is_tffs(name, protocol, tmp_path):
    call = open_call(CORPUS / name, tmp_path)
    with sa.context(protocol=protocol):
        result = call.run()
    assert_matches(result, call.expected)
    # The JSON copy does not pass through our deserializer.
    recorded = json.loads((CORPUS / name / "expected.json").read_text())
    np.testing.assert_allclose(numbers(result), numbers(recorded), rtol=1e-4, atol=1e-5)


def numbers(value):
    return [float(number) for leaf in leaves(value).values() for number in leaf.flat]


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
def test_a_round_of_secure_fedavg_is_one_protocol_run(protocol, tmp_path):
    call = open_call(CORPUS / "fedavg_secure_next", tmp_path)
    with sa.context(protocol=protocol) as ctx:
        for _ in range(2):
            assert_matches(call.run(), call.expected)
            assert ctx.last_report.protocol_runs == 1
