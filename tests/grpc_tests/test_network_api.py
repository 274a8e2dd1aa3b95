"""`Server`, `Client` and `Aggregator` on loopback, in threads."""

import asyncio
import collections
import contextlib

import numpy as np
import pytest

import secure_agg as sa
from deployment import CLIENTS, Deployment
from support import each_protocol


@each_protocol
def test_many_rounds_on_one_connection(deployment, protocol):
    def update(index):
        return lambda model: sa.Weighted({"b": model["b"], "w": model["w"] + index}, index + 0.5)

    runs = [deployment.join(name, update(index)) for index, name in enumerate(CLIENTS)]
    deployment.log.wait_for("waiting for the server", 4)
    deployment.aggregator()
    model = {"w": np.zeros((2, 3), np.float32), "b": np.int32(7)}
    with deployment.server(protocol=protocol) as server:
        for _ in range(3):
            result = server.mean(model, float_bound=16, max_weight=10)
            model["w"] = result.value["w"]
        deployment.log.wait_for("connected to hub", 5)  # Pairwise does not await the aggregator.
    assert model["w"] == pytest.approx(np.full((2, 3), 3 * 17 / 8), abs=1e-4)
    assert (result.value["b"], result.report.included) == (7, CLIENTS)
    assert [[(o.round, o.included) for o in run.result()] for run in runs] == [
        [(1, True), (2, True), (3, True)]
    ] * 4
    assert sum("connected to hub" in line for line in deployment.log.lines) == 5


def test_the_default_between_machines_is_the_active_mode(deployment):
    Pair = collections.namedtuple("Pair", "x y")
    for name in CLIENTS:
        deployment.join(name, lambda pair: [pair.x, np.array(pair.y[1])])
    result = deployment.server().sum(Pair(2, {1: 5}), like=[0, np.array(0)], max_input=5)
    assert result.value == [8, 20]
    assert "confirm" in {phase.name for phase in result.report.phases}


@pytest.mark.parametrize("protocol", ["pairwise", "two-server"])
def test_a_tensor_larger_than_grpcs_limit(deployment, protocol):
    deployment.aggregator()
    for name in CLIENTS:
        deployment.join(name, lambda model: model + 1)
    model = np.arange(3_000_001, dtype=np.int32)
    assert np.array_equal(deployment.server(protocol=protocol).sum(model).value, 4 * (model + 1))


async def test_the_async_api(deployment):
    async def callback(model):
        await asyncio.sleep(0)
        return model * 2

    clients = [deployment.client(name) for name in CLIENTS]
    tasks = [asyncio.create_task(client.run_async(callback, rounds=2)) for client in clients]
    async with deployment.server() as server:
        assert (await server.sum_async(3)).value == 24
        assert (await server.mean_async(1.5, float_bound=4)).value == 3
    assert [len(outcomes) for outcomes in await asyncio.gather(*tasks)] == [2] * 4


async def test_cancelling_ends_one_round_and_no_other(deployment):
    server = deployment.server()
    first = asyncio.create_task(server.sum_async(1))
    waiting = asyncio.create_task(deployment.client("ann").run_async(lambda model: model))
    await asyncio.to_thread(deployment.log.wait_for, "join: waiting for bob, cat, dan")
    second = asyncio.create_task(server.sum_async(2))
    for task in (waiting, first):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    for name in CLIENTS:
        deployment.join(name, lambda model: model)
    assert (await second).value == 8


def test_an_absent_member_is_a_dropout_and_can_come_next_round(deployment):
    server = deployment.server(timeout=2)
    for name in CLIENTS[:3]:
        deployment.join(name, 1)
    deployment.log.wait_for("joined", 3)
    report = server.sum(like=0).report
    assert (report.dropped, report.reasons) == (
        ("dan",),
        {"dan": "it never connected (join stage)"},
    )
    deployment.join("dan", 10)
    assert server.sum(like=0).value == 13


