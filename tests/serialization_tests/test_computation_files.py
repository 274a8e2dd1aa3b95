import os
import subprocess
import sys

import federated_language as fl
import numpy as np
import pytest
from federated_language.proto import computation_pb2

import secure_agg as sa


@fl.federated_computation(fl.FederatedType(np.int32, fl.CLIENTS))
def total(counts):
    return fl.federated_secure_sum(counts, 100)


def nested(blocks):
    """The identity inside `blocks` blocks, each of two message levels."""
    int32 = fl.TensorType(np.int32).to_proto()
    proto = computation_pb2.Computation(type=fl.FunctionType(np.int32, np.int32).to_proto())
    function = getattr(proto, "lambda")
    function.parameter_name = "x"
    inner = function.result
    for number in range(blocks):
        inner.type.CopyFrom(int32)
        inner.block.local.add(name=f"y{number}", value={"type": int32, "reference": {"name": "x"}})
        inner = inner.block.result
    inner.type.CopyFrom(int32)
    inner.reference.name = "x"
    return proto


def test_a_saved_computation_is_a_plain_message_and_runs(tmp_path):
    path = tmp_path / "total.pb"
    path.write_bytes(b"replaced")
    sa.save_computation(total, path)
    assert computation_pb2.Computation.FromString(path.read_bytes()) == total.to_proto()
    assert list(tmp_path.iterdir()) == [path]
    with sa.context():
        assert sa.load_computation(str(path))([1, 2, 3]) == 6


def test_every_truncation_is_refused(tmp_path):
    data, path = total.to_proto().SerializeToString(), tmp_path / "cut.pb"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(sa.InputError, match="cut.pb.*truncated"):
            sa.load_computation(path)


def test_a_computation_past_protobufs_hundred_levels_saves_loads_and_runs(tmp_path):
    proto = nested(70)
    sa.save_computation(fl.framework.ConcreteComputation.from_proto(proto), tmp_path / "deep.pb")
    loaded = sa.load_computation(tmp_path / "deep.pb")
    assert loaded.to_proto().SerializeToString() == proto.SerializeToString()
    with sa.context():
        assert loaded(5) == 5


def test_an_over_deep_computation_is_neither_saved_nor_loaded(tmp_path):
    proto, path = nested(2000), tmp_path / "deep.pb"
    with pytest.raises(sa.InputError, match="deeper than 150"):
        sa.save_computation(fl.framework.ConcreteComputation.from_proto(proto), path)
    assert not list(tmp_path.iterdir())
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(sa.InputError, match="deeper than 150"):
        sa.load_computation(path)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "total.pb"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(sa.InputError, match="No space"):
        sa.save_computation(total, path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_bad_paths_and_arguments(tmp_path):
    with pytest.raises(sa.InputError, match="cannot read"):
        sa.load_computation(tmp_path / "absent.pb")
    with pytest.raises(sa.InputError, match="cannot write"):
        sa.save_computation(total, tmp_path / "absent" / "total.pb")
    with pytest.raises(TypeError, match="parameter types"):
        sa.save_computation(fl.federated_computation(lambda x: x), tmp_path / "any.pb")
    with pytest.raises(TypeError, match="found function"):
        sa.save_computation(lambda x: x, tmp_path / "any.pb")


def test_importing_serialization_loads_no_heavy_library():
    script = (
        "import sys, federating_strategies.serialization;"
        "import federating_strategies.backends.jax.tracing;"
        "print(sorted({'tensorflow', 'grpc', 'jax'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
