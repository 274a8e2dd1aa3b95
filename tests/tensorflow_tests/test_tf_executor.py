"""Running graphs: isolation between calls, failures, the cache and datasets' graphs."""

import gc
import traceback
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import federated_language as fl
import numpy as np
import pytest
import tensorflow as tf
from tf_blocks import block_from_graph

import secure_agg as sa
from federating_strategies import values
from federating_strategies.backends.cache import Cache
from federating_strategies.backends.tensorflow import datasets, executor
from federating_strategies.backends.tensorflow.imported import ImportedGraph


def load(function, *types):
    return executor.load(sa.tf_computation(function, *types).to_proto())


def from_threads(call, arguments):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(call, arguments))


def add_to_variable(x):
    variable = tf.Variable(100)
    for _ in tf.range(50):
        variable.assign_add(x)
    return variable


def add_to_table(x):
    table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, default_value=100)
    table.insert(0, table.lookup(0) + 50 * x)
    return table.lookup(0)


@pytest.mark.parametrize("function", [add_to_variable, add_to_table])
def test_concurrent_calls_share_no_state(function):
    found = from_threads(load(function, np.int32), [np.array(n, np.int32) for n in range(24)])
    assert found == [100 + 50 * n for n in range(24)]


@pytest.mark.parametrize("use_resource", [True, False])
def test_the_initializer_runs_first_on_every_call(use_resource):
    def build(x):
        variable = tf.compat.v1.Variable(x * 2, use_resource=use_resource)
        return tf.identity(variable.assign_add(1))

    call = executor.load(block_from_graph(build))
    assert from_threads(call, [np.array(n, np.int32) for n in range(12)]) == list(range(1, 24, 2))


def shuffled(seed):
    return tf.data.Dataset.range(30).shuffle(30, seed=seed).batch(30).get_single_element()


def mapped(seed):
    noise = tf.data.Dataset.range(1).map(lambda _: tf.random.normal([4], seed=seed))
    return noise.get_single_element()


@pytest.mark.parametrize("draw", [lambda seed: tf.random.normal([4], seed=seed), shuffled, mapped])
def test_seeded_randomness_repeats_and_unseeded_does_not(draw):
    tf.random.set_seed(1)
    try:
        seeded, unseeded = load(lambda: draw(7)), load(lambda: draw(None))
    finally:
        tf.random.set_seed(None)
    assert len({x.tobytes() for x in from_threads(seeded, [None] * 4)}) == 1
    assert len({x.tobytes() for x in from_threads(unseeded, [None] * 4)}) == 4


def test_long_loops_and_sequences():
    def count(numbers):
        def step(total, x):
            return total + tf.cond(x > 0, lambda: x, lambda: -x)

        looped = tf.while_loop(lambda i: i < 100_000, lambda i: [step(i, i * 0 + 1)], [0])
        return numbers.repeat(25_000).reduce(0, step), tf.nest.flatten(looped)[0]

    numbers = [np.array(1, np.int32), np.array(-2, np.int32)]
    assert from_threads(load(count, fl.SequenceType(np.int32)), [numbers]) == [(75_000, 100_000)]


def test_a_result_does_not_change_the_argument():
    def overwrite(x):
        variable = tf.Variable(x)
        variable[0].assign(9.0)
        return variable, x + 1.0

    argument = np.zeros(1024, np.float32)
    changed, _ = load(overwrite, (np.float32, [1024]))(argument)
    assert (changed[0], argument.any()) == (9.0, False)


def must_be_small(x):
    tf.debugging.assert_less(x, 10, message="the count is too large")
    return x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (must_be_small, "in Assert .*the count is too large"),
        (lambda x: tf.gather([1, 2], x), "InvalidArgumentError in GatherV2"),
        (lambda x: tf.data.Dataset.range(2).map(lambda _: tf.gather([1, 2], x)), "in GatherV2"),
    ],
)
def test_a_failure_names_the_client_and_the_operation_but_no_value(function, expected):
    local = sa.tf_computation(function, np.int32)
    mapped = fl.federated_computation(
        lambda x: fl.federated_map(local, x), fl.FederatedType(np.int32, fl.CLIENTS)
    )
    secret = 8675309
    with sa.context(), pytest.raises(sa.InputError, match=f"client 2.*{expected}") as caught:
        mapped([0, 1, secret])
    assert str(secret) not in "".join(traceback.format_exception(caught.value))


def test_tensorflows_text_is_shown_on_request(monkeypatch):
    monkeypatch.setenv("SECURE_AGG_SHOW_TF_ERRORS", "1")
    with pytest.raises(sa.InputError, match="8675309"):
        load(must_be_small, np.int32)(np.array(8675309, np.int32))


