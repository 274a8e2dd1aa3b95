"""What a server that chooses the terms learns from members with a policy, and without one."""

import federated_language as fl
import numpy as np
import pytest

import released
import secure_agg as sa
from deployment import CLIENTS

release = released.release
VECTORS = dict(zip(CLIENTS, np.random.default_rng(2).normal(size=(4, 200)), strict=True))
WEIGHTS = dict(zip(CLIENTS, (1207, 433, 2981, 766), strict=True))
INCOMES = dict(zip(CLIENTS, (52310.0, 87125.0, 140900.0, 61000.0), strict=True))
MEAN = {"like": np.zeros(200), "mean": True, "clip": True, "max_weight": 1e4}
HONEST_MEAN, SIGNS = (sa.Terms(**MEAN, float_bound=bound) for bound in (8, 1e-12))
HONEST_SUM, PROBE = (sa.Terms(0.0, float_bound=bound, clip=True) for bound in (1e6, 70000))
CASES = {
    "signs": (
        HONEST_MEAN,
        SIGNS,
        {name: sa.Weighted(VECTORS[name], WEIGHTS[name]) for name in CLIENTS},
        np.average([*VECTORS.values()], axis=0, weights=[*WEIGHTS.values()]),
    ),
    "bisection": (HONEST_SUM, PROBE, INCOMES, sum(INCOMES.values())),
}


def join(deployment, values, calls=None, **options):
    def start(name):
        def callback(_):
            if calls is not None:
                calls.append(name)
            return values[name]

        return deployment.threads.submit(deployment.client(name, **options).run, callback)

    return [start(name) for name in values]


def lines(deployment, text):
    return [line for line in deployment.log.lines if text in line]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", ["terms", "min_bound"])
def test_a_policy_gives_the_true_sum_and_refuses_a_probe_before_the_callback(
    deployment, case, kind
):
    honest, probe, values, plain = CASES[case]
    policy = sa.Policy(**{kind: [honest] if kind == "terms" else honest.float_bound})
    server, calls = deployment.server(timeout=60), []
    runs = join(deployment, values, calls, policy=policy)
    result = server.aggregate(honest)
    assert (result.value, result.report.clipped) == (pytest.approx(plain, abs=1e-6), 0)
    with pytest.raises(sa.TooFewClientsError, match="only 0 of 4 clients remain to join"):
        server.aggregate(probe)
    assert sorted(calls) == list(CLIENTS)
    # The values lie on both sides of the probe, and every member says the same.
    (reason,) = {str(run.exception()) for run in runs}
    assert ("not approved" if kind == "terms" else "below this member's min_bound") in reason
    assert not lines(deployment, "the server chose")


def test_with_no_policy_a_member_is_told_of_clipping_and_warned_once(deployment):
    with deployment.server(timeout=60) as server:
        runs = join(deployment, INCOMES)
        assert [server.aggregate(x).report.clipped for x in (PROBE, HONEST_SUM)] == [2, 0]
    clipped = [[outcome.clipped for outcome in run.result()] for run in runs]
    assert clipped == [[0, 0], [1, 0], [1, 0], [0, 0]]
    assert len(lines(deployment, "round 1: 1 of this member's 1 floats are clipped")) == 2
    warnings = lines(deployment, "the server chose to clip")
    assert len(warnings) == 4
    assert "Policy(terms=" in warnings[0]


def test_with_no_policy_clipping_most_of_an_input_is_refused_and_the_server_not_told_why(
    deployment,
):
    def beyond(count):
        return np.where(np.arange(100) < count, 5.0, 0.5)

    terms, server = sa.Terms(beyond(0), float_bound=1, clip=True), deployment.server(timeout=60)
    join(deployment, {"ann": beyond(50)})
    join(deployment, {"bob": beyond(100)}, policy=sa.Policy(min_bound=1))
    join(deployment, {"cat": beyond(100)}, policy=sa.Policy(terms=[terms]))
    reasons = []
    for value, error in ((beyond(51), "more than half"), (beyond(0) * np.nan, "NaN")):
        (refused,) = join(deployment, {"dan": value})
        deployment.log.wait_for("dan joined", len(reasons) + 1)
        result = server.aggregate(terms)
        assert result.value.tolist() == [3] * 50 + [2.5] * 50
        assert error in str(refused.exception())
        reasons.append(result.report.reasons["dan"])
    assert reasons[0] == reasons[1]


