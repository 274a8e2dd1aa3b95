"""Federated computations in which each party hosts only itself."""

import asyncio
import sys

import federated_language as fl
import numpy as np
import pytest
import tree

import secure_agg as sa
from deployment import CLIENTS
from support import each_protocol, shared

INTS = fl.FederatedType(np.int32, fl.CLIENTS)
KEYS = fl.FederatedType(fl.TensorType(np.int32, [1]), fl.CLIENTS)
add = fl.federated_computation(lambda a, b: a + b, np.int32, np.int32)


@fl.federated_computation(fl.FederatedType(np.int32, fl.SERVER), INTS, np.int32, INTS)
def two_stages(shift, x, bound, y):
    first = fl.federated_secure_sum(x + fl.federated_broadcast(shift), add(bound, 1))
    return {
        "first": first,
        "second": fl.federated_secure_sum(y * fl.federated_broadcast(first), 999),
    }


@fl.federated_computation(KEYS)
def selects(keys):
    nine, base = (fl.federated_value(number, fl.SERVER) for number in (9, 100))
    return fl.federated_secure_sum(fl.sequence_sum(fl.federated_select(keys, nine, base, add)), 999)


def joining(deployment, computation, data, **options):
    digest = sa.computation_digest(computation)
    return [
        deployment.threads.submit(deployment.client(name).run_computations, own, digest, **options)
        for name, own in zip(CLIENTS, data, strict=True)
    ]


@each_protocol
def test_two_stages_over_two_rounds(deployment, protocol):
    deployment.aggregator()
    joining(deployment, two_stages, [(1, 1), (2, 0), lambda: (3, 0), (4, 2)])
    server = deployment.server(protocol=protocol)
    assert server.run(add, 1, 2).value == 3  # No client has a part, so none is asked.
    for shift, first in ((0, 10), (5, 30)):
        result = server.run(two_stages, shift, None, 20, None)
        assert result.value == {"first": first, "second": 3 * first}
        assert result.report.protocol_runs == 2
    with pytest.raises(sa.InputError, match="clients' own data"):
        server.run(two_stages, 0, [1, 2, 3, 4], 20, None)


async def test_the_async_twins(deployment):
    digest = sa.computation_digest(two_stages)
    runs = [deployment.client(n).run_computations_async((1, 2), digest, rounds=1) for n in CLIENTS]
    call = deployment.server().run_async(two_stages, 0, None, 20, None)
    result, *outcomes = await asyncio.gather(call, *runs)
    assert result.value == {"first": 4, "second": 32}
    assert [outcome.included for (outcome,) in outcomes] == [True] * 4


def test_an_unapproved_computation_is_refused(deployment):
    runs = joining(deployment, add, [(1, 1)] * 4)
    with pytest.raises(sa.TooFewClientsError):
        deployment.server().run(two_stages, 0, None, 20, None)
    with pytest.raises(sa.ProtocolError, match=f"{sa.computation_digest(two_stages)} is not appr"):
        runs[0].result()


def test_a_client_of_computations_gives_no_arrays(deployment):
    runs = joining(deployment, two_stages, [(1, 1)] * 4)
    with pytest.raises(sa.TooFewClientsError):
        deployment.server().sum(like=0)
    with pytest.raises(sa.ProtocolError, match="computations only"):
        runs[0].result()


LEAKS = {
    "federated_sum": (fl.federated_computation(fl.federated_sum, KEYS), [10]),
    "the keys of federated_select": (selects, 410),
    "a client-placed result": (fl.federated_computation(lambda x: x, KEYS), [[1], [2], [3], [4]]),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_whatever_leaves_a_client_in_the_clear_needs_its_consent(deployment, leak, cli):
    computation, expected = LEAKS[leak]
    sa.save_computation(computation, "leaky.pb")
    assert f"IN THE CLEAR: 1 x int32[1] ({leak})" in cli("inspect", "leaky.pb").out
    server, data = deployment.server(), [[1], [2], [3], [4]]
    runs = joining(deployment, computation, data)
    with pytest.raises(sa.TooFewClientsError):
        server.run(computation)
    for run in runs:
        with pytest.raises(sa.ProtocolError, match=leak):
            run.result()
    joining(deployment, computation, data, allow_disclosure=True)
    assert np.array_equal(server.run(computation).value, expected)


def test_a_bad_select_key_drops_only_its_sender(deployment):
    joining(deployment, selects, [[77], [2], [3], [4]], allow_disclosure=True)
    result = deployment.server().run(selects)
    assert (result.value, result.report.dropped) == (309, ("ann",))


def test_inspect(cli):
    sa.save_computation(two_stages, "two.pb")
    shown = cli("inspect", "two.pb").out
    assert f"digest: {sa.computation_digest(two_stages)}\ntype: (<shift=int32@SERVER" in shown
    assert "stages: 2\nprotocol runs: 2" in shown
    assert shown.count("in a secure sum: 1 x int32 (federated_secure_sum)") == 2
    assert "Nothing leaves a client except through a secure sum" in shown
    assert cli("inspect", "absent.pb").refuses("absent.pb")


CLIENT = """
import sys, secure_agg as sa
roster, key, address, digest, path, index = sys.argv[1:]
(_, datasets) = sa.deserialize_value(open(path, "rb").read())[0].values()
(outcome,) = sa.Client(roster, key, address).run_computations(datasets[int(index)], digest)
assert outcome.included
"""


def test_tffs_secure_fedavg_with_four_client_processes(deployment):
    case = shared("tff_corpus/fedavg_secure_next")
    computation = sa.load_computation(case / "computation.pb")
    digest, argument = sa.computation_digest(computation), case / "argument.pb"
    clients = [
        deployment.spawn(
            *(sys.executable, "-c", CLIENT, deployment.roster, deployment.key(name)),
            *(deployment.address, digest, argument, index),
        )
        for index, name in enumerate(CLIENTS)
    ]
    state = sa.deserialize_value(argument.read_bytes())[0]["state"]
    with deployment.server() as server:
        result = server.run(computation, state, None)
    expected = tree.flatten(sa.deserialize_value((case / "expected.pb").read_bytes())[0])
    for found, wanted in zip(tree.flatten(result.value), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
    assert (result.report.protocol_runs, result.report.included) == (1, CLIENTS)
    assert [client.wait(60) for client in clients] == [0] * 4
