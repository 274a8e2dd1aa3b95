"""Records calls of TFF's algorithms, with the results of its plaintext test runtime.

Run it in an environment with tensorflow-federated 0.87 (docs/tff.md says how to make one):

    python tests/tff_cases/record.py [CASE...] > record.log 2>&1

Each case becomes a folder here, with a gzipped `Computation` and two gzipped executor `Value`s.
"""

import gzip
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

CLIENTS = 4
CASES = {}
algorithms = tff.learning.algorithms
aggregators = tff.aggregators
sgd = tff.learning.optimizers.build_sgdm


def case(function):
    """Registers a function that returns a computation and its arguments."""
    CASES[function.__name__] = function
    return function


def at_clients(member):
    return tff.FederatedType(member, tff.CLIENTS)


def at_server(member):
    return tff.FederatedType(member, tff.SERVER)


# Learning. The batches' keys are out of alphabetical order, and the last batch is short.

BATCH = OrderedDict(y=tf.TensorSpec([None], tf.int32), x=tf.TensorSpec([None, 4], tf.float32))


def labelled_data():
    rng = np.random.default_rng(0)
    return [
        tf.data.Dataset.from_tensor_slices(
            OrderedDict(y=rng.integers(3, size=n, dtype=np.int32), x=rng.random((n, 4), np.float32))
        ).batch(3)
        for n in range(4, 4 + CLIENTS)
    ]


def dense(units, **options):
    initializer = tf.keras.initializers.GlorotUniform(seed=units)
    return tf.keras.layers.Dense(units, kernel_initializer=initializer, **options)


def keras_model(*hidden):
    return tf.keras.Sequential([tf.keras.Input([4]), *hidden, dense(3, activation="softmax")])


def model(*hidden):
    return tff.learning.models.from_keras_model(
        keras_model(*hidden),
        loss=tf.keras.losses.SparseCategoricalCrossentropy(),
        input_spec=BATCH,
        metrics=[tf.keras.metrics.SparseCategoricalAccuracy()],
    )


def second_round(process, *data):
    """The second call of `next`, whose state is no longer mostly zeros."""
    return process.next, (process.next(process.initialize(), *data).state, *data)


@case
def fed_sgd():
    return second_round(algorithms.build_fed_sgd(model), labelled_data())


@case
def fed_prox():
    process = algorithms.build_weighted_fed_prox(model, 0.5, sgd(0.1, momentum=0.9))
    return second_round(process, labelled_data())


@case
def mime_lite():
    process = algorithms.build_weighted_mime_lite(model, tff.learning.optimizers.build_adam(0.01))
    return second_round(process, labelled_data())


@case
def fed_eval_secure_metrics():
    example = model()
    totals = tf.nest.map_structure(
        lambda total: tff.TensorType(total.dtype.as_numpy_dtype, total.shape),
        example.report_local_unfinalized_metrics(),
    )
    metrics = tff.learning.metrics.SumThenFinalizeFactory(
        example.metric_finalizers(), inner_summation_factory=tff.learning.metrics.SecureSumFactory()
    ).create(tff.to_type(totals))
    process = algorithms.build_fed_eval(model, metrics_aggregation_process=metrics)
    return second_round(process, labelled_data())


@case
def fed_avg_convolution():
    def convolutional():
        layers = tf.keras.layers
        initializer = tf.keras.initializers.GlorotUniform(seed=1)
        return model(
            layers.Reshape([2, 2, 1]),
            layers.Conv2D(2, 2, padding="same", activation="tanh", kernel_initializer=initializer),
            layers.BatchNormalization(),
            layers.MaxPool2D(),
            layers.Flatten(),
        )

    process = algorithms.build_weighted_fed_avg(
        convolutional,
        sgd(0.1),
        loop_implementation=tff.learning.LoopImplementation.DATASET_ITERATOR,
    )
    return second_round(process, labelled_data())


@case
def fed_avg_functional_robust():
    functional = tff.learning.models.functional_model_from_keras(
        keras_model, tf.keras.losses.SparseCategoricalCrossentropy(), BATCH
    )
    process = algorithms.build_weighted_fed_avg(
        functional, sgd(0.1), model_aggregator=tff.learning.robust_aggregator()
    )
    return second_round(process, labelled_data())


