"""Whole weights between machines, and errors that name members whose names look like numbers."""

import json

import numpy as np
import pytest

import released
import secure_agg as sa
from deployment import CLIENTS, Deployment

release, release_02 = released.release, released.release_02
WEIGHTS = dict(zip(CLIENTS, [1, 20, 300, 1000], strict=True))
OLD_MEMBER = """
import json, sys
import secure_agg as sa

with sa.Client(*sys.argv[1:], timeout=60) as client:
    outcomes = client.run(lambda model: sa.Weighted(model * 4, 1000))
print(json.dumps([(outcome.round, outcome.included) for outcome in outcomes]))
"""


def terms(model, whole):
    return sa.Terms(model, mean=True, float_bound=8, max_weight=1000, whole_weights=whole)


def join(deployment, names):
    for factor, name in enumerate(names, 1):
        deployment.join(name, lambda x, n=factor, w=WEIGHTS[name]: sa.Weighted(x * n, w))


def mean_factor(count):
    return np.average(range(1, count + 1), weights=[*WEIGHTS.values()][:count])


def bits_a_value(run):
    """From two sizes of model, so that what a round costs beside its values cancels."""
    small, large = (run(np.full(size, 0.5, np.float32)) for size in (800, 8800))
    np.testing.assert_allclose(large.value, 0.5 * mean_factor(4), atol=1e-5)
    return round((large.report.upload_bytes - small.report.upload_bytes) * 8 / 8000, 1)


def test_whole_weights_cost_what_they_do_in_simulation(deployment):
    def simulate(model):
        values = [model * factor for factor in range(1, 5)]
        return sa.secure_mean(values, list(WEIGHTS.values()), float_bound=8, max_weight=1000)

    server = deployment.server(timeout=60)
    join(deployment, CLIENTS)
    whole = bits_a_value(lambda model: server.aggregate(terms(model, True), model))
    real = bits_a_value(lambda model: server.aggregate(terms(model, False), model))
    assert whole == bits_a_value(simulate) == real - 20


def test_a_released_member_is_too_old_for_them_and_stays_for_the_next_round(release, deployment):
    script, model = deployment.folder / "old_member.py", np.float32([0.5, -1.25])
    script.write_text(OLD_MEMBER)
    server = deployment.server(timeout=60)
    join(deployment, CLIENTS[:3])
    where = deployment.roster, deployment.key("dan"), deployment.address
    old = deployment.threads.submit(release.run, script, *where)
    first, second = (server.aggregate(terms(model, whole), model) for whole in (True, False))
    server.close()
    assert first.report.dropped == ("dan",)
    assert "too old for whole_weights; upgrade" in first.report.reasons["dan"]
    np.testing.assert_allclose(first.value, model * mean_factor(3), atol=1e-5)
    assert second.report.included == CLIENTS
    np.testing.assert_allclose(second.value, model * mean_factor(4), atol=1e-5)
    assert json.loads(old.result()) == [[2, True]]


def test_a_member_of_02_takes_them(release_02, deployment):
    script, model = deployment.folder / "old_member.py", np.float32([0.5, -1.25])
    script.write_text(OLD_MEMBER)
    where = deployment.roster, deployment.key("dan"), deployment.address
    with deployment.server(timeout=60) as server:
        join(deployment, CLIENTS[:3])
        old = deployment.threads.submit(release_02.run, script, *where)
        result = server.aggregate(terms(model, True), model)
    np.testing.assert_allclose(result.value, model * mean_factor(4), atol=1e-5)
    assert json.loads(old.result()) == [[1, True]]


@pytest.mark.parametrize("culprit", ["client 1", "client 2", "client 3"])
def test_an_error_names_the_right_member(culprit, tmp_path):
    names = ["client 1", "client 2", "client 3"]
    with Deployment(tmp_path, names) as deployment:
        server = deployment.server(timeout=60)
        runs = {x: deployment.join(x, sa.Weighted(1.0, 1.5 if x == culprit else 1)) for x in names}
        with pytest.raises(sa.TooFewClientsError) as ended:
            server.aggregate(terms(0.0, True))
        error = runs[culprit].exception()
    assert isinstance(error, sa.InputError)
    assert "not a whole number" in str(error)
    assert error.party == culprit
    for text in (str(error), " ".join(ended.value.__notes__)):
        assert [name for name in names if name in text] == [culprit]
