import asyncio

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa

INTS = fl.FederatedType(np.int32, fl.CLIENTS)


@fl.federated_computation(INTS)
def total(x):
    return {"sum": fl.federated_secure_sum(x, 100), "most": fl.federated_max(x)}


async def test_an_executor_composed_by_hand():
    strategy = sa.SecureAggregationStrategy("two-server", dropouts={0: "before_upload"})
    executor = sa.FederatingExecutor(strategy)
    assert isinstance(executor, fl.framework.Executor)
    argument = await executor.create_value([1, 2, 4, 8], INTS)
    result = await executor.create_call(await executor.create_value(total), argument)
    report = strategy.last_report
    assert await result.compute() == {"sum": 14, "most": 8}
    first = await executor.create_selection(result, 0)
    assert await first.compute() == 14
    assert strategy.last_report is report  # Reading a result runs no protocol again.
    assert report.dropped == (0,)


async def test_an_intrinsic_can_be_called_directly():
    executor = sa.FederatingExecutor(sa.SecureAggregationStrategy())
    signature = fl.FunctionType([INTS, np.int32], fl.FederatedType(np.int32, fl.SERVER))
    function = await executor.create_value(fl.framework.FEDERATED_SECURE_SUM_BITWIDTH, signature)
    parts = [await executor.create_value(*pair) for pair in (([10, 11, 12], INTS), (10, np.int32))]
    argument = await executor.create_struct(parts)
    assert await (await executor.create_call(function, argument)).compute() == 33
    assert await argument.compute() == ([10, 11, 12], 10)


async def test_the_executor_checks_types():
    executor = sa.FederatingExecutor(sa.SecureAggregationStrategy())
    function, number = await executor.create_value(total), await executor.create_value(1, np.int32)
    for call in (
        executor.create_call(function, number),
        executor.create_call(function),
        executor.create_call(number),
        executor.create_selection(number, 0),
        executor.create_value(1),
        function.compute(),
    ):
        with pytest.raises(TypeError):
            await call


async def test_concurrent_calls_in_the_async_context():
    with sa.async_context():
        results = await asyncio.gather(*(total([n, n, 1, 1][: 3 + n % 2]) for n in range(8)))
    assert [result["sum"] for result in results] == [2 * n + 1 + n % 2 for n in range(8)]


async def test_the_factory_serves_federated_languages_own_contexts():
    factory = sa.executor_factory(protocol=sa.TwoServer(min_clients=2))
    assert fl.framework.SyncExecutionContext(factory).invoke(total, [1, 2])["sum"] == 3
    assert (await fl.framework.AsyncExecutionContext(factory).invoke(total, [3, 4]))["sum"] == 7


async def test_a_strategy_of_ones_own():
    class Eager(sa.FederatingStrategy):
        def place(self, value, type_spec, path):
            return [np.asarray(member) for member in value]

        def intrinsic(self, uri, argument, signature, call):
            return np.asarray(max(argument) if uri == "federated_max" else -sum(argument[0]))

        def compute(self, placed):
            return [value for value, _ in placed]

    executor = sa.FederatingExecutor(Eager())
    function, argument = (
        await executor.create_value(total),
        await executor.create_value([1, 2], INTS),
    )
    assert await (await executor.create_call(function, argument)).compute() == {
        "sum": -3,
        "most": 2,
    }


def test_the_default_context():
    context = sa.set_default_context(dropouts={3: "before_keys"})
    try:
        assert total([1, 2, 4, 8])["sum"] == 7
        assert context.last_report.included == (0, 1, 2)
        with pytest.raises(sa.InputError):
            total([1, 2, 400, 8])
        assert context.last_report is None
    finally:
        fl.framework.set_no_default_context()