def test_too_few_members_is_an_error_on_both_sides(deployment):
    server = deployment.server(timeout=1)
    run = deployment.join("ann", 1, rounds=1)
    deployment.log.wait_for("joined")
    with pytest.raises(sa.TooFewClientsError, match="only 1 of 4"):
        server.sum(like=0)
    assert "the round failed: only 1 of 4" in run.result()[0].reason


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (987.0, "beyond float_bound"),
        (np.ones(2), "shape"),
        (sa.Weighted(1.0, 987), "takes no weight"),
    ],
)
def test_a_misfit_is_an_error_at_its_client_and_tells_the_server_no_more(deployment, value, reason):
    runs = [deployment.join(name, 1.0 if name != "bob" else value) for name in CLIENTS]
    result = deployment.server().sum(like=0.0, float_bound=8)
    assert (result.value, result.report.dropped) == (3, ("bob",))
    assert "its input does not fit the round" in result.report.reasons["bob"]
    with pytest.raises(sa.InputError, match=f"client bob.*{reason}"):
        runs[1].result()


def test_a_server_cannot_search_for_a_value_by_its_bounds(deployment):
    runs = [deployment.join(name, {"n": 137, "x": 1.0}) for name in CLIENTS]
    server, like = deployment.server(), {"n": 0, "x": 0.0}
    for bound in range(2, 22):  # A bound that only clips tests nothing.
        server.sum(like=like, float_bound=bound, clip=True)
    for bound in range(255, 239, -1):
        assert server.sum(like=like, max_input=bound, float_bound=1).value["n"] == 548
    with pytest.raises(sa.TooFewClientsError):
        server.sum(like=like, max_input=239, float_bound=1)
    with pytest.raises(sa.ProtocolError, match="more than 16 sets of bounds"):
        runs[0].result()


def test_strangers_and_impostors_are_refused(deployment, tmp_path):
    deployment.server()
    with Deployment(tmp_path / "other") as other:
        other.address = deployment.address
        with pytest.raises(sa.ProtocolError, match="does not hold the key that the roster pins"):
            other.join("ann", 1).result()
        with pytest.raises(sa.InputError, match="not in the roster"):
            sa.Client(deployment.roster, other.key("ann"), deployment.address)
    with pytest.raises(sa.InputError, match="under aggregator"):
        deployment.client("agg")
    with pytest.raises(sa.InputError, match="as the server"):
        sa.Server(deployment.roster, deployment.key("ann"), "127.0.0.1:0")
    with pytest.raises(sa.InputError, match="cannot listen"):
        deployment.server()


def test_a_member_with_another_roster_is_told_so(deployment):
    deployment.server()
    text = deployment.roster.read_text()
    deployment.roster.write_text(text.replace("min_clients = 3", "min_clients = 4"))
    with pytest.raises(sa.ProtocolError, match="the rosters differ"):
        deployment.join("ann", 1).result()


def test_a_second_process_with_one_key_replaces_the_first(deployment):
    server, first = deployment.server(), deployment.join("ann", 100)
    deployment.log.wait_for("ann joined")
    for name in CLIENTS:
        deployment.join(name, 1)
    with pytest.raises(sa.ProtocolError, match="another process connected"):
        first.result()
    assert server.sum(like=0).value == 4


@pytest.mark.parametrize("protocol", [sa.Pairwise(active=False), sa.Pairwise(threshold=2)])
def test_settings_below_the_floors_are_refused_at_once(deployment, protocol):
    with pytest.raises(sa.InputError, match="active mode"):
        deployment.server(protocol=protocol)


def test_a_client_can_give_up_on_an_absent_server(deployment):
    with pytest.raises(sa.ProtocolError, match="could not reach"):
        deployment.client("ann", timeout=0.3).run(lambda _: 1)


def test_a_missing_aggregator_is_named(deployment):
    server = deployment.server(protocol="two-server", timeout=1.5)
    for name in CLIENTS:
        deployment.join(name, 1)
    deployment.log.wait_for("joined", 4)
    with pytest.raises(sa.ProtocolError, match="aggregator .* never connected"):
        server.sum(like=0)
    with contextlib.closing(server):
        deployment.aggregator()
        deployment.log.wait_for("agg joined")
        assert server.sum(like=0).value == 4
