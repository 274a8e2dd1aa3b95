"""The service in this process, through our client and through bare gRPC calls."""

import asyncio
import contextlib
import gc
import socket
import threading
from pathlib import Path

import federated_language as fl
import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import secure_agg as sa
from federating_strategies import values
from federating_strategies.serialization import executor_pb2 as pb
from secure_agg._service import rpc, server
from secure_agg._service.store import ServiceLimits, Store

CORPUS = Path(__file__).parents[3] / "shared" / "tff_corpus"
CASES = sorted(path.parent for path in CORPUS.glob("*/computation.pb")) or [
    pytest.param(None, marks=pytest.mark.skip(reason=f"no TFF corpus at {CORPUS}"))
]
Code = grpc.StatusCode


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def total(counts):
    return fl.federated_secure_sum(counts, 100)


@contextlib.contextmanager
def running(store=None, factory=None):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    stack = contextlib.AsyncExitStack()
    service = server.serving(
        "127.0.0.1:0", factory or sa.executor_factory(), store or Store(ServiceLimits())
    )
    try:
        yield asyncio.run_coroutine_threadsafe(stack.enter_async_context(service), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture(scope="module")
def address():
    with running() as address:
        yield address


class Caller:
    """Calls as TFF does, with none of our client's checks or headers."""

    def __init__(self, address):
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.id = pb.GetExecutorResponse.FromString(self.send("GetExecutor", b"")).executor

    def send(self, method, data):
        return self.channel.unary_unary(f"/tensorflow_federated.v0.ExecutorGroup/{method}")(data)

    def __call__(self, method, **fields):
        request, response = rpc.METHODS[method]
        data = request(executor=self.id, **fields).SerializeToString()
        return response.FromString(self.send(method, data))

    def create(self, value, type_spec):
        return self("CreateValue", value=sa.serialize_value(value, type_spec)[0]).value_ref


@contextlib.contextmanager
def status(code, text):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code() == code
    assert text in caught.value.details()


def tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for member in value for tensor in tensors(member)]
    return [value]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case and case.name)
def test_the_corpus_passes_through(address, case):
    pytest.importorskip("tensorflow")
    computation = sa.load_computation(case / "computation.pb")
    signature, arguments = computation.type_signature, []
    if signature.parameter is not None:
        arguments = sa.deserialize_value((case / "argument.pb").read_bytes(), signature.parameter)
    with sa.context(remote=address):
        found = computation(*arguments[:1])
    expected, _ = sa.deserialize_value((case / "expected.pb").read_bytes(), signature.result)
    pair = (tensors(values.from_python(x, signature.result)) for x in (found, expected))
    for ours, theirs in zip(*pair, strict=True):
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_the_service_runs_all_or_nothing():
    with running(factory=sa.executor_factory("all-or-nothing")) as at, sa.context(remote=at):
        assert [total([1, 2, 3]), total([4, 5, 6, 7])] == [6, 22]


async def test_values_structs_selections_and_calls(address):
    executor = sa.RemoteExecutor(address, {fl.CLIENTS: 3})
    both = await executor.create_value(
        [total, [1, 2, 3]], [total.type_signature, total.type_signature.parameter]
    )
    function, counts = [await executor.create_selection(both, index) for index in (0, 1)]
    result = await executor.create_call(function, counts)
    pair = await executor.create_struct([("sum", result), ("parts", counts)])
    assert await pair.compute() == {"sum": 6, "parts": [1, 2, 3]}
    with pytest.raises(TypeError, match="this executor"):
        await sa.RemoteExecutor(address).create_struct([result])
    executor.close()
    with pytest.raises(sa.InputError, match="closed"):
        await pair.compute()


async def test_many_calls_at_once(address):
    executor = sa.RemoteExecutor(address)
    members = await asyncio.gather(*(executor.create_value(n, np.int32) for n in range(1500)))
    assert await (await executor.create_struct(members)).compute() == tuple(range(1500))


def test_num_clients_and_values_past_grpcs_default_size(address):
    @fl.federated_computation(fl.FederatedType((np.int64, [None]), fl.SERVER))
    def spread(x):
        return fl.federated_broadcast(x), fl.federated_sum(fl.federated_value(1, fl.CLIENTS))

    with sa.context(remote=address, num_clients=4):
        copy, count = spread(np.arange(700_000))
        with pytest.raises(sa.InputError, match="3.*4|4.*3"):
            total([1, 2, 3])
    assert count == 4
    np.testing.assert_array_equal(copy, np.arange(700_000))


