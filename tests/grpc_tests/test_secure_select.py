"""Between machines, a secure select discloses nothing."""

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS
from federating_strategies.staged import selecting

add = fl.federated_computation(lambda base, key: base + key, np.int32, np.int32)


@fl.federated_computation(
    fl.FederatedType(fl.TensorType(np.int32, [2]), fl.CLIENTS),
    fl.FederatedType(np.int32, fl.SERVER),
)
def total_of_slices(keys, base):
    slices = fl.federated_secure_select(keys, fl.federated_value(9, fl.SERVER), base, add)
    return fl.federated_secure_sum(fl.sequence_sum(slices), 999)


def test_members_need_no_allow_disclosure(deployment):
    digest, server = sa.computation_digest(total_of_slices), deployment.server(timeout=60)
    for number, name in enumerate(CLIENTS):
        keys = np.int32([number, 8])
        deployment.threads.submit(deployment.client(name).run_computations, keys, digest)
    result = server.run(total_of_slices, None, 100)
    assert (result.value, result.report.included) == (800 + 6 + 32, CLIENTS)


def nine():
    return fl.federated_value(9, fl.SERVER)


def eight_plus_one():
    return fl.federated_value(8, fl.SERVER) + 1


def evaluated():
    return fl.federated_eval(fl.federated_computation(lambda: add(4, 5)), fl.SERVER)


def selecting_below(max_key):
    @fl.federated_computation(*total_of_slices.type_signature.parameter)
    def total(keys, base):
        slices = fl.federated_secure_select(keys, max_key(base), base, add)
        return fl.federated_secure_sum(fl.sequence_sum(slices), 999)

    return total


def start_clients(deployment, computation):
    digest = sa.computation_digest(computation)
    return [
        deployment.threads.submit(
            deployment.client(name).run_computations, np.int32([0, key]), digest, rounds=1
        )
        for name, key in zip(CLIENTS, [0, 1, 8, 2], strict=True)
    ]


@pytest.mark.parametrize(
    ("constant", "length"), [(nine, 8), (nine, 10), (eight_plus_one, 8), (evaluated, 8)]
)
def test_a_table_of_another_length_fails_every_client_alike(
    constant, length, deployment, monkeypatch
):
    total, table = selecting_below(lambda _: constant()), selecting._table
    with sa.context():
        assert total([[0, 8]] * 3, 100) == 624
    monkeypatch.setattr(selecting, "_table", lambda slicer, _, base: table(slicer, length, base))
    server, clients = deployment.server(timeout=60), start_clients(deployment, total)
    with pytest.raises(sa.SecureAggError):
        server.run(total, None, 100)
    for client in clients:
        with pytest.raises(sa.ProtocolError, match=f"sent {length} slices.*max_key is 9"):
            client.result(60)


def test_max_key_may_be_the_servers_own_value(deployment):
    total, server = selecting_below(lambda base: base + 1), deployment.server(timeout=60)
    start_clients(deployment, total)
    assert server.run(total, None, 8).value == 64 + 11


def test_inspect_says_so(cli):
    sa.save_computation(total_of_slices, "select.pb")
    shown = cli("inspect", "select.pb").out
    assert "a client receives 1 x int32* (federated_secure_select)" in shown
    assert "Nothing leaves a client except through a secure sum." in shown
