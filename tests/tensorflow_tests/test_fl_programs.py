"""federated-language's tree transformations and `program` package, on our async context."""

import asyncio
import logging

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa

STATE = fl.FederatedType(np.int32, fl.SERVER)
DATA = fl.FederatedType(np.int32, fl.CLIENTS)
add = sa.tf_computation(lambda a, b: a + b)


@fl.federated_computation
def initialize():
    return fl.federated_value(1, fl.SERVER)


@fl.federated_computation(STATE, DATA)
def step(state, data):
    shifted = fl.federated_map(add, (fl.federated_broadcast(state), data))
    total = fl.federated_secure_sum(shifted, 1000)
    return total, {"largest": fl.federated_max(data), "previous": state}


def install(context):
    return fl.framework.get_context_stack().install(context)


async def run(block, *arguments, **options):
    with install(sa.async_context(**options)):
        return await fl.framework.ConcreteComputation.from_building_block(block)(*arguments)


async def test_a_program_feeds_references_back_and_releases_them(caplog):
    caplog.set_level(logging.INFO)
    everything, filtered, periodic = (fl.program.MemoryReleaseManager() for _ in range(3))
    releases = fl.program.GroupingReleaseManager(
        [
            everything,
            fl.program.FilteringReleaseManager(filtered, lambda path: path == ("previous",)),
            fl.program.PeriodicReleaseManager(periodic, 2),
            fl.program.LoggingReleaseManager(),
        ]
    )
    with install(fl.program.NativeFederatedContext(sa.async_context())):
        fl.program.check_in_federated_context()
        state = initialize()
        for number in (1, 2, 3):
            state, metrics = step(state, [0, 1, number])
            assert isinstance(state, fl.program.MaterializableValueReference)
            await releases.release(metrics, key=number)
        assert await state.get_value() == 58

    previous = {1: 1, 2: 5, 3: 18}
    assert everything.values() == {n: {"largest": n, "previous": p} for n, p in previous.items()}
    assert filtered.values() == {n: {"previous": p} for n, p in previous.items()}
    assert list(periodic.values()) == [2]
    assert "largest" in caplog.text


async def test_a_failure_surfaces_when_its_reference_is_read():
    @fl.federated_computation(DATA)
    def total(data):
        return fl.federated_secure_sum(data, 10)

    with install(fl.program.NativeFederatedContext(sa.async_context())):
        reference = total([1, 2, 11])
        with pytest.raises(sa.InputError, match="client 2"):
            await fl.program.materialize_value(reference)


async def test_concurrent_invocations_keep_apart():
    with install(sa.async_context()):
        results = await asyncio.gather(*(step(n, [n] * (3 + n)) for n in range(4)))
    assert [total for total, _ in results] == [2 * n * (3 + n) for n in range(4)]


async def test_selecting_one_output():
    block = fl.framework.select_output_from_lambda(step.to_building_block(), (1, "largest"))
    assert await run(block, 1, [4, 9, 2]) == 9


@pytest.mark.parametrize(
    "walk", [fl.framework.transform_postorder, fl.framework.transform_preorder]
)
async def test_rewriting_a_plain_sum_as_a_secure_one(walk):
    @fl.federated_computation(DATA)
    def doubled_sum(data):
        return fl.federated_sum(fl.federated_map(add, (data, data)))

    def secure(block):
        if not isinstance(block, fl.framework.Call):
            return block, False
        if getattr(block.function, "uri", None) != fl.framework.FEDERATED_SUM.uri:
            return block, False
        bound = fl.framework.Literal(100, fl.TensorType(np.int32))
        return fl.framework.create_federated_secure_sum(block.argument, bound), True

    plain = doubled_sum.to_building_block()
    with pytest.raises(sa.InputError, match="federated_sum"):
        await run(plain, [1, 2, 3], allow_plain_aggregation=False)
    rewritten, changed = walk(plain, secure)
    assert changed
    assert await run(rewritten, [1, 2, 3], allow_plain_aggregation=False) == 12