@pytest.mark.parametrize("counts", [[1, 2, 31337], [1, 2]])
def test_errors_arrive_as_they_are_raised_locally(address, counts):
    errors = []
    for context in (sa.context(), sa.context(remote=address)):
        with context, pytest.raises(sa.SecureAggError) as caught:
            total(counts)
        errors.append((type(caught.value), str(caught.value)))
    assert errors[0] == errors[1]
    assert "31337" not in errors[1][1]


def test_too_few_clients_keeps_its_counts():
    factory = sa.executor_factory(dropouts=dict.fromkeys(range(3), "before_upload"))
    with (
        running(factory=factory) as address,
        sa.context(remote=address),
        pytest.raises(sa.TooFewClientsError) as caught,
    ):
        total([1, 2, 3, 4])
    assert (caught.value.remaining, caught.value.total) == (1, 4)


def test_a_service_that_has_stopped_is_an_error_and_not_a_retry():
    with running() as address:
        executor = sa.RemoteExecutor(address)
    with pytest.raises(sa.ProtocolError, match="cannot reach"):
        asyncio.run(executor.create_value(1, np.int32))


def test_replies_are_in_the_encodings_of_tff_087(address):
    pytest.importorskip("tensorflow")
    caller = Caller(address)
    ref = caller.create([1, [2], [3, 4]], [np.int32, (np.int32, [1]), fl.SequenceType(np.int32)])
    scalar, vector, rows = (x.value for x in caller("Compute", value_ref=ref).value.struct.element)
    assert list(scalar.array.int32_list.value) == [1]
    assert vector.array.content == b"\2\0\0\0"
    assert rows.sequence.serialized_graph_def and not rows.sequence.element
    assert sa.deserialize_value(rows)[0] == [3, 4]


def test_the_guard_covers_computations_and_datasets(address, tmp_path):
    tf = pytest.importorskip("tensorflow")
    path = tmp_path / "lines.txt"
    path.write_text("private")
    with sa.context(remote=address), pytest.raises(sa.InputError, match="ReadFile"):
        sa.tf_computation(lambda name: tf.io.read_file(name), np.str_)(str(path))
    dataset = tf.data.experimental.to_variant(tf.data.TextLineDataset(str(path)))
    sequence = {
        "element_type": fl.TensorType(np.str_).to_proto(),
        "serialized_graph_def": tf.raw_ops.DatasetToGraphV2(input_dataset=dataset).numpy(),
    }
    with status(Code.INVALID_ARGUMENT, "TextLineDataset"):
        Caller(address)("CreateValue", value={"sequence": sequence})


def test_bad_requests_get_statuses(address):
    caller = Caller(address)
    number, pair = caller.create(1, np.int32), caller.create([1, 2], [np.int32] * 2)
    with status(Code.INVALID_ARGUMENT, "truncated"):
        caller.send("CreateValue", b"\x0a\x7f")
    with status(Code.INVALID_ARGUMENT, "no value"):
        caller("CreateValue")
    with status(Code.INVALID_ARGUMENT, "cannot be called"):
        caller("CreateCall", function_ref=number)
    with status(Code.INVALID_ARGUMENT, "int32"):
        caller("CreateCall", function_ref=caller.create(total, None), argument_ref=number)
    with status(Code.INVALID_ARGUMENT, "no members"):
        caller("CreateSelection", source_ref=number)
    with status(Code.INVALID_ARGUMENT, "no member -1"):
        caller("CreateSelection", source_ref=pair, index=-1)
    with status(Code.INVALID_ARGUMENT, "repeated"):
        caller("CreateStruct", element=[{"name": "a", "value_ref": number}] * 2)
    with status(Code.NOT_FOUND, "no such value"):
        Caller(address)("Compute", value_ref=number)
    with pytest.raises(sa.InputError, match="one server"):
        sa.RemoteExecutor(address, {fl.SERVER: 2})


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(rpc.METHODS)), st.binary(max_size=24))
def test_random_requests_never_fail_inside(address, method, data):
    caller = Caller(address)
    request = rpc.METHODS[method][0]()
    if method != "GetExecutor":
        request.executor.CopyFrom(caller.id)
    try:
        caller.send(method, request.SerializeToString() + data)
    except grpc.RpcError as error:
        assert error.code() in (Code.INVALID_ARGUMENT, Code.NOT_FOUND)
    caller("DisposeExecutor")