@case
def fed_avg_schedule():
    process = algorithms.build_weighted_fed_avg_with_optimizer_schedule(
        model, lambda round_number: 0.1 / tf.cast(round_number + 1, tf.float32), sgd
    )
    return second_round(process, labelled_data())


@case
def fed_recon():
    def reconstruction_model():
        layers = keras_model(dense(2))
        return tff.learning.models.ReconstructionModel.from_keras_model_and_layers(
            layers,
            global_layers=layers.layers[:1],
            local_layers=layers.layers[1:],
            input_spec=BATCH,
        )

    process = algorithms.build_fed_recon(
        reconstruction_model, loss_fn=tf.keras.losses.SparseCategoricalCrossentropy
    )
    return second_round(process, labelled_data())


@case
def k_means():
    process = algorithms.build_fed_kmeans(2, (4,), random_seed=(1, 2))
    return second_round(process, [d.unbatch().map(lambda row: row["x"]) for d in labelled_data()])


# Aggregators.

FLOATS = tff.to_type(OrderedDict(b=(np.float32, [2, 3]), a=np.float32))


def floats():
    rng = np.random.default_rng(1)
    return [
        OrderedDict(b=rng.normal(size=(2, 3)).astype(np.float32), a=np.float32(rng.normal()))
        for _ in range(CLIENTS)
    ]


def unweighted(factory):
    return second_round(factory.create(FLOATS), floats())


def weighted(factory):
    process = factory.create(FLOATS, tff.TensorType(np.float32))
    return second_round(process, floats(), [1.0, 2.0, 3.0, 4.0])


@case
def dp_adaptive_clipping():
    return unweighted(tff.learning.dp_aggregator(1e-9, CLIENTS))


@case
def dp_gaussian_noise():
    factory = aggregators.DifferentiallyPrivateFactory.gaussian_fixed(1.0, 1.0, clip=1.0)
    process = factory.create(tff.TensorType(np.float32, [400]))
    return process.next, (process.initialize(), [np.zeros(400, np.float32)] * CLIENTS)


@case
def dp_tree_aggregation():
    factory = aggregators.DifferentiallyPrivateFactory.tree_aggregation(
        noise_multiplier=0.5,
        clients_per_round=CLIENTS,
        l2_norm_clip=1.0,
        record_specs=tf.TensorSpec([2, 3]),
        noise_seed=1,
    )
    process = factory.create(tff.TensorType(np.float32, [2, 3]))
    return second_round(process, [value["b"] for value in floats()])


@case
def distributed_dp():
    return unweighted(tff.learning.ddp_secure_aggregator(1e-3, CLIENTS, bits=20, zeroing=False))


@case
def compression():
    return unweighted(aggregators.EncodedSumFactory.quantize_above_threshold(16, threshold=2))


@case
def secure_aggregator():
    return weighted(tff.learning.secure_aggregator())


@case
def secure_quantized_sum():
    @tff.federated_computation(at_clients(FLOATS))
    def total(value):
        return aggregators.secure_quantized_sum(value, -4.0, 4.0)

    return total, (floats(),)


@case
def secure_modular_symmetric():
    factory = aggregators.SecureModularSumFactory(8, symmetric_range=True)
    data = [np.array([-7, 3, client], np.int32) for client in range(CLIENTS)]
    return second_round(factory.create(tff.TensorType(np.int32, [3])), data)


@case
def hadamard_rotation():
    return unweighted(aggregators.concat_factory(aggregators.HadamardTransformFactory()))


@case
def fourier_rotation():
    return unweighted(aggregators.DiscreteFourierTransformFactory())


@case
def reservoir_sample():
    process = aggregators.UnweightedReservoirSamplingFactory(2).create(tff.TensorType(np.int32))
    return process.next, (process.initialize(), [10, 20, 30, 40])


@case
def federated_sample():
    @tff.federated_computation(at_clients(np.int32))
    def sample(value):
        return aggregators.federated_sample(value, 2)

    return sample, ([10, 20, 30, 40],)


# Analytics.

WORDS = [["fig", "fig", "plum"], ["fig", "pêche"], ["plum", "fig", "kiwi", "fig"], ["pêche"]]


def words():
    return [tf.data.Dataset.from_tensor_slices(client).batch(2) for client in WORDS]


