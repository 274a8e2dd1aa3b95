import json
import math
import warnings
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import released
import secure_agg as sa
from secure_agg.protocols import Floors
from secure_agg_crypto.identity.identities import Identity
from secure_agg_crypto.identity.roster import Roster
from secure_agg_crypto.protocols.pairwise.graph import Graph
from secure_agg_crypto.rounds.cohort import Cohort

release = released.release
RELEASED_PROPOSALS = """
import itertools, json
import secure_agg as sa
from secure_agg.protocols import Floors

proposals = []
sizes, shares = [2, 3, 4, 5, 7, 10, 33, 101], [0, 0.2, 0.4, 0.7]
for n, corrupt, dropout, active in itertools.product(sizes, shares, shares, [None, False]):
    floors = {"min_clients": 2, "max_corrupt": corrupt, "max_dropout": dropout, "active": active}
    try:
        settled = sa.Pairwise(dropout, corrupt, min_clients=2).settle(n, Floors(**floors))
        settled.check_floors(n, Floors(**floors))
    except sa.SecureAggError:
        continue
    proposals.append([n, floors, settled.description])
print(json.dumps(proposals))
"""
TABLE = {
    100: [(16, 6), (28, 6), (32, 21), (50, 21)],
    1000: [(36, 19), (72, 24), (68, 44), (160, 73)],
    10000: [(42, 22), (86, 29), (80, 51), (206, 94)],
}


def chosen(clients, floors=None, **settings):
    settled = sa.Pairwise(**settings).settle(clients, floors)
    return settled.neighbours, settled.threshold


def exact_rule(n, corrupt, dropped):
    def chances(marked, k):
        ways = [math.comb(marked, i) * math.comb(n - marked, k - i) for i in range(k + 1)]
        return [Fraction(w, math.comb(n, k)) for w in ways]

    for k in range(2, n - 1, 2):
        split = Fraction(n * (n - k - 1), 2) * math.comb(corrupt + dropped, k) / math.comb(n, k)
        bad, alive = chances(corrupt, k), chances(n - dropped, k)
        c = min(c for c in range(k + 1) if sum(bad[c + 1 :]) < Fraction(1, 2**41 * n))
        s = max(s for s in range(k + 1) if sum(alive[:s]) < Fraction(1, 2**20 * n))
        if split < Fraction(1, 2**41) and c + 1 <= s:
            return k, max(c + 1, 2)
    return None


@pytest.mark.parametrize("clients", TABLE)
def test_the_rule_reproduces_the_table(clients):
    columns = [(0.05, 0.1), (0.05, 0.33), (0.2, 0.1), (0.2, 0.33)]
    assert [chosen(clients, max_corrupt=c, max_dropout=d) for c, d in columns] == TABLE[clients]


