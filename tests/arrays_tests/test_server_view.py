"""What the server sees of a constant input is uniform, and never the same twice."""

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa

pytestmark = pytest.mark.parametrize("protocol", ["pairwise", "two-server"])


def views(run):
    seen = []
    run(observer=seen.append)
    return [np.array(view, object) for t in seen if (view := t.masked_values()) is not None]


def looks_uniform(view, modulus):
    """Chi-squared on the top and bottom of each value. A true mask fails once in 10**10."""
    buckets = min(modulus, 16)
    parts = [view * buckets // modulus, view % buckets]
    counts = [np.bincount(part.astype(int), minlength=buckets) for part in parts]
    expected = len(view) / buckets
    return all(((count - expected) ** 2 / expected).sum() < 82 for count in counts)


@pytest.mark.parametrize("modulus", [7, 2**10, 3 * 2**40, 2**63])
def test_a_constant_input_looks_uniform_and_differs_between_runs(protocol, modulus):
    def run(**options):
        sa.secure_sum([np.full(20_000, 5)] * 3, modulus=modulus, protocol=protocol, **options)

    first, second = views(run), views(run)
    assert len(first) == 3
    assert not looks_uniform(np.full(20_000, 5, object), modulus)
    assert all(looks_uniform(view, modulus) for view in first)
    assert looks_uniform((first[0] - first[1]) % modulus, modulus)
    assert looks_uniform(sum(first) % modulus, modulus)  # The self masks are still in it.
    assert all(looks_uniform((first[0] - view) % modulus, modulus) for view in second)


@pytest.mark.parametrize("other_bits", [8, 9])
def test_two_sums_in_one_round_use_unrelated_masks(protocol, other_bits):
    @fl.federated_computation(fl.FederatedType(fl.TensorType(np.int32, [20_000]), fl.CLIENTS))
    def twice(x):
        return [fl.federated_secure_sum_bitwidth(x, bits) for bits in (8, other_bits)]

    def run(**options):
        with sa.context(protocol, **options):
            twice([np.zeros(20_000, np.int32)] * 3)

    view = views(run)[0]
    assert looks_uniform((view[:20_000] - view[20_000:]) % 2**10, 2**10)
