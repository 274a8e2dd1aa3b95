"""Between machines float64 is fine if everyone knows how, and as in release a7cbe47 if not."""

import runpy

import federated_language as fl
import numpy as np
import pytest

import released
import secure_agg as sa
from deployment import CLIENTS
from secure_agg._grpc import old_releases
from secure_agg._grpc.packets import Packet

release, release_02 = released.release, released.release_02
MONEY = np.array([8888908.89, 360.0])
STEP = 2e9 / 2**22
COARSE = (4 * np.rint(MONEY / STEP) * STEP).tolist()
MEMBER = """
import sys, numpy as np, secure_agg as sa
with sa.Client(*sys.argv[1:], timeout=60) as client:
    client.run(lambda _: np.array([8888908.89, 360.0]), rounds=1)
    client.run(lambda _: sa.Weighted(np.arange(512), 1 / 6), rounds=1)
"""
SERVER = """
import sys, numpy as np, secure_agg as sa
with sa.Server(*sys.argv[1:], timeout=60) as server:
    print(server.sum(like=np.zeros(2), float_bound=1e9).value.tolist())
"""


def start(release, deployment, text, name):
    script = deployment.folder / "party.py"
    script.write_text(text)
    where = deployment.roster, deployment.key(name), deployment.address
    return deployment.threads.submit(release.run, script, *where)


def test_new_members_are_right_to_the_cent(deployment):
    server = deployment.server(timeout=60)
    for name in CLIENTS:
        deployment.join(name, MONEY)
    assert server.sum(like=MONEY, float_bound=1e9).value.round(2).tolist() == [35555635.56, 1440]


def test_a_member_of_02_keeps_the_round_right_to_the_cent(release_02, deployment):
    server, old = deployment.server(timeout=60), start(release_02, deployment, MEMBER, "bob")
    for name in ("ann", "cat", "dan"):
        deployment.join(name, lambda x: MONEY if x is None else sa.Weighted(x, 1 / 6))
    assert server.sum(like=MONEY, float_bound=1e9).value.round(2).tolist() == [35555635.56, 1440]
    assert server.mean(np.arange(512), max_weight=1).report.included == CLIENTS
    old.result()


def test_one_released_client_makes_all_fall_back_and_is_named(release, deployment):
    server, old = deployment.server(timeout=60), start(release, deployment, MEMBER, "bob")
    for name in ("ann", "cat", "dan"):
        deployment.join(name, lambda x: MONEY if x is None else sa.Weighted(x, 1 / 6))
    total = server.sum(like=MONEY, float_bound=1e9)
    assert (total.value.tolist(), total.report.included) == (COARSE, CLIENTS)
    assert total.report.error_bound >= 2 * STEP
    mean = server.mean(np.arange(512), max_weight=1)
    assert (mean.value.tolist(), mean.report.included) == (list(range(512)), CLIENTS)
    (line,) = (line for line in deployment.log.lines if "float64" in line)
    assert "22 bits, as secure-agg is too old at bob;" in line
    old.result()


TRACED = """
import sys, federated_language as fl, numpy as np, secure_agg as sa
mean = fl.federated_computation(
    lambda x: sa.federated_secure_mean(x, float_bound=1e9),
    fl.FederatedType(fl.TensorType(np.float64, [2]), fl.CLIENTS),
)
if __name__ == "__main__":
    with sa.Client(*sys.argv[1:], timeout=60) as client:
        money = np.array([8888908.89, 360.0])
        client.run_computations(money, sa.computation_digest(mean), rounds=1)
"""


@pytest.mark.filterwarnings("ignore:the error bound")
def test_a_computation_keeps_its_digest_and_falls_back_for_a_released_client(release, deployment):
    server, old = deployment.server(timeout=60), start(release, deployment, TRACED, "bob")
    mean = runpy.run_path(deployment.folder / "party.py")["mean"]

    def join(name):
        run = deployment.client(name).run_computations
        deployment.threads.submit(run, MONEY, sa.computation_digest(mean))

    for name in ("ann", "cat", "dan"):
        join(name)
    coarse = server.run(mean)
    assert ((4 * coarse.value).tolist(), coarse.report.included) == (COARSE, CLIENTS)
    old.result()
    join("bob")
    fine = server.run(mean)
    assert (fine.value.round(2).tolist(), fine.report.included) == (MONEY.tolist(), CLIENTS)


def test_new_clients_fall_back_under_a_released_server(release, deployment):
    server = start(release, deployment, SERVER, "hub")
    for name in CLIENTS:
        deployment.join(name, MONEY)
    assert server.result().strip() == str(COARSE)


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
def test_a_disagreement_is_an_error_and_never_a_sum(protocol, deployment, monkeypatch):
    follow = old_releases.follow_precision

    def misread(packet, *rest):
        follow(Packet.of(step=0) if packet.kind == "step" else packet, *rest)

    monkeypatch.setattr(old_releases, "follow_precision", misread)
    server = deployment.server(protocol=protocol, timeout=60)
    deployment.aggregator()
    runs = [deployment.join(name, MONEY) for name in CLIENTS]
    with pytest.raises(sa.TooFewClientsError):
        server.sum(like=MONEY, float_bound=1e9)
    for run in runs:
        with pytest.raises(sa.ProtocolError, match="context|disagree"):
            run.result()


def test_the_server_warns_of_a_rough_tensor_and_a_client_of_its_own_lost_one(deployment):
    value = {"rough": np.float32([1000]), "lost": np.float32([0])}
    server = deployment.server(timeout=60)
    with pytest.warns(RuntimeWarning) as seen:
        for name in CLIENTS:
            deployment.join(name, value | {"lost": np.float32([name == "cat"])})
        server.sum(like=value, float_bound=1e9)
    assert [str(w.message).split(";")[0] for w in seen if w.category is RuntimeWarning] == [
        "client cat: rounding wipes out its value['lost']",
        "the error bound of value['rough'] is over 1% of its result",
    ]


def test_text_switches_nothing_on(deployment):
    server, client = deployment.server(), deployment.client("ann")
    for switch in ("allow_disclosure", "allow_unsafe_ops"):
        with pytest.raises(sa.InputError, match=f"{switch} must be True or False"):
            client.run_computations(1, "0" * 64, **{switch: "false"})
    with pytest.raises(sa.InputError, match="allow_unsafe_ops must be True or False"):
        server.run(fl.federated_computation(lambda: 1), allow_unsafe_ops="false")
    for method in (server.sum, server.mean):
        with pytest.raises(sa.InputError, match="clip must be True or False"):
            method(MONEY, float_bound=1e9, clip="false")
