"""The same options wherever a round can run."""

import numpy as np
import privacy_old_member
import pytest

import released
import secure_agg as sa
from deployment import Deployment
from private_rounds import CASES, FLOAT_CASES, MODEL, NAMES, WEIGHTS, carry, computation_of

release = released.release
THREE = {"pairwise": "pairwise", "two-server": "two-server", "paillier": sa.Paillier(2048)}
three_protocols = pytest.mark.parametrize("protocol", THREE.values(), ids=THREE)
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
each_float_case = pytest.mark.parametrize("case", FLOAT_CASES.values(), ids=FLOAT_CASES)


@pytest.fixture
def five(tmp_path):
    with Deployment(tmp_path, NAMES) as made:
        yield made


@each_case
def test_in_simulation(case):
    case.simulate()


def test_on_ray():
    ray = pytest.importorskip("ray")
    backend = sa.Ray(workers=1)
    try:
        for name in ("weighted updates", "private counts"):
            CASES[name].simulate(backend=backend)
        case = CASES["private updates"]
        with sa.context(backend=backend) as context:
            value = computation_of(case)(MODEL, list(case.values), WEIGHTS)
            case.check(value, context.last_report)
    finally:
        ray.shutdown()


@three_protocols
def test_between_machines(protocol, five):
    server, policy = five.server(protocol=protocol), sa.Policy(min_bound=1)
    five.aggregator()
    for name in NAMES:
        values = iter([case.value(name) for case in CASES.values()])
        five.threads.submit(five.client(name, policy=policy).run, lambda _, x=values: next(x))
    for case in CASES.values():
        with case.warning():
            result = server.mean(case.broadcast, like=case.values[0], **case.options)
        case.check(result.value, result.report)


@each_case
@pytest.mark.parametrize("saved", [False, True], ids=["running", "saved"])
def test_through_server_round(saved, case):
    def member(name, **options):
        policy = sa.Policy(terms=[case.terms])
        return sa.ClientRound(name, lambda _: case.value(name), policy=policy, **options)

    server = sa.ServerRound(case.terms, NAMES, broadcast=case.broadcast)
    with case.warning():
        result = carry(server, member, saved=saved)
    case.check(result.value, result.report)


def test_server_round_keeps_the_floor_of_survivors():
    case = CASES["private counts"]
    with pytest.raises(sa.TooFewClientsError):
        carry(
            sa.ServerRound(case.terms, NAMES),
            lambda name: sa.ClientRound(name, lambda _: case.value(name)),
            silent=lambda name: name == "eve",
        )


def test_members_govern_l2_bound_as_clipping():
    case = CASES["weighted updates"]
    for policy, words in ((None, "no policy allows"), (sa.Policy(min_bound=2), "min_bound")):
        name, request = next(sa.ServerRound(case.terms, NAMES, broadcast=MODEL).requests())
        with pytest.raises(sa.ProtocolError, match=words):
            sa.ClientRound(name, pytest.fail, policy=policy).answer(request)


@each_float_case
@three_protocols
def test_in_a_simulated_computation(protocol, case, tmp_path):
    sa.save_computation(computation_of(case), tmp_path / "mean")
    with sa.context(protocol) as context, case.warning():
        value = sa.load_computation(tmp_path / "mean")(MODEL, list(case.values), WEIGHTS)
        case.check(value, context.last_report)


def test_a_computation_keeps_the_floor_of_survivors():
    case = CASES["private updates"]
    with sa.context(dropouts={0: "before_upload"}), pytest.raises(sa.TooFewClientsError):
        computation_of(case)(MODEL, list(case.values), WEIGHTS)


@each_float_case
def test_in_a_computation_between_machines(case, five):
    computation, server = computation_of(case), five.server()
    for name, *own in zip(NAMES, case.values, WEIGHTS, strict=True):
        run = five.client(name).run_computations
        five.threads.submit(run, tuple(own), sa.computation_digest(computation))
    with case.warning():
        result = server.run(computation, MODEL, None, None)
    case.check(result.value, result.report)


def test_a_computation_without_the_options_keeps_its_digest(release):
    assert release.run(privacy_old_member.__file__).split() == privacy_old_member.digests()


def test_a_released_member_is_named_as_too_old(release, five):
    server, model = five.server(timeout=60), np.float32([0.5, -0.25])
    for name in NAMES[:4]:
        five.join(name, lambda model: model)
    where = five.roster, five.key("eve"), five.address
    old = five.threads.submit(release.run, privacy_old_member.__file__, *where)
    for needs, options in {
        "bits": {"float_bound": 1, "bits": 16},
        "l2_bound": {"l2_bound": 1},
        "updates": {"float_bound": 1, "updates": True},
        "l2_bound, privacy": {"l2_bound": 1, "privacy": sa.Privacy(1, 1e-5, max_dropout=0.2)},
    }.items():
        report = server.mean(model, **options).report
        assert report.dropped == ("eve",)
        assert f"too old for {needs}; upgrade" in report.reasons["eve"]
    assert server.mean(model, float_bound=1).report.included == NAMES
    server.close()
    assert old.result().split() == ["5"]