def test_graphs_are_imported_once_and_evicted(monkeypatch):
    imported = []

    def record(*args):
        graph = ImportedGraph(*args)
        imported.append(weakref.ref(graph))
        return graph

    monkeypatch.setattr(executor, "ImportedGraph", record)
    monkeypatch.setattr(executor, "_cache", Cache(2))
    first, same, second, third = (load(lambda: 7100 + n) for n in (1, 1, 2, 3))  # noqa: B023
    assert not imported
    assert from_threads(lambda call: call(None), [first, same] * 4) == [7101] * 8
    assert len(imported) == 1
    assert (second(None), third(None)) == (7102, 7103)
    gc.collect()
    assert [graph() is not None for graph in imported] == [False, True, True]
    assert first(None) == 7101


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: setattr(b.graph_def, "value", b.graph_def.value[:-3]), "truncated"),
        (lambda b: setattr(b.result.tensor, "tensor_name", "absent:0"), "cannot be imported"),
        (lambda b: setattr(b.result.tensor, "tensor_name", "real:0"), "is not int32"),
        (lambda b: setattr(b.result.tensor, "tensor_name", "pair:0"), "shape is not int32"),
        (lambda b: setattr(b.parameter.tensor, "tensor_name", "pair:0"), "not a placeholder"),
        (lambda b: setattr(b, "initialize_op", "absent"), "lacks its initialize_op"),
        (lambda b: b.result.struct.SetInParent(), "does not bind int32"),
    ],
)
def test_malformed_blocks(damage, message):
    def build(x):
        tf.constant(1.0, name="real")
        tf.constant([1, 2], name="pair")
        return x + 1

    proto = block_from_graph(build)
    damage(proto.tensorflow)
    with pytest.raises(sa.InputError, match=message):
        executor.load(proto)(np.array(1, np.int32))


def test_each_call_gets_its_own_session_token():
    def build(x):
        token = tf.compat.v1.placeholder(tf.string, [], name="token")
        return tf.cast(tf.strings.to_hash_bucket_fast(token, 2**31), tf.int32)

    proto = block_from_graph(build)
    proto.tensorflow.session_token_tensor_name = "token:0"
    call = executor.load(proto)
    assert call(np.array(0, np.int32)) != call(np.array(0, np.int32))


RECORD = fl.StructType([("y", fl.TensorType(np.int32, [None])), ("x", np.str_)])


def graph_of(dataset):
    return tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset))


@pytest.mark.parametrize("rows", [[], [([1, 2], b"a"), ([3, 4], b"b\0"), ([], b""), ([5], b"c")]])
def test_tensorflow_reads_our_dataset_graphs(rows):
    graph = datasets.graph_from_elements(values.from_python(rows, fl.SequenceType(RECORD)), RECORD)
    spec = OrderedDict(y=tf.TensorSpec([None], tf.int32), x=tf.TensorSpec([], tf.string))
    dataset = tf.data.experimental.from_variant(tf.raw_ops.DatasetFromGraph(graph_def=graph), spec)
    assert [(e["y"].tolist(), e["x"]) for e in dataset.as_numpy_iterator()] == rows


def test_we_read_tensorflows_dataset_graphs():
    dataset = tf.data.Dataset.from_tensor_slices([1, 2]).cache()
    dataset = dataset.map(lambda n: OrderedDict(y=tf.range(n), x=tf.as_string(n)))
    elements = datasets.elements_from_graph(graph_of(dataset).numpy(), RECORD)
    assert [(y.tolist(), x.item()) for y, x in elements] == [([0], b"1"), ([0, 1], b"2")]
    with pytest.raises(sa.InputError, match="failed with InvalidArgumentError"):
        datasets.elements_from_graph(graph_of(dataset).numpy(), fl.TensorType(np.int32))
    with pytest.raises(sa.InputError, match="exactly one dataset"):
        datasets.elements_from_graph(b"", RECORD)


@pytest.mark.parametrize("limit", ["MAX_SEQUENCE_ELEMENTS", "MAX_SEQUENCE_BYTES"])
@pytest.mark.parametrize("hidden", [False, True])
def test_an_endless_dataset_is_refused(limit, hidden, monkeypatch):
    monkeypatch.setattr(f"federating_strategies.values.{limit}", 100)
    endless = tf.data.Dataset.range(3).repeat()
    graph = graph_of(endless.filter(lambda x: x > 0) if hidden else endless).numpy()
    with pytest.raises(sa.InputError, match="endless, or exceeds the limit"):
        datasets.elements_from_graph(graph, fl.TensorType(np.int64))