@pytest.mark.parametrize("n", [33, 47, 100, 180])
@pytest.mark.parametrize(("corrupt", "dropped"), [(0, 0), (0, 29), (10, 0), (29, 29)])
def test_the_rule_matches_exact_arithmetic(n, corrupt, dropped):
    found = chosen(n, max_corrupt=corrupt / 100, max_dropout=dropped / 100)
    assert found == exact_rule(n, n * corrupt // 100, n * dropped // 100)


def test_small_cohorts_use_the_complete_graph_and_a_majority():
    assert [chosen(n) for n in (3, 4, 5, 10, 32)] == [(2, 2), (3, 3), (4, 3), (9, 6), (31, 17)]
    assert chosen(10, max_dropout=0.6, max_corrupt=0.1) == (9, 4)


def test_no_sum_of_three_is_released_when_two_may_be_corrupt():
    protocol, values = sa.Pairwise(max_corrupt=0.4, max_dropout=0.2), [1, 2, 4, 8, 16]
    assert sa.secure_sum(values, protocol=protocol, dropouts={0: "before_upload"}).value == 30
    with pytest.raises(sa.TooFewClientsError, match="only 3 of 5 .* 4 are needed"):
        sa.secure_sum(values, protocol=protocol, dropouts=dict.fromkeys([0, 1], "before_upload"))


@pytest.mark.filterwarnings("ignore:max_dropout")
@given(st.integers(2, 40), st.integers(0, 99), st.sampled_from(["all", "active", 2, 6]), st.data())
def test_a_derived_threshold_leaves_two_honest_inputs(n, percent, graph, data):
    settings = {"active": True} if graph == "active" else {"neighbours": graph}
    protocol = sa.Pairwise(
        data.draw(st.integers(0, 99 - percent)) / 100,
        percent / 100,
        min_clients=2,
        **({} if graph == "all" else settings),
    )
    corrupt = n * percent // 100
    leaving = dict.fromkeys(range(corrupt + 1, n), "before_keys")
    with pytest.raises(sa.TooFewClientsError if leaving else sa.InputError) as caught:
        sa.secure_sum([1] * n, protocol=protocol, dropouts=leaving)
    assert caught.value.required >= corrupt + 2 if leaving else "two honest" in str(caught.value)


def test_members_accept_all_that_a_released_server_proposes(release, tmp_path):
    (tmp_path / "propose.py").write_text(RELEASED_PROPOSALS)
    hub, *clients = (Identity.generate(f"member{number}").public for number in range(102))
    one_honest_input = 0
    for n, floors, description in json.loads(release.run(tmp_path / "propose.py")):
        cohort = Cohort.of_roster(Roster(hub, None, tuple(clients[:n]), Floors(**floors)))
        with warnings.catch_warnings(action="error"):
            accepted = cohort.accept(description)
        assert accepted.description == description
        one_honest_input += accepted.threshold == int(n * floors["max_corrupt"]) + 1
    assert one_honest_input  # Those that this tree would not propose are among them.


@pytest.mark.parametrize(
    ("settings", "floors", "warning"),
    [
        ({"max_dropout": 0.5, "active": True}, None, "5 of 10 .* active mode .* 7, .* tolerates 3"),
        ({"max_dropout": 0.5}, Floors(), "5 of 10 .* active mode .* of 7, .* tolerates 3"),
        ({"max_dropout": 1 / 3}, Floors(max_corrupt=0.4), "3 of 10 .* active mode .* tolerates 2"),
        ({"max_dropout": 0.5}, Floors(max_corrupt=0.7), "5 of 10 .* active mode .* tolerates 1"),
        ({"max_dropout": 0.5, "max_corrupt": 0.4}, None, "max_corrupt .* of 6, .* tolerates 4"),
        ({"max_dropout": 0.3}, Floors(threshold=9), "the roster .* of 9, .* tolerates 1"),
    ],
)
def test_an_explicit_max_dropout_that_cannot_be_met_warns(settings, floors, warning):
    with pytest.warns(RuntimeWarning, match=warning):
        chosen(10, floors, **settings)


@pytest.mark.filterwarnings("error")
def test_the_default_max_dropout_or_one_that_is_met_is_silent():
    assert chosen(10, Floors(max_corrupt=0.4)) == (9, 8)
    assert chosen(10, Floors(), max_dropout=0.3) == (9, 7)


def test_between_machines_the_active_mode_is_the_default_up_to_100_clients():
    assert sa.Pairwise().settle(100, Floors()).active
    assert chosen(100, Floors()) == (99, 61)
    assert not sa.Pairwise().settle(101, Floors()).active
    assert not sa.Pairwise().settle(100).active


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"neighbours": 3}, "even"),
        ({"neighbours": 4, "threshold": 6}, "exceeds"),
        ({"threshold": 1}, "threshold"),
        ({"max_dropout": 0.8}, "less than 1"),
        ({"max_corrupt": -1}, "fraction"),
        ({"min_clients": 1}, "min_clients"),
        ({"neighbours": 4, "active": True}, "complete graph"),
        ({"threshold": 6, "active": True}, "threshold of 7"),
    ],
)
def test_bad_settings_are_refused(settings, reason):
    with pytest.raises(sa.InputError, match=reason):
        chosen(10, **settings)


def test_the_graph_is_regular_symmetric_and_shuffled_by_the_context():
    graph = Graph(b"one", 50, 6)
    holders = [graph.holders(client) for client in range(50)]
    assert all(len(set(near)) == 7 and client in near for client, near in enumerate(holders))
    assert all(client in holders[peer] for client, near in enumerate(holders) for peer in near)
    assert holders != [Graph(b"two", 50, 6).holders(client) for client in range(50)]


def test_connectedness_matches_a_search():
    graph, outcomes = Graph(b"one", 10, 4), set()
    for bitmap in range(1, 2**10):
        members = {client for client in range(10) if bitmap >> client & 1}
        reached = {min(members)}
        for _ in members:
            reached = {peer for client in reached for peer in graph.holders(client)} & members
        assert graph.connects(members) == (reached == members)
        outcomes.add(reached == members)
    assert outcomes == {True, False}