RELEASED_SERVER = """
import sys, numpy as np, secure_agg as sa
with sa.Server(*sys.argv[1:], timeout=60) as server:
    print(float(server.sum(like=0.0, float_bound=1e6, clip=True).value))
    try:
        server.sum(like=0.0, float_bound=70000, clip=True)
    except sa.TooFewClientsError as error:
        print(error.remaining)
"""


def start_released(release, deployment, text, name, *arguments):
    script = deployment.folder / "party.py"
    script.write_text(text)
    where = deployment.roster, deployment.key(name), deployment.address
    return deployment.threads.submit(release.run, script, *where, *arguments)


def test_a_policy_holds_under_a_released_server(release, deployment):
    server, calls = start_released(release, deployment, RELEASED_SERVER, "hub"), []
    explicit = sa.Terms(0.0, float_bound=1e6, clip=True, precision_bits=22)
    policies = [sa.Policy(terms=[x]) for x in (HONEST_SUM, explicit)]
    policies += [sa.Policy(min_bound=1e6), sa.Policy(terms=[HONEST_SUM], min_bound=1e6)]
    for name, policy in zip(CLIENTS, policies, strict=True):
        join(deployment, {name: INCOMES[name]}, calls, policy=policy)
    total, remaining = map(float, server.result().split())
    assert (total, remaining) == (pytest.approx(sum(INCOMES.values()), abs=1), 0)
    assert sorted(calls) == list(CLIENTS)


RELEASED_MEMBER = """
import sys, numpy as np, secure_agg as sa
with sa.Client(*sys.argv[1:], timeout=60) as client:
    print([outcome.included for outcome in client.run(lambda _: 10)])
"""


def test_a_released_member_is_in_a_shared_result_and_in_the_next_round(release, deployment):
    with deployment.server(timeout=60) as server:
        old = start_released(release, deployment, RELEASED_MEMBER, "dan")
        runs = join(deployment, dict.fromkeys(CLIENTS[:3], 1))
        assert [server.sum(like=0, share_result=True).value for _ in range(2)] == [13, 13]
    assert old.result().strip() == "[True, True]"
    assert [(x.value, x.contributors) for x in runs[0].result()] == [(13, CLIENTS)] * 2
    assert lines(deployment, "the secure-agg of dan is too old to be sent the result")


REALS = fl.FederatedType(np.float32, fl.CLIENTS)


@fl.federated_computation(REALS, np.float64)
def clips_second(x, bound):
    first = sa.federated_secure_mean(x, float_bound=8)
    return sa.federated_secure_mean(x + fl.federated_broadcast(first), float_bound=bound, clip=True)


def test_min_bound_holds_where_the_bound_is_the_servers_argument(deployment):
    loads, digest = [], sa.computation_digest(clips_second)

    def load():
        loads.append(1)
        return 1.5

    clients = [deployment.client(name, policy=sa.Policy(min_bound=4)) for name in CLIENTS]
    runs = [deployment.threads.submit(x.run_computations, load, digest) for x in clients]
    server = deployment.server(timeout=60)
    assert server.run(clips_second, None, 4.0).value == 3
    with pytest.raises(sa.TooFewClientsError, match="to join"):
        server.run(clips_second, None, 3.9)
    assert len(loads) == 4
    assert all("below this member's min_bound" in str(run.exception()) for run in runs)


def test_a_bound_written_into_an_approved_computation_needs_no_policy(deployment):
    fixed = fl.federated_computation(
        lambda x: sa.federated_secure_mean(x, float_bound=1, clip=True),
        fl.FederatedType(fl.TensorType(np.float32, [100]), fl.CLIENTS),
    )
    data, digest = np.full(100, 5, np.float32), sa.computation_digest(fixed)
    for name in CLIENTS:
        deployment.threads.submit(deployment.client(name).run_computations, data, digest)
    assert deployment.server(timeout=60).run(fixed).value.tolist() == [1] * 100
    assert len(lines(deployment, "100 of this member's 100 floats are clipped")) == 4
    assert not lines(deployment, "the server chose")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: sa.Policy(terms="terms.toml"), "Terms.load"),
        (lambda: sa.Policy(terms=""), "Terms.load"),
        (lambda: sa.Policy(terms=[1]), "list of Terms"),
        (lambda: sa.Policy(min_bound=float("nan")), "min_bound"),
        (lambda: sa.Policy(min_bound="8"), "min_bound"),
        (lambda: sa.ClientRound("ann", print, policy=HONEST_SUM), "must be a Policy"),
        (lambda: sa.ClientRound("ann", print, allow_repeats="no"), "allow_repeats"),
    ],
)
def test_a_malformed_policy_is_named(make, reason):
    with pytest.raises(sa.InputError, match=reason):
        make()