def test_each_limit_holds_and_dispose_makes_room():
    limits = ServiceLimits(
        message_bytes=5000, stored_bytes=10_000, values=4, executors=1, clients=5
    )
    block = np.zeros(4000, np.uint8), (np.uint8, [None])
    with running(Store(limits)) as address:
        with pytest.raises(sa.InputError, match="--max-clients"):
            sa.RemoteExecutor(address, {fl.CLIENTS: 6})
        caller = Caller(address)
        with status(Code.RESOURCE_EXHAUSTED, "--max-executors"):
            Caller(address)
        with status(Code.RESOURCE_EXHAUSTED, "5000"):
            caller.create(np.zeros(6000, np.uint8), block[1])
        refs = [caller.create(*block), caller.create(*block)]
        with status(Code.RESOURCE_EXHAUSTED, "--max-stored-mib"):
            caller.create(*block)
        refs += [caller.create(1, np.int32), caller.create(2, np.int32)]
        with status(Code.RESOURCE_EXHAUSTED, "--max-values"):
            caller.create(3, np.int32)
        caller("Dispose", value_ref=refs + refs)
        with status(Code.NOT_FOUND, "no such value"):
            caller("Compute", value_ref=refs[0])
        half = caller.create(np.zeros(2600, np.uint8), block[1])
        doubled = caller("CreateStruct", element=[{"value_ref": half}] * 2).value_ref
        with status(Code.RESOURCE_EXHAUSTED, "the reply"):
            caller("Compute", value_ref=doubled)
        caller("DisposeExecutor")
        assert Caller(address).create(*block).id


def test_structs_cannot_grow_without_bound(address):
    caller = Caller(address)
    ref = caller.create([0] * 1000, [np.int32] * 1000)
    with status(Code.RESOURCE_EXHAUSTED, "parts"):
        caller("CreateStruct", element=[{"value_ref": ref}] * 101)
    ref = caller.create(0, np.int32)
    with status(Code.INVALID_ARGUMENT, "deeper than 30"):
        for _ in range(31):
            ref = caller("CreateStruct", element=[{"value_ref": ref}]).value_ref


def test_an_idle_executor_is_freed_and_one_in_use_is_not():
    now = 0
    with running(Store(ServiceLimits(values=2, idle_seconds=100), lambda: now)) as address:
        idle, busy = Caller(address), Caller(address)
        lost, kept = idle.create(1, np.int32), busy.create(2, np.int32)
        for now in (60, 120):  # noqa: B007
            assert sa.deserialize_value(busy("Compute", value_ref=kept).value)[0] == 2
        with status(Code.NOT_FOUND, "idle for 100 seconds"):
            idle("Compute", value_ref=lost)
        assert busy.create(3, np.int32).id


def test_a_long_call_is_not_idle_time():
    now = 0
    store = Store(ServiceLimits(idle_seconds=1), lambda: now)
    with store.use(store.open(lambda: sa.executor_factory().create_executor({}))) as session:
        now = 50
        store.free_idle()
    store.free_idle()
    assert not session.closed


async def test_the_client_frees_the_values_and_executors_that_it_drops():
    freed = threading.Event()

    class Watched(Store):
        def close(self, executor_id):
            super().close(executor_id)
            freed.set()

    with running(Watched(ServiceLimits(values=1))) as address:
        executor = sa.RemoteExecutor(address)
        for number in range(3):
            assert await (await executor.create_value(number, np.int32)).compute() == number
        del executor
        gc.collect()
        assert freed.wait(60)


def test_neither_end_goes_beyond_loopback_without_tls(monkeypatch):
    def no_socket(*_, **__):
        pytest.fail("a socket was about to open")

    monkeypatch.setattr(grpc, "insecure_channel", no_socket)
    monkeypatch.setattr(socket, "getaddrinfo", no_socket)
    monkeypatch.setattr(grpc.aio, "server", no_socket)
    for address in ("0.0.0.0:1", "[::]:1", "localhost.invalid:1"):
        with pytest.raises(sa.InputError, match="not a loopback"):
            sa.RemoteExecutor(address)
        with pytest.raises(sa.InputError, match="not a loopback"):
            asyncio.run(server.serving(address, None, Store(ServiceLimits())).__aenter__())
    for address in ("8000", "localhost:", "::1:80", "localhost:99999", "unix:/tmp/x:1", None):
        with pytest.raises(sa.InputError, match="HOST:PORT|65535"):
            sa.RemoteExecutor(address)
