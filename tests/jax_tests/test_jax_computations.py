import collections
import concurrent.futures
import dataclasses
import subprocess
import sys
from pathlib import Path

import federated_language as fl
import numpy as np
import pytest

import secure_agg as sa
from federating_strategies.backends.cache import Cache
from federating_strategies.backends.jax import artifact, executor

jax = pytest.importorskip("jax")
jnp = jax.numpy

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests" / "fixtures" / "v1" / "jax_computation.pb"
VECTOR = fl.TensorType(np.float32, [3])
ANY_VECTOR = fl.TensorType(np.float32, [None])


@pytest.fixture(autouse=True)
def context():
    with sa.context():
        yield


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def with_module(operation):
    """A computation as a hostile author would write it, past the tracer's own check."""
    from jax.extend import mlir
    from jax.extend.mlir import ir
    from jax.extend.mlir.dialects import stablehlo
    from jax.interpreters.mlir import make_ir_context

    honest = sa.jax_computation(lambda x: -x, VECTOR)
    text = f"""
        func.func public @main(%x: tensor<3xf32>) -> tensor<3xf32> {{
          %y = call @inner(%x) : (tensor<3xf32>) -> tensor<3xf32>
          return %y : tensor<3xf32>
        }}
        func.func private @inner(%x: tensor<3xf32>) -> tensor<3xf32> {{
          {operation}
          return %x : tensor<3xf32>
        }}"""
    with make_ir_context():
        data = mlir.serialize_portable_artifact(
            ir.Module.parse(text), stablehlo.get_current_version(), True
        )
    exported = dataclasses.replace(artifact.unpack(honest.to_proto()), mlir_module_serialized=data)
    return artifact.pack(exported, honest.type_signature)


def test_nested_structs_keep_their_order_and_containers():
    Pair = collections.namedtuple("Pair", "total parts")

    @sa.jax_computation({"w": VECTOR, "b": jnp.float32}, [jax.ShapeDtypeStruct((), np.int32)])
    def scale(model, factors):
        return Pair(model["w"].sum(), [jax.tree.map(lambda x: x * factors[0], model), ()])

    assert str(scale.type_signature.result) == "<total=float32,parts=<<w=float32[3],b=float32>,<>>>"
    result = scale({"b": 0.5, "w": [1, 2, 3]}, [2])
    assert (result.total, result.parts[0]["w"].tolist(), result.parts[0]["b"]) == (6, [2, 4, 6], 1)


def test_no_parameter_and_inferred_parameters():
    assert sa.jax_computation(lambda: jnp.arange(3))().tolist() == [0, 1, 2]
    subtract = sa.jax_computation(lambda x, y: x - y["a"])
    assert subtract(5, y={"a": 2}) == 3
    assert subtract(jnp.ones(2), {"a": np.float32(0.5)}).tolist() == [0.5, 0.5]


def test_64_bit_types_are_kept_and_defaults_stay_32_bit():
    assert sa.jax_computation(lambda x: x + 1, np.int64)(2**60) == 2**60 + 1
    assert sa.jax_computation(lambda x: x + 1e-12, np.float64)(1.0) == 1 + 1e-12
    assert sa.jax_computation(lambda x: x.astype(jnp.int64) << 40, np.int32)(3) == 3 << 40
    assert sa.jax_computation(lambda: np.int64(2**40))() == 2**40
    assert sa.jax_computation(lambda x: x + jnp.zeros(3), VECTOR).type_signature.result == VECTOR
    assert not jax.config.jax_enable_x64


def test_unknown_dimensions():
    join = sa.jax_computation(lambda x, y: jnp.concatenate([x, y]), ANY_VECTOR, ANY_VECTOR)
    assert join([1], [2, 3]).tolist() == [1, 2, 3]
    dot = sa.jax_computation(lambda x, y: x @ y, ANY_VECTOR, ANY_VECTOR)
    assert (dot([2], [3]), dot([1, 2], [3, 4])) == (6, 11)
    with pytest.raises(sa.InputError, match="one size"):
        dot([1], [2, 3])
    with pytest.raises(sa.InputError, match="cannot be empty"):
        dot([], [])


def test_control_flow_linear_algebra_and_special_functions_match_jax():
    def function(x):
        _, sums = jax.lax.scan(lambda total, item: (total + item, total), 0.0, x)
        noise = jax.random.normal(jax.random.key(1), x.shape)
        solved = jnp.linalg.solve(jnp.diag(x) + 1, sums + noise)
        return jax.scipy.special.erf(solved) + jnp.tan(x) + jax.lax.top_k(x, 3)[0]

    x = np.array([1, 2, 4], np.float32)
    np.testing.assert_allclose(sa.jax_computation(function, VECTOR)(x), function(x), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (lambda x: x, np.str_),
        (lambda x: x, fl.SequenceType(np.int32)),
        (lambda x: x, fl.FederatedType(np.int32, fl.CLIENTS)),
        (lambda x: x, fl.TensorType(np.int32, None)),
        (lambda x: None, np.int32),
        (lambda x: {"a": "text"}, np.int32),
    ],
)
def test_what_jax_cannot_hold_is_a_type_error(function, spec):
    with pytest.raises(TypeError, match="numeric tensors"):
        sa.jax_computation(function, spec)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.pure_callback(np.sin, x, x),
        lambda x: (jax.debug.print("{}", x), x)[1],
        lambda x: jax.lax.cond(x[0] > 0, lambda: jax.pure_callback(np.sin, x, x), lambda: x),
    ],
)
def test_host_callbacks_are_refused_when_traced(function):
    with pytest.raises(sa.InputError, match="calls back into the host"):
        sa.jax_computation(function, VECTOR)