@case
def heavy_hitters():
    computation = tff.analytics.heavy_hitters.iblt.build_iblt_computation(
        capacity=10, string_max_bytes=8, max_words_per_user=4, secure_sum_bitwidth=32, batch_size=2
    )
    return computation, (words(),)


@case
def count_distinct():
    computation = tff.analytics.count_distinct.create_federated_hyperloglog_computation(
        use_secagg=True
    )
    return computation, (
        [tf.data.Dataset.range(c, 400, 3).map(tf.as_string) for c in range(CLIENTS)],
    )


@case
def hierarchical_histogram():
    process = tff.analytics.build_hierarchical_histogram_process(
        0.0, 8.0, num_bins=4, max_records_per_user=10, enable_secure_sum=True
    )
    data = [tf.data.Dataset.from_tensor_slices([0.5 + c, 7.0, 2.0 * c]) for c in range(CLIENTS)]
    return process.next, (process.initialize(), data)


# The language itself.


@case
def select_and_sparse_sum():
    keys_type, table_type = tff.TensorType(np.int32, [2]), tff.TensorType(np.float32, [5, 3])
    select = tff.tensorflow.computation(lambda table, key: table[key], table_type, np.int32)

    @tff.tensorflow.computation(keys_type, tff.SequenceType(select.type_signature.result))
    def update(keys, rows):
        return keys, 2.0 * rows.batch(2).get_single_element()

    @tff.tensorflow.computation(table_type, update.type_signature.result)
    def accumulate(total, rows):
        return tf.tensor_scatter_nd_add(total, rows[0][:, None], rows[1])

    zero = tff.tensorflow.computation(lambda: tf.zeros([5, 3]))
    merge = tff.tensorflow.computation(lambda a, b: a + b, table_type, table_type)
    report = tff.tensorflow.computation(lambda total: total, table_type)

    @tff.federated_computation(at_server(table_type), at_clients(keys_type))
    def sparse_round(table, keys):
        rows = tff.federated_select(keys, tff.federated_value(4, tff.SERVER), table, select)
        updates = tff.federated_map(update, (keys, rows))
        return tff.federated_aggregate(updates, zero(), accumulate, merge, report)

    table = np.arange(15, dtype=np.float32).reshape(5, 3)
    return sparse_round, (table, [np.array([c, 4 - c], np.int32) for c in range(CLIENTS)])


@case
def vocabulary_counts():
    @tff.tensorflow.computation(tff.SequenceType(tff.TensorType(np.str_, [None])))
    def shout(batches):
        return batches.unbatch().map(lambda w: OrderedDict(word=tf.strings.upper(w), count=1))

    @tff.tensorflow.computation(shout.type_signature.result)
    def count(records):
        entries = tf.lookup.KeyValueTensorInitializer(["FIG", "PLUM"], [0, 1])
        table = tf.lookup.StaticHashTable(entries, default_value=2)
        return records.reduce(
            tf.zeros([3], tf.int32),
            lambda total, r: total + r["count"] * tf.one_hot(table[r["word"]], 3, dtype=tf.int32),
        )

    @tff.federated_computation(at_clients(shout.type_signature.parameter))
    def counts(data):
        records = tff.federated_map(shout, data)
        return records, tff.federated_secure_sum(tff.federated_map(count, records), 10)

    return counts, (words(),)


# Sparse and ragged tensors. TFF gives a result the struct type of its components, but cannot build
# the tensor from that struct again, nor take a dataset of them. So arguments and dataset elements
# are components, which the functions put together.


def sparse_type(dtype, rank):
    return tff.to_type(
        OrderedDict(
            indices=(np.int64, [None, rank]), values=(dtype, [None]), dense_shape=(np.int64, [rank])
        )
    )


def ragged_type(dtype, ragged_rank, splits=np.int64):
    nested = (tff.TensorType(splits, [None]),) * ragged_rank
    return tff.to_type(OrderedDict(flat_values=(dtype, [None]), nested_row_splits=nested))


def components(tensor):
    if isinstance(tensor, tf.SparseTensor):
        names = "indices", "values", "dense_shape"
    else:
        names = "flat_values", "nested_row_splits"
    return OrderedDict((name, getattr(tensor, name)) for name in names)


def arrays(tensor):
    return tf.nest.map_structure(lambda part: part.numpy(), components(tensor))


