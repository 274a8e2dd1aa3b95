"""The noise on sampled records is a trusted curator's, and is really there."""

import math

import numpy as np
import pytest

import secure_agg as sa
from noise_checks import assert_normal
from sampled_rounds import NOBODY, assert_sum_of, curator_epsilon, privacy, sites, terms
from secure_agg_crypto.privacy.accounting import Noise, epsilon_of
from support import PROTOCOLS

ROWS = [
    (0.01, 1, 1000, 2.1078),
    (256 / 60000, 1.1, 14063, 2.5971),
    (0.05, 2, 500, 2.7749),
    (1, 4, 20, 5.3777),
]
each_row = pytest.mark.parametrize(("rate", "multiplier", "steps", "epsilon"), ROWS)


@each_row
def test_the_reference_rows(rate, multiplier, steps, epsilon):
    noise = Noise(((1000 * multiplier) ** 2 + 9) / 5, 1, 1000, 5, 0, 1e-5, True, 0, rate)
    found = epsilon_of([(noise, steps)], 1e-5, range(2, 257))
    assert found == pytest.approx(epsilon, abs=5e-5)
    assert found == pytest.approx(curator_epsilon(rate, multiplier, steps), rel=1e-9)


@each_row
@pytest.mark.parametrize(("clients", "size"), [(3, 1), (5, 650), (20, 1024)])
def test_the_noise_is_a_curators(clients, size, rate, multiplier, steps, epsilon):
    plan = terms(np.zeros(size), rate, epsilon, rounds=steps, max_corrupt=0, max_dropout=0)
    report = sa.secure_sum([NOBODY] * clients, terms=plan, protocol="two-server").report
    assert multiplier < report.noise_std < 1.01 * multiplier
    assert 0.999 * epsilon < report.epsilon_after(steps) <= epsilon


@pytest.mark.parametrize("gone", [0, 1, 2])
def test_the_reported_noise_is_in_the_result_and_is_enough_after_dropouts(gone):
    clients, dropouts = sites(10, 6, 20000), dict.fromkeys(range(gone), "before_upload")
    options = {"like": np.zeros(20000), "privacy": privacy(0.5, 2, max_dropout=0.2, rounds=9)}
    result = sa.secure_sum(clients, l2_bound=1, dropouts=dropouts, **options)
    assert_normal(result.value - sum(x.total for x in clients[gone:]), result.report.noise_std)
    honest = result.report.noise_std * math.sqrt(6 / (10 - gone))  # Two may be corrupt.
    assert 1.98 < curator_epsilon(0.5, honest, 9) <= 2
    assert result.report.noise_stds == {"value": result.report.noise_std}
    assert (result.report.clipped, result.report.error_bound) == (0, math.inf)


def test_the_noise_grows_with_the_bound_and_is_fresh():
    options = {"like": np.zeros(20000), "privacy": privacy(0.1, 1)}
    unit, wide = (sa.secure_sum([NOBODY] * 3, l2_bound=x, **options) for x in (1, 1000))
    assert wide.report.noise_std == pytest.approx(1000 * unit.report.noise_std)
    assert_normal(wide.value / 1000 - unit.value, math.sqrt(2) * unit.report.noise_std)


@pytest.mark.parametrize("protocol", [*PROTOCOLS, "all-or-nothing"])
def test_each_protocol_gives_the_sum_and_none_past_the_allowance(protocol):
    def run(clients, gone):
        dropouts = dict.fromkeys(range(gone), "before_upload")
        return sa.secure_sum(clients, terms=plan, protocol=chosen, dropouts=dropouts)

    plan, chosen = terms(np.zeros(4), 0.5, max_dropout=0.2), PROTOCOLS.get(protocol, protocol)
    clients, allowed = sites(5), int(protocol != "all-or-nothing")
    assert_sum_of(run(clients, allowed), clients[allowed:])
    with pytest.raises(sa.TooFewClientsError):
        run(clients, allowed + 1)


@pytest.mark.parametrize("source", ["loaders", "iterator", "iterator of loaders", "tuple"])
def test_clients_come_from_loaders_and_iterators(source):
    clients = sites(4)
    loaders = [lambda site=site: site for site in clients]
    values = {
        "loaders": loaders,
        "iterator": iter(clients),
        "iterator of loaders": iter(loaders),
        "tuple": tuple(clients),
    }[source]
    assert_sum_of(sa.secure_sum(values, terms=terms(np.zeros(4), 0.5), num_clients=4), clients)
    assert all(len(site.chunks) == 1 for site in clients)
