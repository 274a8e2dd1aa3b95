"""Runs of several rounds: frozen weights, resuming, narrow models, and runs that fail."""

import numpy as np
import pytest
from flwr.serverapp import strategy as strategies
from small_app import MODEL, NODES, arrays_in, ask, grid_of, record, secured

import secure_agg as sa
from secure_agg.flower import SecureGrid

TIGHT = {"float_bound": 8, "max_weight": 500}


def run(grid, model, rounds=3, kind=strategies.FedAvg):
    return arrays_in(kind(fraction_evaluate=0).start(grid, record(model), rounds).arrays)


@pytest.mark.filterwarnings("ignore:.*(the error bound|rounding wipes)")
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision_bits": 16},
        {"bits": 16, "updates": True},
        {"float_bound": None, "l2_bound": 99},
    ],
    ids=str,
)
def test_what_no_node_changed_comes_back_unchanged(options, dtype):
    model = {"w": np.random.default_rng(0).normal(size=200).astype(dtype) ** 3 / 9}
    change = np.arange(200, dtype=dtype) % 2 / 8
    nodes = secured(sa.Policy(min_bound=1), train=lambda _, x: {"w": x["w"] + change})
    grid = SecureGrid(nodes, **TIGHT | options)
    found = arrays_in(ask(grid, model=model)[0][2]["arrays"])["w"]
    assert found.dtype == dtype
    np.testing.assert_array_equal(found[::2], model["w"][::2])
    error = np.abs(found.astype(float) - (model["w"] + change)).max()
    assert error <= grid.last_report.error_bound < 0.1


@pytest.mark.filterwarnings("ignore:the error bound")
def test_with_few_bits_a_change_within_the_rounding_counts_on_average():
    grid = SecureGrid(secured(train=lambda _, x: {"w": x["w"] + 0.001}), **TIGHT, bits=16)
    found = arrays_in(ask(grid, model={"w": np.zeros(20000)})[0][2]["arrays"])["w"]
    assert grid.last_report.error_bound > 0.01
    assert found.mean() == pytest.approx(0.001, rel=0.25)


def test_a_small_float16_weight_moves_beside_a_large_one():
    model, change = {"w": np.float16([7, 0])}, np.float16([0, 2**-12])
    grid = SecureGrid(secured(train=lambda _, x: {"w": x["w"] + change}), **TIGHT)
    large, small = arrays_in(ask(grid, model=model)[0][2]["arrays"])["w"].tolist()
    assert large == 7
    assert small == pytest.approx(2**-12, rel=0.01)  # each node rounds at random


def as_torch(node, arrays):
    return {"w": arrays["w"].astype(np.float32) + 0.125, "n": arrays["n"].astype(int) + 10}


def as_sent(node, arrays):
    return {"w": arrays["w"] + 0.125, "n": arrays["n"] + 10}


@pytest.mark.parametrize("options", [{}, {"updates": True}, {"clip": True}], ids=str)
@pytest.mark.parametrize("train", [as_torch, as_sent])
def test_a_run_resumes_from_its_own_result(train, options):
    model = {"w": np.zeros(2, np.float32), "n": np.array(0)}
    for _ in range(2):
        nodes = secured(sa.Policy(min_bound=1), train=train, metrics=lambda _: {"num-examples": 1})
        model = run(SecureGrid(nodes, **TIGHT, **options), model)
    assert model["n"] == 60 and len(nodes.calls) == 3 * len(NODES)
    np.testing.assert_allclose(model["w"], 0.75, atol=1e-4)


@pytest.mark.parametrize("counter", [0.3, 6.0, [30.0, 40.0]])
def test_nodes_tell_of_integers_that_the_grid_took_for_floats(counter, caplog):
    model = {"w": np.zeros(2, np.float32), "n": np.array(counter)}
    nodes = secured(train=as_torch, metrics=lambda _: {"num-examples": 1})
    found = run(SecureGrid(nodes, **TIGHT), model)
    np.testing.assert_array_equal(found["n"], np.floor(counter) + 30)
    assert len(nodes.calls) == 4 * len(NODES)
    assert "'n' is summed as int64" in caplog.text


def test_integers_within_the_bound_keep_the_fraction_of_their_mean():
    grid = SecureGrid(secured(train=lambda node, _: {"n": np.array([node])}), **TIGHT)
    assert run(grid, {"n": np.zeros(1)})["n"] == pytest.approx(224 / 54, abs=1e-5)


@pytest.mark.filterwarnings("ignore:the error bound")
@pytest.mark.parametrize("updates", [False, True])
@pytest.mark.parametrize("approved", [False, True])
def test_a_float16_model_is_widened_for_wider_replies_unless_terms_forbid(
    approved, updates, caplog
):
    model, options = {"w": np.ones(2, np.float16)}, TIGHT | {"updates": updates}
    app = {"train": lambda _, x: {"w": x["w"].astype(np.float32) + 1e-4}}
    policy = sa.Policy(terms=[sa.Terms(model, mean=True, **options)]) if approved else None
    found = run(SecureGrid(secured(policy, **app), **options), model, 4)["w"]
    expected = model["w"] if approved else run(grid_of(**app), model, 3)["w"]
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    warnings = [x for x in caplog.records if "mean of w is narrowed to float16" in x.getMessage()]
    assert len(warnings) == (4 if approved else 1) * (len(NODES) + 1)


@pytest.mark.parametrize("options", [{}, {"fraction_evaluate": 0}, {"fraction_train": 0}], ids=str)
def test_a_run_in_which_no_round_succeeded_raises(options):
    nodes = secured()
    grid, strategy = SecureGrid(nodes, **TIGHT), strategies.FedAvg(**options)
    strategy.start(grid, record(MODEL), 2)
    nodes.silent, before = lambda *_: True, nodes.exchanges
    with pytest.raises(sa.ProtocolError, match=r"no round of this run .* did not answer in time"):
        strategy.start(grid, record(MODEL), 3)
    assert nodes.exchanges >= before + 3


def test_evaluation_does_not_make_up_for_training():
    grid = SecureGrid(secured(), float_bound=0.1, max_weight=500)
    with pytest.raises(sa.ProtocolError, match="does not fit the round"):
        strategies.FedAvg().start(grid, record(MODEL), 2)


def test_a_last_round_that_fails_loses_no_earlier_result():
    nodes = secured()
    nodes.silent = lambda node, exchange: exchange > 4
    found = run(SecureGrid(nodes, **TIGHT), MODEL)
    np.testing.assert_allclose(found["w"], run(grid_of(), MODEL, 1)["w"], atol=1e-5)
