"""Settings at the ends of their ranges run, or are refused in words."""

import contextlib
import itertools
import math
import re

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS
from secure_agg_crypto.encoding.arrays import ArrayEncoding
from secure_agg_crypto.errors import Party
from secure_agg_crypto.primitives.randomness import Ratchet
from secure_agg_crypto.privacy import calibration, skellam
from secure_agg_crypto.vectors.draws import Randomness

SHARES = (0, 1e-300, 0.5 - 1e-12, 0.5, 1 - 1e-12, math.nextafter(1, 0))
PAIRS = [pair for pair in itertools.product(SHARES, SHARES) if sum(pair) < 1]


@pytest.mark.parametrize("clients", [3, 4])
def test_shares_of_a_privacy(clients):
    refused = set()
    for dropout, corrupt in PAIRS:
        privacy = sa.Privacy(1, 1e-5, sensitivity=1, max_dropout=dropout, max_corrupt=corrupt)
        try:
            assert sa.secure_sum([1] * clients, privacy=privacy).report.epsilon_after(1) <= 1
        except sa.InputError as error:
            refused.add((dropout, corrupt, str(error).partition(" of ")[0]))
    halves = {(*x, "max_dropout and max_corrupt leave none") for x in PAIRS if min(x) > 0.4}
    assert refused == (halves if clients == 4 else set())


@pytest.mark.filterwarnings("ignore:max_dropout=.* allows for")
@pytest.mark.parametrize("clients", [4, 34])
def test_shares_of_pairwise_masking(clients):
    for dropout, corrupt in PAIRS:
        protocol = sa.Pairwise(dropout, corrupt)
        if corrupt > 0.9:
            with pytest.raises(sa.InputError, match="no two honest inputs"):
                protocol.settle(clients)
        else:
            assert 2 <= protocol.settle(clients).threshold <= clients


@pytest.mark.parametrize("name", ["max_dropout", "max_corrupt"])
def test_shares_of_a_roster(name, deployment, cli):
    usual, terms = deployment.roster.read_text(), sa.Terms(0)
    files = {"roster": deployment.roster, "key": deployment.key("hub")}
    for share in SHARES:
        deployment.roster.write_text(re.sub(f"{name} = .*", f"{name} = {share!r}", usual))
        assert cli("roster", "--from", deployment.roster).status == 0
        hopeless = name == "max_corrupt" and share > 0.9
        with pytest.raises(sa.InputError) if hopeless else contextlib.nullcontext():
            assert len(list(sa.ServerRound(terms, CLIENTS, **files).requests())) == 4


@pytest.mark.parametrize("delta", [1e-100, 1 - 1e-12])
@pytest.mark.parametrize("epsilon", [1e-100, 1, 1e100])
@pytest.mark.parametrize("rounds", [1, 2**40])
def test_sizes_of_a_privacy(epsilon, delta, rounds):
    cases = [(1, None, x) for x in (1, 1e50, 1e100)] + [(0.0, x, None) for x in (1e-100, 1e100)]
    for value, bound, sensitivity in cases:
        privacy = sa.Privacy(epsilon, delta, rounds=rounds, sensitivity=sensitivity)
        try:
            found = ArrayEncoding(sa.Terms(value, l2_bound=bound, privacy=privacy), 3)
        except sa.InputError as error:
            found = str(error)
        if isinstance(found, str):
            assert re.search("no noise that can be drawn|sensitivity is smaller|is too few", found)
        else:
            assert 0 < found.noises[0].variance < math.inf


def test_a_huge_sensitivity_is_refused_with_its_remedy():
    with pytest.raises(sa.InputError, match="count in larger units"):
        sa.secure_sum([1, 2, 3], privacy=sa.Privacy(1, 1e-5, sensitivity=1e100))


def test_rounding_never_passes_the_norm_that_is_accounted_for(monkeypatch):
    """At the bound, about one plain rounding in ten does. Only the redraw prevents it."""
    monkeypatch.setattr(skellam, "sample", lambda _, count, __: np.zeros(count, int))
    terms = sa.Terms(np.zeros(4), l2_bound=1, bits=16, privacy=sa.Privacy(8, 1e-5))
    encoding, random, squares = ArrayEncoding(terms, 5), Ratchet(), []
    random.state = bytes(len(random.state))
    for row in np.random.default_rng(0).normal(0, 100, (300, 4)):
        (lanes,) = encoding.encode([row], Party(0), Randomness(bytes(32), random))
        squares.append(sum(((int(x) + 2**15) % 2**16 - 2**15) ** 2 for x in lanes))
    scale = calibration.for_floats(5, 4, 1.0, 16, terms.privacy).scale
    assert scale**2 < max(squares) <= encoding.noises[0].l2 ** 2
