"""Under privacy, whether a member answers must not tell of its value."""

import numpy as np
import pytest

import secure_agg as sa
from deployment import Deployment
from private_rounds import NAMES, carry


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_counts_as_zeros(bad, caplog):
    values = [np.full(4, 0.25)] * 4 + [np.array([0.25, bad, 0.25, 0.25])]
    total = sa.secure_sum(values, l2_bound=1, privacy=sa.Privacy(10**4, 1e-5))
    assert len(total.report.included) == 5
    assert np.abs(total.value - 1).max() < 8 * total.report.noise_std < 0.2
    assert "NaN or infinite, so it sends zeros" in caplog.text


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_count_out_of_range_is_clamped(dtype, caplog):
    values = [np.array([10, 0, 3], dtype)] * 4 + [np.array([120, -90, 3], dtype)]
    privacy = sa.Privacy(20, 1e-5, sensitivity=1)
    total = sa.secure_sum(values, max_input=10, privacy=privacy)
    assert np.abs(total.value - [50, 0, 15]).max() < 20
    assert "is clamped" in caplog.text


@pytest.mark.parametrize("value", [0.0, 0.1])
def test_a_narrow_dtype_for_a_python_number_is_taken_whatever_the_number(value, tmp_path):
    terms = sa.Terms(np.float16(0), l2_bound=1, privacy=sa.Privacy(1, 1e-5))
    policy = sa.Policy(epsilon=2, delta=1e-5)

    def member(name):
        return sa.ClientRound(name, lambda _: value, policy=policy, state=tmp_path / name)

    assert carry(sa.ServerRound(terms, NAMES), member).report.included == NAMES


def test_a_budget_needs_the_active_mode_in_a_cohort_that_would_run_without(tmp_path, monkeypatch):
    monkeypatch.setattr("secure_agg_crypto.protocols.pairwise.protocol._ACTIVE_BY_DEFAULT", 4)
    terms = sa.Terms(np.zeros(4), l2_bound=1, privacy=sa.Privacy(1, 1e-5))
    with Deployment(tmp_path, NAMES) as five:

        def run(protocol):
            own = {"roster": five.roster, "policy": sa.Policy(epsilon=9, delta=1e-5)}
            server = sa.ServerRound(
                terms, NAMES, protocol=protocol, roster=five.roster, key=five.key("hub")
            )
            return carry(
                server, lambda x: sa.ClientRound(x, lambda _: np.zeros(4), key=five.key(x), **own)
            )

        assert run("pairwise").report.included == NAMES
        with pytest.raises(sa.ProtocolError, match="only the active mode"):
            run(sa.Pairwise(active=False))