@pytest.mark.parametrize(
    "operation",
    [
        "stablehlo.custom_call @xla_ffi_python_cpu_callback() {has_side_effect = true} : () -> ()",
        """%t = stablehlo.after_all : !stablehlo.token
           %u = "stablehlo.outfeed"(%x, %t) : (tensor<3xf32>, !stablehlo.token) -> !stablehlo.token
        """,
    ],
)
def test_host_callbacks_are_refused_when_loaded_whatever_is_allowed(operation):
    with pytest.raises(sa.InputError, match="calls back into the host"):
        executor.load(with_module(operation), allow_unsafe_ops=True)


def test_unknown_custom_calls_are_refused_unless_allowed_when_loaded():
    with pytest.raises(sa.InputError, match="custom call"):
        sa.jax_computation(lambda x: jax.ffi.ffi_call("mystery", x)(x), VECTOR)
    proto = with_module("stablehlo.custom_call @mystery() {has_side_effect = true} : () -> ()")
    assert callable(executor.load(proto, allow_unsafe_ops=True))
    with pytest.raises(sa.InputError, match="mystery"):
        fl.framework.ConcreteComputation.from_proto(proto)([1, 2, 3])


def test_damaged_mistyped_and_foreign_computations_are_refused():
    damaged, mistyped, foreign = (
        sa.jax_computation(lambda x: -x, VECTOR).to_proto() for _ in range(3)
    )
    damaged.xla.hlo_module.value = damaged.xla.hlo_module.value[:-1]
    mistyped.type.function.result.tensor.dims[0] = 4
    foreign.xla.hlo_module.type_url = "secure-agg/jax.v2"
    for proto, reason in [(damaged, "damaged"), (mistyped, "declared"), (foreign, "jax.v2")]:
        with pytest.raises(sa.InputError, match=reason):
            fl.framework.ConcreteComputation.from_proto(proto)([1, 2, 3])


def test_the_cache_is_by_content_and_bounded(monkeypatch):
    monkeypatch.setattr(executor, "_cache", Cache(1))
    first = executor.load(sa.jax_computation(lambda x: x + 1, np.int32).to_proto())
    same = sa.jax_computation(lambda x: x + 1, np.int32).to_proto()
    assert executor.load(same) is first
    executor.load(sa.jax_computation(lambda x: x + 2, np.int32).to_proto())
    assert executor.load(same) is not first


def test_threads_share_a_function():
    function = executor.load(sa.jax_computation(lambda x: x * 3, np.int64).to_proto())
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(function, [np.array(2**40 + n) for n in range(32)]))
    assert results == [3 * (2**40 + n) for n in range(32)]


def test_the_bytes_depend_on_neither_file_nor_process(tmp_path):
    script = tmp_path / "elsewhere.py"
    script.write_text(
        "import sys, jax, numpy as np, secure_agg as sa\n"
        "def other_name(x): return jax.nn.softmax(x)\n"
        "sa.save_computation(sa.jax_computation(other_name, (np.float32, [None])), sys.argv[1])"
    )
    python(script, tmp_path / "theirs.pb")
    ours = sa.jax_computation(lambda x: jax.nn.softmax(x), ANY_VECTOR)
    assert (tmp_path / "theirs.pb").read_bytes() == ours.to_proto().SerializeToString()
    assert b".py" not in ours.to_proto().SerializeToString()


def test_a_version_1_file_opens_and_runs():
    # It securely sums each client's count of values and their sum of squares.
    assert sa.load_computation(FIXTURE)([[1, 2], [3], [4, 5, 6]]) == {"count": 6, "squares": 91}


def test_the_example_trains_with_no_tensorflow():
    pytest.importorskip("sklearn")
    script = (
        "import runpy, sys; sys.modules['tensorflow'] = None; sys.argv.pop(0);"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    output = python("-c", script, ROOT / "examples" / "fedavg_jax.py", "--rounds", "5")
    assert float(output.split()[-1]) > 0.9


def test_without_jax_the_error_gives_the_install_command(monkeypatch):
    proto = sa.jax_computation(lambda x: x - 77, np.int32).to_proto()
    monkeypatch.setitem(sys.modules, "jax", None)
    for use in (lambda: sa.jax_computation(np.int32), lambda: executor.load(proto)):
        with pytest.raises(sa.InputError, match=r'pip install "\.\[jax\]"'):
            use()


def test_the_embedding_example_learns_its_rows():
    shown = python(ROOT / "examples" / "embedding_rows.py").splitlines()
    assert float(shown[0].split()[-1]) > 1
    assert float(shown[-2].split()[-1]) < 0.02
