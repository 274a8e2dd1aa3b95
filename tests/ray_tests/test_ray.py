"""The Ray backend, on a real local Ray."""

import json
import os
import signal

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa
from sampled_rounds import terms
from support import each_protocol, python

ray = pytest.importorskip("ray")
INTS = fl.FederatedType(np.int32, fl.CLIENTS)


@pytest.fixture(scope="module", autouse=True)
def local_ray():
    assert sa.secure_sum([1, 2, 3], backend="ray").value == 6
    yield
    ray.shutdown()


def test_the_local_ray_keeps_to_this_machine():
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker._global_node.all_processes
    setting = [lambda: int(os.environ["RAY_USAGE_STATS_ENABLED"])] * 3
    assert sa.secure_sum(setting, backend="ray").value == 0


@each_protocol
def test_sums_and_means_with_dropouts(protocol):
    values = [{"n": 2**c, "w": np.full(300, c, np.float32)} for c in range(7)]
    settings = {"protocol": protocol, "backend": "ray", "dropouts": {6: "before_upload"}}
    total = sa.secure_sum(values, float_bound=8, **settings).value
    assert (total["n"], set(total["w"].tolist())) == (63, {15})
    mean = sa.secure_mean(values, [1, 0, 0, 0, 1, 0, 1], 8, 1, **settings).value
    assert (mean["n"], set(mean["w"].tolist())) == (8.5, {2})


def test_prio3():
    settings = {"protocol": "prio3", "backend": "ray", "dropouts": {3: "before_upload"}}
    assert sa.secure_sum([1, 2, 4, 8, 16], max_input=16, **settings).value == 23
    with pytest.raises(sa.InputError, match="prio3 protocol cannot prove floats"):
        sa.secure_sum([0.5] * 5, float_bound=1, **settings)


def test_all_or_nothing_needs_every_actors_clients():
    settings = {"protocol": "all-or-nothing", "backend": sa.Ray(workers=2)}
    assert sa.secure_sum([1, 2, 4, 8, 16], **settings).value == 31
    with pytest.raises(sa.TooFewClientsError):
        sa.secure_sum([1, 2, 4, 8, 16], dropouts={3: "before_upload"}, **settings)


def test_each_actor_samples_and_clips_its_own_records():
    def site(own, driver=os.getpid()):  # noqa: B008
        def values(indices):
            assert os.getpid() != driver
            return 5 * np.eye(400)[indices + 100 * own]

        return sa.Records(100, values)

    clients = [site(0), site(1), lambda: site(2), lambda: site(3)]
    result = sa.secure_sum(clients, terms=terms(np.zeros(400), 0.5), backend=sa.Ray(workers=2))
    taken = result.value.round().reshape(4, 100)
    assert np.abs(result.value - taken.ravel()).max() < 8 * result.report.noise_std < 0.1
    assert set(taken.ravel()) == {0, 1}
    assert 135 < taken.sum() < 265
    assert len({row.astype(int).tobytes() for row in taken}) == 4


def test_data_is_loaded_in_the_actors():
    def process_id(driver=os.getpid()):  # noqa: B008
        assert os.getpid() != driver
        return np.array([os.getpid(), os.getpid() ** 2])

    first, second = sa.secure_sum([process_id] * 4, backend=sa.Ray(workers=2)).value.tolist()
    assert 4 * second > first**2  # The four process ids are not all equal.


def test_errors_and_warnings_reach_the_caller():
    with pytest.raises(sa.InputError, match="client 2, value: .* beyond float_bound"):
        sa.secure_sum([1.0, 1.0, 9.0], float_bound=8, backend="ray")
    with pytest.warns(RuntimeWarning, match="client 1"):
        sa.secure_sum([1, 9, 1], bitwidth=2, backend="ray")


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
def test_a_killed_actors_clients_have_dropped(protocol):
    values = [2**client for client in range(9)]
    values[4] = lambda: os.kill(os.getpid(), signal.SIGKILL)
    result = sa.secure_sum(values, protocol=protocol, backend=sa.Ray(workers=3))
    assert (result.report.dropped, result.value) == ((1, 4, 7), 511 - 2 - 16 - 128)
    assert sa.secure_sum([1] * 9, backend=sa.Ray(workers=3)).value == 9


def test_a_federated_computation_in_two_stages():
    @fl.federated_computation(fl.FederatedType(np.int32, fl.SERVER), INTS)
    def twice(shift, x):
        first = fl.federated_secure_sum(x + fl.federated_broadcast(shift), 99)
        scaled = x * fl.federated_broadcast(first)
        return fl.federated_secure_sum(scaled, 999), fl.federated_max(scaled)

    with sa.context(backend="ray") as context:
        assert twice(1, [1, lambda: 2, 3]) == (54, 27)
    assert context.last_report.protocol_runs == 2


def test_a_jax_computation_in_the_actors():
    pytest.importorskip("jax")
    square = sa.jax_computation(lambda x: x * x, np.int32)
    total = fl.federated_computation(
        lambda x: fl.federated_secure_sum(fl.federated_map(square, x), 99), INTS
    )
    with sa.context(backend=sa.Ray(workers=1)):
        assert total([1, 2, 3]) == 14


def test_the_command_line_joins_a_cluster_by_address():
    address = ray.get_runtime_context().gcs_address
    command = "-m", "secure_agg", "simulate", "--clients", 6, "--values", 9, "--json"
    ray_options = "--backend", "ray", "--ray-address", address
    report = json.loads(python(*command, *ray_options, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
    assert len(report["included"]) == 6
    assert report["max_error"] <= report["error_bound"]
