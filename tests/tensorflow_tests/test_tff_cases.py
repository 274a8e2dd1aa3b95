"""TFF's algorithms, aggregators and analytics, as `tests/tff_cases/record.py` recorded them."""

from pathlib import Path

import numpy as np
import pytest
from tff_calls import assert_matches, open_call

import secure_agg as sa

CASES = Path(__file__).resolve().parents[1] / "tff_cases"
SAMPLERS = {"federated_sample": lambda out: out, "reservoir_sample": lambda out: out["result"]}
RANDOM = {"dp_gaussian_noise", "distributed_dp", "dp_adaptive_clipping", "heavy_hitters", *SAMPLERS}
REPEATABLE = sorted({path.parent.name for path in CASES.glob("*/computation.pb.gz")} - RANDOM)
# Stochastic rounding to 16 bits moves each of four values by up to 4 / 2**16.
TOLERANCES = {"compression": 5e-4}


@pytest.fixture(autouse=True)
def context():
    with sa.context():
        yield


@pytest.mark.parametrize("name", REPEATABLE)
def test_the_result_is_tffs(name, tmp_path):
    call = open_call(CASES / name, tmp_path)
    tolerance = TOLERANCES.get(name, 1e-5)
    assert_matches(call.run(), call.expected, atol=tolerance, varying=("round_timestamp",))


@pytest.mark.parametrize("name", ["dp_adaptive_clipping", "distributed_dp"])
def test_private_means_with_little_noise(name, tmp_path):
    # The next round's clipping norm gets full noise, so the state differs from TFF's.
    call = open_call(CASES / name, tmp_path)
    assert_matches(call.run()["result"], call.expected["result"], atol=5e-4)


def test_heavy_hitters_in_any_order(tmp_path):
    def rows(result):
        columns = ("heavy_hitters", "heavy_hitters_counts", "heavy_hitters_unique_counts")
        return sorted(zip(*(result[column] for column in columns), strict=True))

    call = open_call(CASES / "heavy_hitters", tmp_path)
    result = call.run()
    assert rows(result) == rows(call.expected)
    assert (result["clients"], result["num_not_decoded"]) == (4, 0)


def test_gaussian_noise_is_fresh_and_of_the_right_size(tmp_path):
    call = open_call(CASES / "dp_gaussian_noise", tmp_path)
    first, second = call.run(), call.run()
    assert_matches(first, call.expected, varying=("/result",))
    assert np.std(first["result"]) == pytest.approx(1.0, abs=0.25)
    assert abs(np.corrcoef(first["result"], second["result"])[0, 1]) < 0.35


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_sample_holds_two_of_the_clients(name, tmp_path):
    call = open_call(CASES / name, tmp_path)
    samples = {frozenset(SAMPLERS[name](call.run()).tolist()) for _ in range(12)}
    assert all(len(sample) == 2 and sample < {10, 20, 30, 40} for sample in samples)
    assert len(samples) > 1
