"""Graphs that touch files, the network or Python are refused, wherever the operation sits."""

import federated_language as fl
import numpy as np
import pytest
import tensorflow as tf

import secure_agg as sa
from federating_strategies.backends.tensorflow import datasets, guard

UNSAFE = """
    ReadFile WriteFile MatchingFiles ImmutableConst SaveV2 RestoreV2 MergeV2Checkpoints
    TextLineDataset TFRecordDataset CSVDatasetV2 FixedLengthRecordDatasetV2 SqlDataset LoadDataset
    SaveDatasetV2 SnapshotDatasetV2 SnapshotChunkDataset DatasetToTFRecord MatchingFilesDataset
    InitializeTableFromTextFile InitializeTableFromTextFileV2 GenerateVocabRemapping
    LoadAndRemapMatrix FixedUnigramCandidateSampler WholeFileReaderV2 ReaderRead
    CreateSummaryFileWriter DebugIdentity DebugIdentityV2 DebugNumericSummary Copy DecodeProtoV2
    EncodeProto FileSystemSetConfiguration PyFunc PyFuncStateless EagerPyFunc RpcClient RemoteCall
    DataServiceDatasetV4 RegisterDatasetV2 CollectiveReduceV2 Send _Send XlaCallModule
    XlaCustomCall MlirPassthroughOp DatasetFromGraph CacheDataset Abort
"""


def graph_of(op):
    graph_def = tf.compat.v1.GraphDef()
    graph_def.node.add(name="it", op=op)
    return graph_def


@pytest.mark.parametrize("op", UNSAFE.split())
def test_unsafe_operations(op):
    with pytest.raises(sa.InputError, match=f"uses {op} in node 'it'.*allow_unsafe_ops=True"):
        guard.check(graph_of(op))
    guard.check(graph_of(op), allow_unsafe_ops=True)


def test_an_unknown_operation():
    with pytest.raises(sa.InputError, match="'Novel'.*does not define"):
        guard.check(graph_of("Novel"))


def test_a_function_cannot_hide_an_operation_by_taking_its_name():
    graph_def = graph_of("ReadFile")
    graph_def.library.function.add().signature.name = "ReadFile"
    with pytest.raises(sa.InputError, match="uses ReadFile"):
        guard.check(graph_def)


@pytest.mark.parametrize(
    "find",
    [
        lambda g: g.node[0].attr["f"].func,
        lambda g: g.node[0].attr["branches"].list.func.add(),
        lambda g: g.node[0].attr["f"].func.attr["inner"].func,
        lambda g: g.library.function.add().attr["helper"].func,
    ],
)
def test_an_operation_named_as_a_function(find):
    graph_def = graph_of("PartitionedCall")
    find(graph_def).name = "ReadFile"
    with pytest.raises(sa.InputError, match="uses ReadFile in an attribute"):
        guard.check(graph_def)


def run_dataset(dataset):
    return dataset.reduce(0, lambda count, _: count + 1)


def write(path):
    tf.io.write_file(path, "x")
    return 0


def embedded(path):
    with tf.init_scope():
        dataset = tf.data.Dataset.range(1).map(lambda _: write(path))
        variant = tf.data.experimental.to_variant(dataset)
        graph = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1).numpy()
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
    return run_dataset(tf.data.experimental.from_variant(variant, dataset.element_spec))


WRITERS = {
    "graph": write,
    "function": lambda path: tf.function(lambda: write(path))(),
    "branch": lambda path: tf.cond(tf.timestamp() > 0, lambda: write(path), lambda: 0),
    "dataset": lambda path: run_dataset(tf.data.Dataset.range(1).map(lambda _: write(path))),
    "embedded graph": embedded,
    "cache": lambda path: run_dataset(tf.data.Dataset.range(1).cache(path)),
    "computed cache": lambda p: run_dataset(tf.data.Dataset.range(1).cache(tf.constant("") + p)),
    "print": lambda path: (tf.print("x", output_stream=f"file://{path}"), 0)[1],
}


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_a_file_is_written_only_if_allowed(writer, tmp_path):
    computation = sa.tf_computation(lambda: writer(str(tmp_path / "file")))

    def check_refused():
        with sa.context(), pytest.raises(sa.InputError, match="allow_unsafe_ops=True"):
            computation()

    check_refused()
    assert not list(tmp_path.iterdir())
    with sa.context(allow_unsafe_ops=True):
        computation()
    assert list(tmp_path.iterdir())
    check_refused()  # although the graph is now in the cache


def test_python_is_not_called():
    calls = []
    computation = sa.tf_computation(lambda x: tf.py_function(calls.append, [x], tf.int32), np.int32)
    with sa.context(), pytest.raises(sa.InputError, match="EagerPyFunc"):
        computation(1)
    assert not calls


def test_a_memory_cache_and_printing_to_the_terminal_pass():
    @sa.tf_computation
    def harmless():
        tf.print("counting")
        nested = tf.function(lambda: run_dataset(tf.data.Dataset.range(2).cache()))
        return run_dataset(tf.data.Dataset.range(3).cache()) + nested()

    with sa.context():
        assert harmless() == 5


def test_a_sequence_that_reads_a_file(tmp_path):
    path = tmp_path / "lines"
    path.write_text("one\ntwo\n")
    variant = tf.data.experimental.to_variant(tf.data.TextLineDataset(str(path)))
    graph = tf.raw_ops.DatasetToGraphV2(input_dataset=variant).numpy()
    line = fl.TensorType(np.str_)
    with pytest.raises(sa.InputError, match="TextLineDataset"):
        datasets.elements_from_graph(graph, line)
    assert datasets.elements_from_graph(graph, line, allow_unsafe_ops=True) == [b"one", b"two"]