def without_containers(computation):
    """The same computation, whose results TFF hands back as plain structs."""
    return tff.framework.deserialize_computation(tff.framework.serialize_computation(computation))


MATRICES = [[[1, 0, 2], [0, 0, 3]], [[0, 0, 0], [0, 0, 0]], [[0, 4, 0], [5, 0, 0]], [[6, 0, 0]] * 2]
DOCUMENTS = [[["fig", "plum"], []], [], [["pêche"]]]


@case
def sparse_and_ragged_results():
    @tff.tensorflow.computation(tff.TensorType(np.int32, [2, 3]), tff.TensorType(np.str_, [None]))
    def convert(matrix, lines):
        words = tf.strings.split(lines)
        return OrderedDict(
            sparse=tf.sparse.from_dense(matrix),
            fixed=tf.SparseTensor([[0, 1]], [1.5], [2, 3]),
            nothing=tf.sparse.from_dense(0 * matrix),
            words=(words, words.to_sparse()),
            letters=tf.strings.bytes_split(words).with_row_splits_dtype(tf.int32),
            pairs=tf.RaggedTensor.from_row_lengths(tf.transpose(matrix), [2, 0, 1]),
        )

    lines = np.array([b"fig plum", b"", b"kiwi"])
    return without_containers(convert), (np.array(MATRICES[0], np.int32), lines)


@case
def sparse_at_clients():
    @tff.tensorflow.computation(sparse_type(np.int32, 2))
    def transpose(parts):
        return tf.sparse.transpose(tf.SparseTensor(**parts))

    @tff.tensorflow.computation(sparse_type(np.int32, 2))
    def densify(parts):
        return tf.ensure_shape(tf.sparse.to_dense(tf.SparseTensor(**parts)), [2, 3])

    @tff.federated_computation(at_clients(sparse_type(np.int32, 2)))
    def total(matrices):
        dense = tff.federated_map(densify, matrices)
        return tff.federated_map(transpose, matrices), tff.federated_secure_sum(dense, 10)

    return without_containers(total), ([arrays(tf.sparse.from_dense(m)) for m in MATRICES],)


@case
def ragged_argument():
    @tff.tensorflow.computation(ragged_type(np.str_, 2, np.int32))
    def lengths(parts):
        return tf.strings.length(tf.RaggedTensor.from_nested_row_splits(**parts))

    documents = tf.ragged.constant(DOCUMENTS, row_splits_dtype=tf.int32)
    return without_containers(lengths), (arrays(documents),)


@case
def sparse_and_ragged_elements():
    element = OrderedDict(x=sparse_type(np.int32, 2), tokens=ragged_type(np.int32, 1))

    @tff.tensorflow.computation(tff.SequenceType(element))
    def double(records):
        def step(record):
            x = tf.SparseTensor(**record["x"])
            tokens = tf.RaggedTensor.from_nested_row_splits(**record["tokens"])
            return OrderedDict(x=components(x * 2), tokens=components(tokens * 2))

        return records.map(step), records.reduce(0, lambda n, r: n + tf.size(r["x"]["values"]))

    def columns(matrix):
        x = tf.sparse.from_dense(matrix)
        tokens = tf.RaggedTensor.from_value_rowids(x.values, x.indices[:, 0], nrows=2)
        return OrderedDict(x=components(x), tokens=components(tokens))

    return double, (tf.data.Dataset.from_tensor_slices(MATRICES).map(columns),)


def record(name):
    computation, arguments = CASES[name]()
    signature = computation.type_signature
    argument = arguments if len(arguments) > 1 else arguments[0]
    messages = {
        "computation": tff.framework.serialize_computation(computation),
        "argument": tff.framework.serialize_value(argument, signature.parameter)[0],
        "expected": tff.framework.serialize_value(computation(*arguments), signature.result)[0],
    }
    folder = Path(__file__).parent / name
    folder.mkdir(exist_ok=True)
    for part, message in messages.items():
        (folder / f"{part}.pb.gz").write_bytes(gzip.compress(message.SerializeToString(), mtime=0))


if __name__ == "__main__":
    tff.backends.test.set_sync_test_cpp_execution_context()
    for case_name in sys.argv[1:] or CASES:
        record(case_name)
        print("recorded", case_name, flush=True)
