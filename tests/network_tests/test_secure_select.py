"""Between machines, a secure select discloses nothing."""

import federated_language as fl
import numpy as np

import secure_agg as sa
from deployment import CLIENTS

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


def test_inspect_says_so(cli):
    sa.save_computation(total_of_slices, "select.pb")
    shown = cli("inspect", "select.pb").out
    assert "a client receives 1 x int32* (federated_secure_select)" in shown
    assert "Nothing leaves a client except through a secure sum." in shown
